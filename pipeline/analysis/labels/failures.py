"""Which failed calls count as unlabelled attempts: those that may have depended on the answer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtrc

from pipeline.analysis.labels.table import Labels
from pipeline.analysis.statistics.divergence import Counts, Shares
from storage.layout import CellKey
from storage.runs import FailedAttempts, RunRecord, rounded_duration
from storage.schema import CellRecord, Prompt

_FASTEST_REPLIES = 0.05
_SLACK_S = 0.05
_FEWEST_TO_COMPARE = 30
_KOLMOGOROV_95 = 1.22  # one-sided
_WELL_SEEN = 5


class Unlabelled(NamedTuple):
    role: str
    prompt: int
    reason: str
    attempts: int


class Failures:
    def __init__(self, runs: Iterable[RunRecord]) -> None:
        self._failed: dict[tuple[str, ...], list[FailedAttempts]] = defaultdict(list)
        self._abandoned: dict[CellKey, int] = defaultdict(int)
        for run in runs:
            for failed in run.failed:
                self._failed[failed.asked[:4]].append(failed)
            for cell, count in run.abandoned:
                self._abandoned[cell] += count

    def unlabelled(
        self, record: CellRecord, prompts: list[Prompt], labels: Labels
    ) -> Iterator[Unlabelled]:
        """Yield those of the failed attempts at these prompts that count."""
        keys = {prompt.key for prompt in prompts}
        for role in record.roles:
            of_role = self._failed.get((*record.key, role), [])
            failed = [one for one in of_role if one.asked[3:] in keys]
            timed = [one for one in failed if one.took_s is not None and not one.timed_out]
            counted = [one for one in failed if one.took_s is None or one.timed_out]
            if timed:
                took_s, counts = map(
                    np.array, zip(*((one.took_s, one.count) for one in timed), strict=True)
                )
                flags = late(took_s, counts, *_replies(labels, record.key, role))
                counted += [one for one, is_late in zip(timed, flags, strict=True) if is_late]
            for one in counted:
                reason = "timed out" if one.timed_out else "failed late"
                yield Unlabelled(role, one.asked[4], reason, one.count)
            abandoned = self._abandoned.get(record.key)  # their role was not recorded
            if abandoned and (role, 0) in keys:
                yield Unlabelled(role, 0, "abandoned", abandoned)


def late(failures_s: Shares, counts: Counts, replies_s: Shares, answers: Counts) -> np.ndarray:
    """Which of these failures, each seen `counts` times, may have depended on the answer.

    `answers` numbers the label of each reply. A failure that came before any reply could have
    ended struck all answers alike. So do later ones, if all answers take as long as each other
    and the failures take no longer.
    """
    if not len(replies_s) or (
        _no_longer(failures_s, counts, replies_s) and _equally_long(replies_s, answers)
    ):
        return np.zeros(len(failures_s), bool)
    flags: np.ndarray = failures_s > np.quantile(replies_s, _FASTEST_REPLIES) + _SLACK_S
    return flags


def _no_longer(failures_s: Shares, counts: Counts, replies_s: Shares) -> bool:
    """By Kolmogorov and Smirnov's test, and with next to none longer than every reply."""
    total = int(counts.sum())
    beyond_all = counts[failures_s > replies_s.max() + _SLACK_S].sum()
    if total < _FEWEST_TO_COMPARE or beyond_all > _WELL_SEEN * total / len(replies_s):
        return False
    times = np.unique(np.concatenate([failures_s, replies_s]))
    failed, replied = (
        np.cumsum(np.bincount(np.searchsorted(times, durations), weights, len(times)))
        for durations, weights in ((failures_s, counts), (replies_s, None))
    )
    gap = (replied / len(replies_s) - failed / total).max()
    return bool(gap < _KOLMOGOROV_95 * np.sqrt(1 / total + 1 / len(replies_s)))


def _equally_long(replies_s: Shares, answers: Counts) -> bool:
    """By Kruskal and Wallis's test. Not known, and so not taken to be, where most answers are rare."""
    sizes = np.bincount(answers)
    common = sizes >= _WELL_SEEN
    if sizes[common].sum() < 0.9 * len(answers):
        return False
    ranks = pl.Series(replies_s).rank().to_numpy()
    means = np.bincount(answers, ranks)[common] / sizes[common]
    between = float(sizes[common] @ (means - ranks.mean()) ** 2)
    if common.sum() < 2 or ranks.var() == 0:
        return True
    return bool(chdtrc(common.sum() - 1, between / ranks.var()) > 0.05)


def _replies(labels: Labels, cell: CellKey, role: str) -> tuple[Shares, Counts]:
    """Each one's duration, and a number for its label."""
    pieces = labels.of_cell(cell, ["role", "duration_s", "label"])
    known = pl.concat(rows.filter(role=role).drop_nulls("duration_s") for rows in pieces)
    answers = known["label"].rank("dense").fill_null(0).cast(pl.Int64).to_numpy()
    return rounded_duration(known["duration_s"].cast(pl.Float64).to_numpy()), answers
