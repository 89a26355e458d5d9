"""Joining the samples of like cells. One that two stores hold, as a copy does, counts once.

Numbers and indices change in a merge, so a sample is known by its prompt's content, its reply and
when it was drawn. Samples alike in all those, as one call's may be, count as often as either store has them.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from storage import schema
from storage.journal import identities, identity, split_identities
from storage.layout import CellKey
from storage.samples import Samples, lookup_table
from storage.schema import Prompt, PromptKey
from storage.writer import Writer

_KNOWN_BY = ["prompt", "created_at", "status", "text"]
_ODD = np.uint64(0x9E3779B97F4A7C15)  # spreads the keys of samples that are alike

Identities = NDArray[np.int64]


class Source(NamedTuple):
    samples: Samples  # that can be read for every column
    numbers: Mapping[PromptKey, int]  # each prompt's new number

    def rows(self, cell: CellKey, role: str, columns: list[str]) -> Iterator[pa.Table]:
        of_role = {old: new for (own, old), new in self.numbers.items() if own == role}
        new_numbers = lookup_table(of_role, missing=-1)
        for rows in self.samples.read_role(cell, role, columns):
            numbers = new_numbers.take(rows["prompt"].to_numpy(), mode="clip")
            yield _with(rows, "prompt", numbers).filter(numbers >= 0)


class Joined(NamedTuple):
    added: int
    shared: int  # were there already
    set_aside: int  # were a second child of one parent


class _Move(NamedTuple):
    old: Identities
    new: Identities


class _Listing(NamedTuple):
    """One role's samples, in order of key."""

    keys: NDArray[np.uint64]
    identities: Identities


def join_cell(
    writer: Writer,
    cell: CellKey,
    prompts: list[Prompt],
    sources: list[Source],
    held: Samples | None,
) -> Joined:
    """Write what the sources add to the samples `held`, which keep their files and indices."""
    counts = [0, 0, 0]
    moves: dict[tuple[str, int], _Move] = {}  # by role and source
    # Parents first.
    for role, parent in sorted(
        {p.role: p.parent for p in prompts}.items(), key=lambda pair: bool(pair[1])
    ):
        by_number = {prompt.number: prompt for prompt in prompts if prompt.role == role}
        contents = _content_numbers(by_number)
        there = _listed(held.read_role(cell, role, _KNOWN_BY) if held else [], contents)
        number = held.next_file(cell, role) if held else 0
        for nth, source in enumerate(sources):
            theirs = _listed(source.rows(cell, role, _KNOWN_BY), contents)
            places = _places(theirs.keys, there.keys)
            is_new, old = places < 0, theirs.identities[places < 0]
            if parent:
                new = _beside_parents(old, moves[parent, nth], there.identities, by_number)
            else:
                new = _free_places(old, there.identities, by_number)
                moves[role, nth] = _Move(
                    np.append(old, theirs.identities[~is_new]),
                    np.append(new, there.identities[places[~is_new]]),
                )
            fits = new >= 0
            rows = partial(source.rows, cell, role, schema.SAMPLE.names)
            if fits.any():
                number = writer.save_samples(
                    cell, role, number, _moved(rows(), old[fits], new[fits])
                )
            if not fits.all():
                writer.save_aside(cell, _moved(rows(), old[~fits], old[~fits]))
            there = _in_order(
                np.append(there.keys, theirs.keys[is_new][fits]),
                np.append(there.identities, new[fits]),
            )
            counts = [
                n + int(flags.sum())
                for n, flags in zip(counts, (fits, ~is_new, ~fits), strict=True)
            ]
    return Joined(*counts)


def _content_numbers(prompts: Mapping[int, Prompt]) -> np.ndarray:
    """Return a lookup table that gives prompts with the same content the same value."""
    firsts: dict[Hashable, int] = {}
    values = {n: firsts.setdefault(prompt.content, n) for n, prompt in prompts.items()}
    return lookup_table(values, missing=-1)


def _beside_parents(
    children: Identities, parents: _Move, taken: Identities, prompts: Mapping[int, Prompt]
) -> Identities:
    """Give each child its parent's new index, or -1 if that is lost or has a child already."""
    parent_numbers = {n: p.parent_prompt for n, p in prompts.items() if p.parent_prompt is not None}
    numbers, indices = split_identities(children)
    wanted = lookup_table(parent_numbers, missing=-1).take(numbers, mode="clip")
    order = np.argsort(parents.old)
    places = _places(identity(wanted, indices), parents.old[order])
    moved_to, new_indices = split_identities(np.append(parents.new[order], -1)[places])
    new = identity(numbers, new_indices)
    return np.where((moved_to != wanted) | np.isin(new, taken), -1, new)


def _listed(pieces: Iterable[pa.Table], contents: np.ndarray) -> _Listing:
    keys, found = [np.zeros(0, np.uint64)], [np.zeros(0, np.int64)]
    for rows in pieces:
        by_content = _with(rows, "prompt", contents.take(rows["prompt"].to_numpy(), mode="clip"))
        keys.append(pl.DataFrame(by_content.select(_KNOWN_BY)).hash_rows().to_numpy().copy())
        found.append(identities(rows))
    alike = _in_order(np.concatenate(keys), np.concatenate(found))
    nth = np.arange(len(alike.keys)) - np.searchsorted(alike.keys, alike.keys)
    return _in_order(alike.keys + nth.astype(np.uint64) * _ODD, alike.identities)


def _in_order(keys: NDArray[np.uint64], found: Identities) -> _Listing:
    order = np.lexsort([found, keys])
    return _Listing(keys[order], found[order])


def _places(values: np.ndarray, ascending: np.ndarray) -> NDArray[np.int64]:
    """Where each value is, or -1."""
    if not len(ascending):
        return np.full(len(values), -1)
    places = np.minimum(np.searchsorted(ascending, values), len(ascending) - 1)
    return np.where(ascending[places] == values, places, -1)


def _free_places(
    wanted: Identities, taken: Identities, prompts: Mapping[int, Prompt]
) -> Identities:
    """Each keeps its index if that is free, and otherwise gets its prompt's lowest free one."""
    placed, clashes = wanted.copy(), _places(wanted, np.sort(taken)) >= 0
    if not clashes.any():
        return placed
    numbers, indices = split_identities(np.append(taken, wanted[~clashes]))
    used = {number: indices[rows] for number, rows in _grouped(numbers)}
    clashing = np.flatnonzero(clashes)
    clashing = clashing[np.argsort(wanted[clashing])]
    for number, rows in _grouped(split_identities(wanted[clashing])[0]):
        prompt = prompts[number]
        possible = prompt.rotation + prompt.rotations * np.arange(len(used[number]) + len(rows))
        free = possible[~np.isin(possible, used[number])]
        placed[clashing[rows]] = identity(number, free[: len(rows)])
    return placed


def _grouped(numbers: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.int64]]]:
    """Each distinct number, and where it stands."""
    order = np.argsort(numbers, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        yield int(numbers[rows[0]]), rows


def _moved(pieces: Iterable[pa.Table], old: Identities, new: Identities) -> Iterator[pa.Table]:
    order = np.argsort(old)
    old, indices = old[order], split_identities(new[order])[1]
    for rows in pieces:
        places = _places(identities(rows), old)
        yield _with(rows, "index", indices[places]).filter(places >= 0).select(schema.SAMPLE.names)


def _with(rows: pa.Table, name: str, values: np.ndarray) -> pa.Table:
    column = pa.array(values, rows.schema.field(name).type)
    return rows.set_column(rows.column_names.index(name), name, column)
