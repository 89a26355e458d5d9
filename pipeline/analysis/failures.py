"""Which failed calls count as unlabelled attempts: those that may have depended on the answer."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from pipeline.analysis.divergence import Counts, Shares
from pipeline.analysis.labels import Labels
from storage.layout import CellKey
from storage.schema import CellRecord, FailedAttempts, Prompt, RunRecord, rounded_duration

_SCHEMA = pl.Schema(
    {"role": pl.String, "rotation": pl.Int32, "reason": pl.String, "count": pl.Int64}
)
_FASTEST_REPLIES = 0.05
_SLACK, _SLACK_S = 1.25, 0.05
_FEWEST_TO_COMPARE = 30
_KOLMOGOROV_95 = 1.36


class Failures:
    def __init__(self, runs: Iterable[RunRecord], prompts: Mapping[CellKey, list[Prompt]]) -> None:
        self._prompts = prompts
        self._failed: dict[tuple[str, ...], list[FailedAttempts]] = defaultdict(list)
        self._abandoned: dict[CellKey, int] = defaultdict(int)
        for run in runs:
            for failed in run.failed:
                self._failed[failed.asked[:4]].append(failed)
            for cell, count in run.abandoned:
                self._abandoned[cell] += count

    def unlabelled(self, record: CellRecord, labels: Labels) -> pl.DataFrame:
        rotations = {prompt.number: prompt.rotation for prompt in self._prompts.get(record.key, [])}
        rows = []
        for role in record.roles:
            failed = self._failed.get((*record.key, role), [])
            timed = [one for one in failed if one.took_s is not None and not one.timed_out]
            counted = [one for one in failed if one.took_s is None or one.timed_out]
            if timed:
                took_s, counts = map(
                    np.array, zip(*((one.took_s, one.count) for one in timed), strict=True)
                )
                flags = late(took_s, counts, _reply_durations(labels, record.key, role))
                counted += [one for one, is_late in zip(timed, flags, strict=True) if is_late]
            for one in counted:
                reason = "timed out" if one.timed_out else "failed late"
                rows.append((role, rotations.get(one.asked[4], 0), reason, one.count))
            if abandoned := self._abandoned.get(record.key):  # their role was not recorded
                rows.append((role, 0, "abandoned", abandoned))
        return pl.DataFrame(rows, _SCHEMA, orient="row")


def late(failures_s: Shares, counts: Counts, replies_s: Shares) -> np.ndarray:
    """Which of these failures, each seen `counts` times, may have depended on the answer.

    Not those that came before a reply could have ended, nor any if they came when replies do.
    """
    if not len(replies_s):
        return np.ones(len(failures_s), bool)
    flags: np.ndarray = failures_s > _SLACK * np.quantile(replies_s, _FASTEST_REPLIES) + _SLACK_S
    if counts.sum() < _FEWEST_TO_COMPARE:
        return flags
    times = np.unique(np.concatenate([failures_s, replies_s]))
    ended = [
        np.cumsum(np.bincount(np.searchsorted(times, durations), weights, len(times)))
        for durations, weights in ((failures_s, counts), (replies_s, None))
    ]
    gap = np.abs(ended[0] / ended[0][-1] - ended[1] / ended[1][-1]).max()
    alike = gap < _KOLMOGOROV_95 * np.sqrt(1 / counts.sum() + 1 / len(replies_s))
    return np.zeros_like(flags) if alike else flags


def _reply_durations(labels: Labels, cell: CellKey, role: str) -> Shares:
    pieces = labels.of_cell(cell, ["role", "duration_s"])
    known = pl.concat(rows.filter(role=role)["duration_s"].drop_nulls() for rows in pieces)
    durations: Shares = rounded_duration(known.cast(pl.Float64).to_numpy())
    return durations
