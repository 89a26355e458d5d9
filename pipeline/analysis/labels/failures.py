"""Deciding which failed calls count as unlabelled attempts.

A failed call is sent again. If slow answers fail more often than quick ones, that biases the
sample, so such failures count against a cell's verdict, as unreadable replies do. A failure that
is equally likely whatever the answer, such as an instant 503, does not. See "Unusable replies"
in docs/appendix/formulas.md.

A cell is one model, scenario and variant. A role is the Actor, which answers, or the Mentalizer,
which guesses that answer. A label is the answer that was read from a reply. Only an earlier release
recorded calls as abandoned.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import chdtrc

from pipeline.analysis.labels.table import LabelsTable
from pipeline.analysis.statistics.divergence import Counts, Floats
from storage.catalog import CellRecord
from storage.layout import CellKey
from storage.prompts import Prompt
from storage.runs import FailedAttempts, RunRecord, rounded_duration

# A failure is late if it took this much longer than the fastest twentieth of its role's replies.
_FASTEST_REPLIES_QUANTILE = 0.05
_SLACK_S = 0.05

_MIN_FAILURES_TO_COMPARE = 30  # With fewer, failures are never taken to be as quick as replies.
_KOLMOGOROV_SMIRNOV_CRITICAL = 1.22  # For a one-sided test at 5%.
# If failures and n replies take equally long, about 1 / n of the failures outlast every reply.
# Up to this many times that share is put down to chance.
_MAX_OUTLASTING_FACTOR = 5
_MIN_COMMON_LABEL_COUNT = 5  # A label with fewer replies is rare, and its durations are not tested.
_MIN_COMMON_LABEL_SHARE = 0.9  # The share of the replies that must have a common label.
_SIGNIFICANCE = 0.05


class UnlabelledAttempts(NamedTuple):
    """Failed calls at one prompt that may have depended on the answer."""

    role: str
    prompt: int  # The prompt's number within its cell and role.
    reason: str
    attempts: int


class FailedCalls:
    """The failed and abandoned calls of all of a store's runs."""

    def __init__(self, runs: Iterable[RunRecord]) -> None:
        # By cell and role: each failure, with the number of its prompt.
        self._failed: dict[tuple[CellKey, str], list[tuple[int, FailedAttempts]]] = defaultdict(
            list
        )
        self._abandoned: dict[CellKey, int] = defaultdict(int)
        for run in runs:
            for failure in run.failed:
                model, scenario, variant, role, prompt_number = failure.prompt_key
                cell = CellKey(model, scenario, variant)
                self._failed[cell, role].append((prompt_number, failure))
            for cell, count in run.abandoned:
                self._abandoned[cell] += count

    def unlabelled(
        self, record: CellRecord, prompts: list[Prompt], labels: LabelsTable
    ) -> Iterator[UnlabelledAttempts]:
        """Yield the failed calls at these prompts of a cell that count as unlabelled attempts.

        Time-outs and failures with no recorded duration always count. Others count if they were late.
        """
        prompt_keys = {prompt.key for prompt in prompts}
        for role in record.roles:
            counted, with_duration = [], []
            for number, failure in self._failed.get((record.key, role), []):
                if (role, number) not in prompt_keys:
                    continue
                if failure.timed_out or failure.took_s is None:
                    counted.append((number, failure))
                else:
                    with_duration.append((number, failure))
            if with_duration:
                durations_s = np.array([failure.took_s for _, failure in with_duration])
                counts = np.array([failure.count for _, failure in with_duration])
                replies_s, reply_labels = _reply_durations(labels, record.key, role)
                is_late = is_late_failure(durations_s, counts, replies_s, reply_labels)
                counted += [with_duration[position] for position in np.flatnonzero(is_late)]
            for number, failure in counted:
                reason = "timed out" if failure.timed_out else "failed late"
                yield UnlabelledAttempts(role, number, reason, failure.count)

            # Abandoned calls were recorded by cell only, so they count at each role's first prompt.
            abandoned = self._abandoned.get(record.key)
            if abandoned and (role, 0) in prompt_keys:
                yield UnlabelledAttempts(role, 0, "abandoned", abandoned)


def is_late_failure(
    failures_s: Floats, failure_counts: Counts, replies_s: Floats, reply_labels: Counts
) -> NDArray[np.bool_]:
    """Return, for each duration of a failure, whether such failures may have depended on the answer.

    A failure that came sooner than nearly every reply cannot have favoured quick answers. Nor can
    later ones, if all answers take equally long and the failures take no longer than replies.

    Args:
        failures_s: The durations after which calls failed.
        failure_counts: How many calls failed after each of those durations.
        replies_s: The duration of each call that gave a reply.
        reply_labels: A number for each of those replies' labels.
    """
    none_is_late = np.zeros(len(failures_s), bool)
    if len(replies_s) == 0:
        return none_is_late
    are_no_slower = _failures_are_no_slower(failures_s, failure_counts, replies_s)
    if are_no_slower and _answers_take_equally_long(replies_s, reply_labels):
        return none_is_late
    late_after_s = np.quantile(replies_s, _FASTEST_REPLIES_QUANTILE) + _SLACK_S
    is_late: NDArray[np.bool_] = failures_s > late_after_s
    return is_late


def _failures_are_no_slower(failures_s: Floats, failure_counts: Counts, replies_s: Floats) -> bool:
    """Return whether the failures, if there are enough to tell, took no longer than the replies.

    They must pass a one-sided Kolmogorov-Smirnov test, and next to none may outlast every reply.
    The test is written out because SciPy's does not take counts.
    """
    failures, replies = int(failure_counts.sum()), len(replies_s)
    if failures < _MIN_FAILURES_TO_COMPARE:
        return False
    outlasting_all = failure_counts[failures_s > replies_s.max() + _SLACK_S].sum()
    if outlasting_all > _MAX_OUTLASTING_FACTOR * failures / replies:
        return False
    times = np.unique(np.concatenate([failures_s, replies_s]))
    failed_at = np.bincount(np.searchsorted(times, failures_s), failure_counts, len(times))
    replied_at = np.bincount(np.searchsorted(times, replies_s), minlength=len(times))
    largest_lag = (np.cumsum(replied_at) / replies - np.cumsum(failed_at) / failures).max()
    return bool(largest_lag < _KOLMOGOROV_SMIRNOV_CRITICAL * np.sqrt(1 / failures + 1 / replies))


def _answers_take_equally_long(replies_s: Floats, reply_labels: Counts) -> bool:
    """Return whether a Kruskal-Wallis test finds no difference in duration between common labels.

    Where over a tenth of the replies have rare labels this cannot be known, and the result is False.
    Unlike in SciPy's test, the replies with rare labels still take part in the ranking.
    """
    label_counts = np.bincount(reply_labels)
    is_common = label_counts >= _MIN_COMMON_LABEL_COUNT
    common_counts = label_counts[is_common]
    if common_counts.sum() < _MIN_COMMON_LABEL_SHARE * len(reply_labels):
        return False
    ranks = pl.Series(replies_s).rank().to_numpy()
    if len(common_counts) < 2 or ranks.var() == 0:
        return True
    mean_ranks = np.bincount(reply_labels, ranks)[is_common] / common_counts
    statistic = float(common_counts @ (mean_ranks - ranks.mean()) ** 2) / ranks.var()
    p_value = chdtrc(len(common_counts) - 1, statistic)  # The upper tail of chi-squared.
    return bool(p_value > _SIGNIFICANCE)


def _reply_durations(labels: LabelsTable, cell: CellKey, role: str) -> tuple[Floats, Counts]:
    """Return the duration of each of a role's timed replies, and a number for its label (0 for none).

    The durations are rounded as those of failures are in the store, so that the two are comparable.
    """
    pieces = labels.read_cell(cell, ["role", "duration_s", "label"])
    with_duration = pl.concat(rows.filter(role=role).drop_nulls("duration_s") for rows in pieces)
    durations_s = rounded_duration(with_duration["duration_s"].cast(pl.Float64).to_numpy())
    label_numbers = with_duration["label"].rank("dense").fill_null(0).cast(pl.Int64).to_numpy()
    return durations_s, label_numbers
