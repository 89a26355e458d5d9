"""A view of every sample, folded or still in the journal, that is safe beside a running sweep."""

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
from storage.files import Files, Stamp
from storage.journal import RoleKey, SortedJournal, identities
from storage.layout import CellKey, SampleFile
from storage.schema import Prompt, PromptKey

_IDENTITY = ["role", "prompt", "index"]

# Takes a path, columns, and whether the first rows will do. Gives tables of bounded size.
ReadFile = Callable[[str, Sequence[str], bool], Iterator[pa.Table]]


class Part(NamedTuple):
    """Some of one role's samples: a file, or those that wait in the journal."""

    role: str
    stamp: str  # differs whenever its rows may
    read: Callable[..., Iterator[pa.Table]]  # takes columns, and `head=True` for the first rows


class RowFilter(NamedTuple):
    """Which of one role's samples a view shows."""

    prompts: np.ndarray  # the numbers of those that it shows
    hidden: np.ndarray = np.zeros(0, np.int64)  # the identities of samples that it leaves out

    def narrow(self, part: Part) -> Part:
        def read(columns: Sequence[str], head: bool = False) -> Iterator[pa.Table]:
            for rows in part.read(columns, head=head):
                shown = np.isin(rows["prompt"].to_numpy(), self.prompts)
                yield rows.filter(shown & ~np.isin(identities(rows), self.hidden))

        digest = hashlib.sha256(self.prompts.tobytes() + b" " + self.hidden.tobytes()).hexdigest()
        return Part(part.role, f"{part.stamp} {digest[:16]}", read)


class Samples:
    """Each sample once. Parts can be read for `columns`, and always come with their identity."""

    def __init__(
        self, files: Files, columns: Sequence[str], read: ReadFile, spill: Path | None = None
    ) -> None:
        self._read = read
        self._filters: Mapping[RoleKey, RowFilter] = {}
        # The journal comes first: an entry that vanishes is by then in its files.
        self.entries = files.list(layout.JOURNAL, ".parquet")
        self._journal = SortedJournal(self._entry_rows(_with_identity(columns)), spill)
        self._files: dict[RoleKey, dict[SampleFile, Stamp]] = defaultdict(dict)
        for path, stamp in files.list(layout.SAMPLES, ".parquet").items():
            if (file := SampleFile.from_path(path)) is None:
                raise StoreError(
                    f"{files.show(path)} was not written by mindread, and other readers would "
                    "count its rows as samples. Move it out of the store."
                )
            self._files[file.cell, file.role][file] = stamp
        flags = {key: self._not_yet_folded(key) for key in self._journal.roles()}
        self._unfolded = {key: flagged for key, flagged in flags.items() if flagged.any()}
        self._roles: dict[CellKey, list[str]] = defaultdict(list)
        for cell, role in sorted(self._files.keys() | self._unfolded.keys()):
            self._roles[cell].append(role)

    def cells(self) -> set[CellKey]:
        return set(self._roles)

    def filtered(self, filters: Mapping[RoleKey, RowFilter]) -> "Samples":
        """Return a view in which these roles show only the rows that their filters pass."""
        view = copy.copy(self)
        view._filters = filters
        return view

    def parts(self, cell: CellKey) -> Iterator[Part]:
        for part in self._whole_parts(cell):
            row_filter = self._filters.get((cell, part.role))
            yield part if row_filter is None else row_filter.narrow(part)

    def _whole_parts(self, cell: CellKey) -> Iterator[Part]:
        for role in self._roles.get(cell, []):
            for file, stamp in self._files.get((cell, role), {}).items():
                yield Part(role, f"{file.path} {tuple(stamp)}", partial(self._file_rows, file))
            if (cell, role) in self._unfolded:
                stamp_text = f"{cell!r} {role} {self._unfolded[cell, role].sum()} {self._newest}"
                yield Part(role, stamp_text, partial(self._journal_rows, (cell, role)))

    def read(self, cell: CellKey, columns: Sequence[str] = ()) -> Iterator[pa.Table]:
        return (rows for part in self.parts(cell) for rows in part.read(columns))

    def read_role(
        self, cell: CellKey, role: str, columns: Sequence[str] = ()
    ) -> Iterator[pa.Table]:
        parts = (part for part in self.parts(cell) if part.role == role)
        return (rows for part in parts for rows in part.read(columns))

    def counts(self, cell: CellKey) -> Counter[PromptKey]:
        """Return how many samples each of the cell's prompts has."""
        counts: Counter[PromptKey] = Counter()
        for part in self.parts(cell):
            for rows in part.read([]):
                by_number = np.bincount(rows["prompt"].to_numpy())
                for number in np.flatnonzero(by_number).tolist():
                    counts[part.role, number] += int(by_number[number])
        return counts

    def stored(self, cell: CellKey, prompts: list[Prompt]) -> dict[PromptKey, list[range]]:
        """Return the indices that are stored for each of these prompts, as ascending runs."""
        runs: dict[PromptKey, list[range]] = defaultdict(list)
        steps_by_role: dict[str, np.ndarray] = {}
        for rows in filter(len, self.read(cell)):
            role = rows["role"][0].as_py()
            if role not in steps_by_role:
                rotations = {p.number: p.rotations for p in prompts if p.role == role}
                steps_by_role[role] = lookup_table(rotations, missing=0)
            steps = steps_by_role[role]
            rows = rows.filter(steps.take(rows["prompt"].to_numpy(), mode="clip") > 0)
            if not len(rows):
                continue
            numbers = rows["prompt"]
            indices = rows["index"]
            order = np.lexsort([indices, numbers])
            numbers, indices = numbers.to_numpy()[order], indices.to_numpy()[order]
            follows = (np.diff(indices) == steps[numbers[1:]]) & (np.diff(numbers) == 0)
            breaks = np.flatnonzero(~follows)
            for first, last in zip([0, *(breaks + 1)], [*breaks, -1], strict=True):
                number = int(numbers[first])
                run = range(int(indices[first]), int(indices[last]) + 1, int(steps[number]))
                runs[role, number].append(run)
        return {key: sorted(found, key=lambda run: run.start) for key, found in runs.items()}

    def next_file(self, cell: CellKey, role: str) -> int:
        return max((file.number + 1 for file in self._files.get((cell, role), ())), default=0)

    def unfolded(self) -> Iterator[tuple[SampleFile, Iterator[pa.Table]]]:
        """Each role's last file, which may not exist yet, and the rows that wait to join it."""
        for key, flags in self._unfolded.items():
            last = max(self._files.get(key, ()), default=SampleFile(*key, 0))
            yield last, self._journal.rows(key, flags)

    @property
    def _newest(self) -> object:
        return next(reversed(self.entries.items()))

    def _entry_rows(self, columns: list[str]) -> Iterator[pa.Table]:
        for path in self.entries:
            with suppress(FileNotFoundError):
                yield from self._read(path, [*CellKey._fields, *columns], False)

    def _not_yet_folded(self, key: RoleKey) -> np.ndarray:
        journalled = self._journal.identities(key)
        flags = np.zeros(len(journalled), bool)
        flags[np.unique(journalled, return_index=True)[1]] = True
        for file in self._files.get(key, ()):
            for rows in self._read(file.path, ["prompt", "index"], False):
                if len(rows) and (folded := identities(rows)).max() >= journalled.min():
                    flags &= ~np.isin(journalled, folded)
        return flags

    def _file_rows(
        self, file: SampleFile, columns: Sequence[str], head: bool = False
    ) -> Iterator[pa.Table]:
        key = (file.cell, file.role)
        for rows in self._read(file.path, _with_identity(columns), head):
            if key in self._unfolded:  # a fold may have moved some here since we looked
                journalled = self._journal.identities(key)[self._unfolded[key]]
                rows = rows.filter(~np.isin(identities(rows), journalled))
            yield rows

    def _journal_rows(
        self, key: RoleKey, columns: Sequence[str], head: bool = False
    ) -> Iterator[pa.Table]:
        for rows in parquet.bounded(self._journal.rows(key, self._unfolded[key])):
            yield rows.select(_with_identity(columns))[: parquet.HEAD_ROWS if head else None]
            if head:
                return


def lookup_table(values: Mapping[int, int], missing: int) -> np.ndarray:
    """Return an array with each prompt number's value, for `take(numbers, mode="clip")`."""
    table = np.full(max(values, default=-1) + 2, missing, np.int64)
    table[list(values)] = list(values.values())
    return table


def _with_identity(columns: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*_IDENTITY, *columns]))
