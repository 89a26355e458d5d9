"""Merging the samples that several stores hold for one cell.

A sample that two stores share, as a copy does, must count once. Prompt numbers and indices change
in a merge, so a sample is recognised by a hash of its prompt's content, its reply and the time
when it was drawn. Samples that are alike in all of those, as the replies of one call may be, count as
often as either store has them.

A sample's *identity* is its prompt's number and its index, packed into one integer. A *child* is
a sample whose prompt quoted the *parent* sample of the same index, so the two must move together.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from storage import schema
from storage.journal import identities, identity, split_identities
from storage.layout import CellKey
from storage.prompts import Prompt, PromptKey
from storage.samples import Samples, lookup_table
from storage.writer import Writer

_HASHED_COLUMNS = ["prompt", "created_at", "status", "text"]
# A large odd number. Multiples of it give distinct hashes to samples that are alike.
_HASH_STEP = np.uint64(0x9E3779B97F4A7C15)
_NOT_FOUND = -1

Identities = NDArray[np.int64]


class MergeSource(NamedTuple):
    """One store's samples, with the numbers that its prompts have in the merged cell."""

    samples: Samples  # every column must be readable
    numbers: Mapping[PromptKey, int]  # by the prompt's role and its number in this store

    def rows(self, cell: CellKey, role: str, columns: list[str]) -> Iterator[pa.Table]:
        """Yield the role's samples under their prompts' new numbers. Prompts with none are left out."""
        role_numbers = {
            old: new for (prompt_role, old), new in self.numbers.items() if prompt_role == role
        }
        new_numbers = lookup_table(role_numbers, missing=_NOT_FOUND)
        for rows in self.samples.read_role(cell, role, columns):
            numbers = new_numbers.take(rows["prompt"].to_numpy(), mode="clip")
            yield _replace_column(rows, "prompt", numbers).filter(numbers != _NOT_FOUND)


class MergeCounts(NamedTuple):
    """What became of the sources' samples."""

    added: int
    shared: int  # the target had them already
    set_aside: int  # children whose parent was missing, or had a child already


class _Relocation(NamedTuple):
    """The identities that samples had in their source, and those that they have in the target."""

    old: Identities
    new: Identities


class _HashedSamples(NamedTuple):
    """One role's samples, sorted by hash."""

    hashes: NDArray[np.uint64]
    identities: Identities

    @classmethod
    def sort(cls, hashes: NDArray[np.uint64], identities: Identities) -> "_HashedSamples":
        order = np.lexsort([identities, hashes])
        return cls(hashes[order], identities[order])


def merge_cell(
    writer: Writer,
    cell: CellKey,
    prompts: list[Prompt],
    sources: list[MergeSource],
    existing: Samples | None,
) -> MergeCounts:
    """Write the sources' samples that the merged cell lacks, and return what became of them all.

    `prompts` are the merged cell's. `existing` has the samples that the writer's store already
    holds, if any, and those keep their files and indices.
    """
    targets = []
    parent_roles = {prompt.role: prompt.parent_role for prompt in prompts}
    parents_first = sorted(parent_roles, key=lambda role: parent_roles[role] is not None)
    relocations: dict[tuple[str, int], _Relocation] = {}  # by role and the source's position
    for role in parents_first:
        target = _RoleTarget(writer, cell, role, prompts, existing)
        targets.append(target)
        parent_role = parent_roles[role]
        for position, source in enumerate(sources):
            parents = None if parent_role is None else relocations[parent_role, position]
            relocations[role, position] = target.add(source, parents)
    return MergeCounts(
        added=sum(target.added for target in targets),
        shared=sum(target.shared for target in targets),
        set_aside=sum(target.set_aside for target in targets),
    )


class _RoleTarget:
    """One role of the merged cell, to which each source is added in turn."""

    def __init__(
        self,
        writer: Writer,
        cell: CellKey,
        role: str,
        prompts: list[Prompt],
        existing: Samples | None,
    ) -> None:
        self._writer = writer
        self._cell = cell
        self._role = role
        self._prompts = {prompt.number: prompt for prompt in prompts if prompt.role == role}
        self._content_ids = _content_ids(self._prompts)
        existing_rows = existing.read_role(cell, role, _HASHED_COLUMNS) if existing else []
        self._held = _hash_samples(existing_rows, self._content_ids)
        self._next_file = existing.next_file_number(cell, role) if existing else 0
        # These are summed into MergeCounts.
        self.added = 0
        self.shared = 0
        self.set_aside = 0

    def add(self, source: MergeSource, parents: _Relocation | None) -> _Relocation:
        """Write the source's new samples and return where each sample now is.

        If the role's samples are children, `parents` says where the source's parents went.

        A child that cannot be placed beside its parent is written to `aside/`, and its new identity
        is _NOT_FOUND. This also updates `added`, `shared` and `set_aside`.
        """
        source_rows = source.rows(self._cell, self._role, _HASHED_COLUMNS)
        incoming = _hash_samples(source_rows, self._content_ids)
        matches = _find_sorted(incoming.hashes, self._held.hashes)
        is_new = matches == _NOT_FOUND
        old = incoming.identities[is_new]
        if parents is None:
            new = _place_at_free_indices(old, self._held.identities, self._prompts)
        else:
            new = _place_beside_parents(old, parents, self._held.identities, self._prompts)
        is_placed = new != _NOT_FOUND
        relocation = _Relocation(
            np.append(old, incoming.identities[~is_new]),
            np.append(new, self._held.identities[matches[~is_new]]),
        )

        if is_placed.any():
            rows = self._relocated_rows(source, _Relocation(old[is_placed], new[is_placed]))
            self._next_file = self._writer.save_samples(
                self._cell, self._role, self._next_file, rows
            )
        if not is_placed.all():
            unmoved = _Relocation(old[~is_placed], old[~is_placed])
            self._writer.save_aside(self._cell, self._relocated_rows(source, unmoved))
        self._held = _HashedSamples.sort(
            np.append(self._held.hashes, incoming.hashes[is_new][is_placed]),
            np.append(self._held.identities, new[is_placed]),
        )
        self.added += int(is_placed.sum())
        self.shared += int((~is_new).sum())
        self.set_aside += int((~is_placed).sum())
        return relocation

    def _relocated_rows(self, source: MergeSource, relocation: _Relocation) -> Iterator[pa.Table]:
        """Yield the whole rows of the samples in `relocation`, with their new indices."""
        order = np.argsort(relocation.old)
        old = relocation.old[order]
        _, new_indices = split_identities(relocation.new[order])
        for rows in source.rows(self._cell, self._role, schema.SAMPLE.names):
            positions = _find_sorted(identities(rows), old)
            rows = _replace_column(rows, "index", new_indices[positions])
            yield rows.filter(positions != _NOT_FOUND).select(schema.SAMPLE.names)


def _content_ids(prompts: Mapping[int, Prompt]) -> np.ndarray:
    """Return an array, indexed by prompt number, in which prompts with the same content are equal."""
    first_with_content: dict[Hashable, int] = {}
    ids = {}
    for number, prompt in prompts.items():
        ids[number] = first_with_content.setdefault(prompt.content, number)
    return lookup_table(ids, missing=_NOT_FOUND)


def _hash_samples(tables: Iterable[pa.Table], content_ids: np.ndarray) -> _HashedSamples:
    """Return the samples sorted by a hash that is the same in any store, and unique to each."""
    hashes = [np.zeros(0, np.uint64)]
    sample_identities = [np.zeros(0, np.int64)]
    for rows in tables:
        contents = content_ids.take(rows["prompt"].to_numpy(), mode="clip")
        hashed = _replace_column(rows, "prompt", contents).select(_HASHED_COLUMNS)
        hashes.append(pl.DataFrame(hashed).hash_rows().to_numpy().copy())
        sample_identities.append(identities(rows))
    by_hash = _HashedSamples.sort(np.concatenate(hashes), np.concatenate(sample_identities))
    # Number the samples that share a hash from 0, so that the nth matches another store's nth.
    repeat = np.arange(len(by_hash.hashes)) - np.searchsorted(by_hash.hashes, by_hash.hashes)
    return _HashedSamples.sort(
        by_hash.hashes + repeat.astype(np.uint64) * _HASH_STEP, by_hash.identities
    )


def _place_at_free_indices(
    incoming: Identities, taken: Identities, prompts: Mapping[int, Prompt]
) -> Identities:
    """Return new identities for the `incoming` samples, none of which is `taken`.

    A sample keeps its index if that is free, and otherwise gets its prompt's lowest free one.
    """
    placed = incoming.copy()
    clashes = _find_sorted(incoming, np.sort(taken)) != _NOT_FOUND
    if not clashes.any():
        return placed
    numbers, indices = split_identities(np.append(taken, incoming[~clashes]))
    used_indices = {number: indices[rows] for number, rows in _group_positions(numbers)}
    clashing = np.flatnonzero(clashes)
    clashing = clashing[np.argsort(incoming[clashing])]
    clashing_numbers, _ = split_identities(incoming[clashing])
    for number, rows in _group_positions(clashing_numbers):
        prompt = prompts[number]
        used = used_indices[number]
        # The rotations (orders of the options) of an item and wording take the indices in turn.
        candidates = prompt.rotation + prompt.rotations * np.arange(len(used) + len(rows))
        free = candidates[~np.isin(candidates, used)]
        placed[clashing[rows]] = identity(number, free[: len(rows)])
    return placed


def _place_beside_parents(
    children: Identities, parents: _Relocation, taken: Identities, prompts: Mapping[int, Prompt]
) -> Identities:
    """Return new identities, in which each child has its parent's new index.

    A child gets _NOT_FOUND if its parent is missing, has become a sample of another prompt, or has
    a child already.
    """
    parent_of = {
        number: prompt.parent_prompt
        for number, prompt in prompts.items()
        if prompt.parent_prompt is not None
    }
    numbers, indices = split_identities(children)
    parent_numbers = lookup_table(parent_of, missing=_NOT_FOUND).take(numbers, mode="clip")
    order = np.argsort(parents.old)
    positions = _find_sorted(identity(parent_numbers, indices), parents.old[order])
    # A missing parent's position is _NOT_FOUND, or -1, which picks the value that is appended.
    new_parents = np.append(parents.new[order], _NOT_FOUND)[positions]
    new_parent_numbers, new_indices = split_identities(new_parents)
    placed = identity(numbers, new_indices)
    cannot_be_placed = (new_parent_numbers != parent_numbers) | np.isin(placed, taken)
    return np.where(cannot_be_placed, _NOT_FOUND, placed)


def _find_sorted(values: np.ndarray, ascending: np.ndarray) -> NDArray[np.int64]:
    """Return the position of each value in a sorted array, or _NOT_FOUND."""
    if not len(ascending):
        return np.full(len(values), _NOT_FOUND)
    positions = np.minimum(np.searchsorted(ascending, values), len(ascending) - 1)
    return np.where(ascending[positions] == values, positions, _NOT_FOUND)


def _group_positions(numbers: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.int64]]]:
    """Yield each distinct number, with the positions at which it occurs."""
    order = np.argsort(numbers, kind="stable")
    group_starts = np.flatnonzero(np.diff(numbers[order])) + 1
    for positions in np.split(order, group_starts):
        yield int(numbers[positions[0]]), positions


def _replace_column(rows: pa.Table, name: str, values: np.ndarray) -> pa.Table:
    column = pa.array(values, rows.schema.field(name).type)
    return rows.set_column(rows.column_names.index(name), name, column)
