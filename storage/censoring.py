"""Deciding which of the journal's rows count as samples.

The journal is the store's write-ahead log of new replies, and an entry is one of its files.

An interruption loses slow calls and keeps fast ones. Fast replies tend to be short, so keeping them
would bias the answers. The replies to calls that were dispatched after a lost one are therefore
*censored*: they are kept, but do not count. Each journal row has its `run` (a sweep or a batch) and
its sequence number, `turn`, in that run's order of dispatch. The run's record lists the ranges that
are censored, and those that would be if it died now. A prompt that has lost very few calls is
*exempt* from a range. docs/appendix/formulas.md has the rule.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from storage import layout, parquet
from storage.files import Files
from storage.judgements import is_judgement
from storage.runs import CensoredRange, RunRecord

_PROMPT_KEY_WITHOUT_MODEL = ["scenario", "variant", "role", "prompt"]
CENSORING_COLUMNS = ["model", *_PROMPT_KEY_WITHOUT_MODEL, "run", "turn"]


class CensoringReader:
    """Reads a store's sample files and journal entries, leaving out the rows that do not count."""

    def __init__(
        self, files: Files, runs: Iterable[RunRecord], live_run_id: str | None = None
    ) -> None:
        """Only the run `live_run_id` and open batches are taken to be still going on.

        `runs` must have been read before the journal, never after it.
        """
        self._files = files
        self._runs = {run.id: run for run in runs}
        self._live_run_id = live_run_id

    def read(
        self, path: str, columns: Sequence[str], head: bool, dictionary_encoded: bool = False
    ) -> Iterator[pa.Table]:
        """Yield all of a sample file, or those samples of a journal entry that are known to count.

        `head` (the first rows will do) and `dictionary_encoded` apply only to sample files.
        """
        if not path.startswith(layout.JOURNAL):
            yield parquet.read(self._files, path, columns, head, dictionary_encoded)
            return
        needed_columns = list(dict.fromkeys([*columns, *CENSORING_COLUMNS]))
        rows = parquet.read(self._files, path, needed_columns)
        censored, undecided = self.classify(rows)
        yield rows.filter(~censored & ~undecided & ~is_judgement(rows)).select(columns)

    def classify(self, entry: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Return two masks over a journal entry's rows: the censored, and the undecided.

        A row is undecided while a call that was dispatched before it may yet be lost. If its run
        has died, that call was lost, and the row is censored. A judge's reply is never either.
        """
        censored, undecided = self._classify_by_sequence_number(entry)
        is_sample = ~is_judgement(entry)
        return censored & is_sample, undecided & is_sample

    def _classify_by_sequence_number(self, entry: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        censored = np.zeros(len(entry), bool)
        no_rows = np.zeros(len(entry), bool)
        # All the rows of an entry come from one run.
        run = self._runs.get(entry["run"][0].as_py()) if len(entry) else None
        if run is None:  # rows from format 1 have no run
            return censored, no_rows
        sequence_numbers = entry["turn"].to_numpy()
        for censored_range in run.censored:
            censored |= _in_range(censored_range, entry, sequence_numbers, allow_exemptions=True)
        is_live = run.id == self._live_run_id or run.is_open_batch
        # The run's record, as it was read, knows nothing of calls that were dispatched later.
        at_risk = sequence_numbers >= run.next_sequence_number
        for open_range in run.censored_if_killed:
            # Until the run ends, a prompt may lose more calls, and so its exemption.
            at_risk |= _in_range(open_range, entry, sequence_numbers, allow_exemptions=not is_live)
        if is_live:
            return censored, at_risk
        return censored | at_risk, no_rows


def _in_range(
    censored: CensoredRange, entry: pa.Table, sequence_numbers: np.ndarray, allow_exemptions: bool
) -> np.ndarray:
    """Return a mask of the rows of the range's model whose sequence numbers are in the range.

    With `allow_exemptions`, the rows of its exempt prompts are left out.
    """
    mask: np.ndarray = (sequence_numbers >= censored.first) & (sequence_numbers <= censored.last)
    if not mask.any():
        return mask
    mask &= pc.equal(entry["model"], censored.model).to_numpy()
    if allow_exemptions and censored.exempt:
        exempt = {prompt.prompt_key[1:] for prompt in censored.exempt}  # without the model's name
        row_prompts = zip(
            *(entry[name].to_pylist() for name in _PROMPT_KEY_WITHOUT_MODEL), strict=True
        )
        mask &= np.array([prompt not in exempt for prompt in row_prompts])
    return mask
