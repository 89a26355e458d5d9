"""A snapshot of a store's samples, which is safe to read beside a running sweep.

A sample is in a file under `samples/`, or still in the journal (the write-ahead log, whose files
are called entries), or for a while in both, as compaction moves it from one to the other. The
snapshot shows each sample once. A sample's *identity* is its prompt's number and its index, packed
into one integer. It is unique within a cell (a model in a scenario under a variant) and role.
"""

import copy
import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from storage import StoreError, layout, parquet
from storage.files import Files, FileStat
from storage.journal import GroupedJournal, RoleKey, identities
from storage.layout import CellKey, SampleFile
from storage.prompts import Prompt, PromptKey

_IDENTITY_COLUMNS = ["role", "prompt", "index"]

# Takes a path, columns, and whether the first rows will do. Yields tables of bounded size.
ReadFile = Callable[[str, Sequence[str], bool], Iterator[pa.Table]]


class Part(NamedTuple):
    """Some of one role's samples in a cell: one file, or all those that are in the journal."""

    role: str
    cache_key: str  # it changes whenever the rows may have; an analysis caches labels by it
    read: Callable[..., Iterator[pa.Table]]  # takes columns, and `head=True` for the first rows


class RowFilter(NamedTuple):
    """Which of one role's samples a snapshot shows."""

    prompts: np.ndarray  # the numbers of the prompts whose samples are shown
    hidden: np.ndarray = np.zeros(0, np.int64)  # the identities of samples to leave out even so

    def apply(self, part: Part) -> Part:
        """Return the part with only the rows that this filter shows."""

        def read(columns: Sequence[str], head: bool = False) -> Iterator[pa.Table]:
            for rows in part.read(columns, head=head):
                is_shown_prompt = np.isin(rows["prompt"].to_numpy(), self.prompts)
                yield rows.filter(is_shown_prompt & ~np.isin(identities(rows), self.hidden))

        digest = hashlib.sha256(self.prompts.tobytes() + b" " + self.hidden.tobytes()).hexdigest()
        return Part(part.role, f"{part.cache_key} {digest[:16]}", read)


class Samples:
    """Every sample of a store, once.

    Any of `columns` can be read later. Rows always come with their role, prompt and index too.
    `read_file` must leave out the journal's rows that do not count. A journal that is too long for
    memory is held in a temporary file, in `spill_folder` if that is given.
    """

    def __init__(
        self,
        files: Files,
        columns: Sequence[str],
        read_file: ReadFile,
        spill_folder: Path | None = None,
    ) -> None:
        self._read_file = read_file
        self._filters: Mapping[RoleKey, RowFilter] = {}
        # The journal is read first. If an entry vanishes meanwhile, its rows are in the files.
        self.entries = files.list(layout.JOURNAL, ".parquet")
        self._journal = GroupedJournal(self._read_entries(_with_identity(columns)), spill_folder)
        self._files = _list_sample_files(files)
        # For each role that has any, a mask of the journal's rows that no file holds yet.
        self._uncompacted: dict[RoleKey, np.ndarray] = {}
        for key in self._journal.roles():
            mask = self._find_uncompacted(key)
            if mask.any():
                self._uncompacted[key] = mask
        self._roles: dict[CellKey, list[str]] = defaultdict(list)
        for cell, role in sorted(self._files.keys() | self._uncompacted.keys()):
            self._roles[cell].append(role)

    def cells(self) -> set[CellKey]:
        """Return the cells that have at least one sample."""
        return set(self._roles)

    def filtered(self, filters: Mapping[RoleKey, RowFilter]) -> "Samples":
        """Return a snapshot in which these roles show only the rows that their filters pass."""
        snapshot = copy.copy(self)
        snapshot._filters = filters
        return snapshot

    def parts(self, cell: CellKey) -> Iterator[Part]:
        """Yield the parts that together hold the cell's samples."""
        for part in self._unfiltered_parts(cell):
            row_filter = self._filters.get((cell, part.role))
            yield part if row_filter is None else row_filter.apply(part)

    def read(self, cell: CellKey, columns: Sequence[str] = ()) -> Iterator[pa.Table]:
        """Yield the cell's samples in tables of bounded size. Each table has one role."""
        for part in self.parts(cell):
            yield from part.read(columns)

    def read_role(
        self, cell: CellKey, role: str, columns: Sequence[str] = ()
    ) -> Iterator[pa.Table]:
        """Yield one role's samples in tables of bounded size."""
        for part in self.parts(cell):
            if part.role == role:
                yield from part.read(columns)

    def counts(self, cell: CellKey) -> Counter[PromptKey]:
        """Return how many samples each of the cell's prompts has."""
        counts: Counter[PromptKey] = Counter()
        for part in self.parts(cell):
            for rows in part.read([]):
                by_number = np.bincount(rows["prompt"].to_numpy())
                for number in np.flatnonzero(by_number).tolist():
                    counts[part.role, number] += int(by_number[number])
        return counts

    def stored_indices(self, cell: CellKey, prompts: list[Prompt]) -> dict[PromptKey, list[range]]:
        """Return the sample indices that are stored for each of these prompts, as sorted ranges."""
        ranges: dict[PromptKey, list[range]] = defaultdict(list)
        steps_by_role: dict[str, np.ndarray] = {}
        for rows in self.read(cell):
            if not len(rows):
                continue
            role = rows["role"][0].as_py()
            if role not in steps_by_role:
                # Each rotation (order of the options) has its own prompt, and they take the indices
                # in turn. So a prompt's indices are as far apart as there are rotations.
                steps = {p.number: p.rotations for p in prompts if p.role == role}
                steps_by_role[role] = lookup_table(steps, missing=0)
            for number, indices in _index_ranges(rows, steps_by_role[role]):
                ranges[role, number].append(indices)
        for prompt_ranges in ranges.values():
            prompt_ranges.sort(key=lambda indices: indices.start)
        return dict(ranges)

    def next_file_number(self, cell: CellKey, role: str) -> int:
        """Return the number that the role's next sample file should have."""
        return max((file.number + 1 for file in self._files.get((cell, role), ())), default=0)

    def uncompacted(self) -> Iterator[tuple[SampleFile, Iterator[pa.Table]]]:
        """Yield each role's last file, which may not exist yet, with the journal's rows for it."""
        for key, mask in self._uncompacted.items():
            last_file = max(self._files.get(key, ()), default=SampleFile(*key, 0))
            yield last_file, self._journal.rows(key, mask)

    def _unfiltered_parts(self, cell: CellKey) -> Iterator[Part]:
        for role in self._roles.get(cell, []):
            key = (cell, role)
            for file, stat in self._files.get(key, {}).items():
                yield Part(role, f"{file.path} {tuple(stat)}", partial(self._file_rows, file))
            if key in self._uncompacted:
                newest_entry = next(reversed(self.entries.items()))
                cache_key = f"{cell!r} {role} {self._uncompacted[key].sum()} {newest_entry}"
                yield Part(role, cache_key, partial(self._journal_rows, key))

    def _read_entries(self, columns: list[str]) -> Iterator[pa.Table]:
        for path in self.entries:
            with suppress(FileNotFoundError):  # it was compacted since the listing
                yield from self._read_file(path, [*CellKey._fields, *columns], False)

    def _find_uncompacted(self, key: RoleKey) -> np.ndarray:
        """Return a mask of the role's journal rows that are in no file, and in no earlier row."""
        in_journal = self._journal.identities(key)
        mask = np.zeros(len(in_journal), bool)
        _, first_occurrences = np.unique(in_journal, return_index=True)
        mask[first_occurrences] = True
        for file in self._files.get(key, ()):
            for rows in self._read_file(file.path, ["prompt", "index"], False):
                in_file = identities(rows)
                # This only saves time: a file whose identities are all lower has none of them.
                may_overlap = len(in_file) > 0 and in_file.max() >= in_journal.min()
                if may_overlap:
                    mask &= ~np.isin(in_journal, in_file)
        return mask

    def _file_rows(
        self, file: SampleFile, columns: Sequence[str], head: bool = False
    ) -> Iterator[pa.Table]:
        """Yield a file's rows, except those that this snapshot takes from the journal."""
        key = (file.cell, file.role)
        for rows in self._read_file(file.path, _with_identity(columns), head):
            if key in self._uncompacted:  # compaction may have added them since the snapshot
                from_journal = self._journal.identities(key)[self._uncompacted[key]]
                rows = rows.filter(~np.isin(identities(rows), from_journal))
            yield rows

    def _journal_rows(
        self, key: RoleKey, columns: Sequence[str], head: bool = False
    ) -> Iterator[pa.Table]:
        """Yield the role's rows that only the journal holds. With `head`, yield just the first few."""
        for rows in parquet.bounded(self._journal.rows(key, self._uncompacted[key])):
            rows = rows.select(_with_identity(columns))
            if head:
                yield rows[: parquet.HEAD_ROWS]
                return
            yield rows


def lookup_table(values: Mapping[int, int], missing: int) -> np.ndarray:
    """Return an array with each prompt number's value, to be used with `take(..., mode="clip")`.

    It ends in `missing`, so that a number beyond its end also gets that value.
    """
    table = np.full(max(values, default=-1) + 2, missing, np.int64)
    table[list(values)] = list(values.values())
    return table


def _list_sample_files(files: Files) -> dict[RoleKey, dict[SampleFile, FileStat]]:
    """Return each role's files. Raise StoreError if `samples/` holds a file that is not ours."""
    by_role: dict[RoleKey, dict[SampleFile, FileStat]] = defaultdict(dict)
    for path, stat in files.list(layout.SAMPLES, ".parquet").items():
        file = SampleFile.from_path(path)
        if file is None:
            raise StoreError(
                f"{files.full_path(path)} was not written by mindread, and other readers would "
                "count its rows as samples. Move it out of the store."
            )
        by_role[file.cell, file.role][file] = stat
    return by_role


def _index_ranges(rows: pa.Table, steps: np.ndarray) -> Iterator[tuple[int, range]]:
    """Yield each unbroken range of a prompt's indices in the rows, with the prompt's number.

    `steps` is a `lookup_table` of the distance between a prompt's indices. A prompt whose step is 0
    was not asked about, and is skipped.
    """
    rows = rows.filter(steps.take(rows["prompt"].to_numpy(), mode="clip") > 0)
    if not len(rows):
        return
    numbers = rows["prompt"].to_numpy()
    indices = rows["index"].to_numpy()
    order = np.lexsort([indices, numbers])
    numbers, indices = numbers[order], indices[order]
    continues_range = (np.diff(numbers) == 0) & (np.diff(indices) == steps[numbers[1:]])
    range_ends = np.flatnonzero(~continues_range)
    for first, last in zip([0, *(range_ends + 1)], [*range_ends, -1], strict=True):
        number = int(numbers[first])
        yield number, range(int(indices[first]), int(indices[last]) + 1, int(steps[number]))


def _with_identity(columns: Sequence[str]) -> list[str]:
    """Return the columns, after those that identify a sample."""
    return list(dict.fromkeys([*_IDENTITY_COLUMNS, *columns]))
