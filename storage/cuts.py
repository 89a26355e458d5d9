"""Which journal rows count. Those that an interruption may have selected by speed do not.

Each row has its sweep's `run` and its `turn` in that sweep's order of dispatch. The sweep's record
says which turns are cut, and which would be if it died now. docs/method.md has the reason.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from storage import layout, parquet
from storage.files import Files
from storage.runs import Cut, RunRecord

COLUMNS = ["model", "scenario", "variant", "role", "prompt", "run", "turn"]


class Cuts:
    def __init__(self, files: Files, runs: Iterable[RunRecord], live: str | None = None) -> None:
        """Only the `live` sweep and open batches may yet go on. Read `runs` before the journal, never after."""
        self._files = files
        self._runs = {run.id: run for run in runs}
        self._live = live

    def read(
        self, path: str, columns: Sequence[str], head: bool, coded: bool = False
    ) -> Iterator[pa.Table]:
        """A sample file, or the rows of a journal entry that count."""
        if not path.startswith(layout.JOURNAL):
            yield parquet.read(self._files, path, columns, head, coded)
            return
        rows = parquet.read(self._files, path, list(dict.fromkeys([*columns, *COLUMNS])))
        cut, undecided = self.sort(rows)
        yield rows.filter(~cut & ~undecided).select(columns)

    def sort(self, entry: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """For each row, whether it is cut, and whether that is yet to be seen."""
        cut, undecided = np.zeros((2, len(entry)), bool)
        # Rows from format 1 have no run.
        if not len(entry) or (run := self._runs.get(entry["run"][0].as_py())) is None:
            return cut, undecided
        turns = entry["turn"].to_numpy()
        for made in run.cuts:
            cut |= _reached(made, entry, turns, spare_whole=True)
        is_live = run.id == self._live or run.is_open_batch
        doubtful = turns >= run.turns
        for possible in run.open_cuts:
            doubtful |= _reached(possible, entry, turns, spare_whole=not is_live)
        return (cut, doubtful) if is_live else (cut | doubtful, undecided)


def _reached(cut: Cut, entry: pa.Table, turns: np.ndarray, spare_whole: bool) -> np.ndarray:
    reached: np.ndarray = (turns >= cut.first) & (turns <= cut.last)
    if not reached.any():
        return reached
    reached &= pc.equal(entry["model"], cut.model).to_numpy()
    if spare_whole and cut.whole:
        whole = {one.asked[1:] for one in cut.whole}
        asked = zip(*(entry[name].to_pylist() for name in COLUMNS[1:5]), strict=True)
        reached &= np.array([one not in whole for one in asked])
    return reached
