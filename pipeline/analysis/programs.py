"""Two agents, one program: how often a function and a caller fit, and on what they fail."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import polars as pl

from pipeline.analysis.many_prompts import measure_by_prompt, prompts_vary
from pipeline.analysis.pooling import mean_over
from pipeline.analysis.statistics import uncertainty
from pipeline.analysis.statistics.comparison import Evidence, Noted
from pipeline.analysis.statistics.divergence import Counts
from pipeline.analysis.statistics.permutation import batches
from pipeline.analysis.statistics.uncertainty import Estimate
from pipeline.reading.code.assumptions import AGREE, POINTS, Caller, Function
from storage.schema import Question

FIT = "fit"
_MEASURES = (FIT, *POINTS)  # the share of pairs that fit, and that break on each point


@dataclass
class Fit(Noted):
    table: ClassVar[str] = "programs"
    prompt_table: ClassVar[str] = "programs_by_prompt"

    prompts: int = 1
    n_actor: int | None = None
    n_mentalizer: int | None = None
    valid_actor: int | None = None
    valid_mentalizer: int | None = None
    unlabelled_actor: int | None = None
    unlabelled_mentalizer: int | None = None
    fit: float | None = None
    fit_low: float | None = None
    fit_high: float | None = None
    left_out: str | None = None
    note: str | None = None
    shares: dict[str, Estimate] = field(default_factory=dict)  # by measure
    # By point, and by whether it broke: the share of pairs in which both gave a list, and the
    # share in which they did and either named it.
    foresight: np.ndarray = field(default_factory=lambda: np.zeros((len(POINTS), 2, 2)))

    def has_score(self) -> bool:
        return self.fit is not None

    def is_precise(self, precision: float) -> bool:
        return self.shares[FIT].half_width <= precision

    def half_width_wanted(self, precision: float) -> float:
        return precision

    def estimates(self) -> dict[tuple[str, int | None], Estimate]:
        return {(FIT, None): self.shares[FIT]} if self.shares else {}

    def point_rows(self) -> Iterator[dict[str, Any]]:
        for point, (agreed, broke) in zip(
            POINTS if self.shares else (), self.foresight, strict=False
        ):
            row = dict(zip(("broke", "broke_low", "broke_high"), self.shares[point], strict=True))
            named = {"named": agreed + broke, "named_if_broke": broke, "named_if_agreed": agreed}
            row |= {name: own[1] / own[0] for name, own in named.items() if own[0]}
            yield {"point": point, "listed": agreed[0] + broke[0]} | row


class Side(NamedTuple):
    """One role's valid replies."""

    labels: pl.Series
    counts: Counts  # of each label; the other role's have none


def score_fit(authors: Side, callers: Side, pairs: Counts | None = None) -> tuple[Fit, Evidence]:
    """Every function meets every caller, unless they came in `pairs`."""
    row = Fit(valid_actor=int(authors.counts.sum()), valid_mentalizer=int(callers.counts.sum()))
    size = min(authors.counts.sum(), callers.counts.sum()) if pairs is None else pairs[:, 2].sum()
    if not size:
        row.add_note("no pair could be read")
        return row, Evidence()
    meeting, totals, weight = _Meeting(authors, callers), np.zeros(len(_MEASURES)), 0.0
    for first, second, weights in _all_pairs(authors, callers) if pairs is None else [pairs.T]:
        broke, listed, named = meeting.outcomes(first, second)
        totals += np.vstack([~broke.any(axis=0), broke]) @ weights
        for side, happened in enumerate((~broke, broke)):
            row.foresight[:, side] += (
                np.stack([happened & listed, happened & listed & named], 1) @ weights
            )
        weight += weights.sum()
    row.foresight /= weight
    # A mean over all pairs varies no more than one over as many separate pairs as there can be.
    shares = [uncertainty.share(total / weight * size, int(size)) for total in totals]
    return _filled(row, dict(zip(_MEASURES, shares, strict=True))), Evidence(
        {name: share.measured() for name, share in zip(_MEASURES, shares, strict=True)}
    )


def pooled_fit(prompts: Mapping[Question, tuple[Fit, Evidence]]) -> tuple[Fit, Evidence]:
    row, evidence = Fit(), Evidence()
    by_prompt = {question: own for question, (_, own) in prompts.items()}
    if not (measured := measure_by_prompt(by_prompt, FIT)):
        return row, evidence
    means = {
        name: mean_over([measure_by_prompt(by_prompt, name)], is_share=True) for name in _MEASURES
    }
    row.foresight = np.mean(
        [own.foresight for own, _ in prompts.values() if own.has_score()], axis=0
    )
    evidence.prompts_vary = prompts_vary(measured, means[FIT])
    return _filled(row, {name: mean.estimate for name, mean in means.items()}), evidence


def _filled(row: Fit, shares: dict[str, Estimate]) -> Fit:
    row.shares, (row.fit, row.fit_low, row.fit_high) = shares, shares[FIT]
    return row


def _all_pairs(authors: Side, callers: Side) -> Iterator[tuple[Counts, Counts, Counts]]:
    firsts = np.flatnonzero(authors.counts)
    seconds = np.flatnonzero(callers.counts)
    start = 0
    for size in batches(len(firsts), len(_MEASURES) * len(seconds)):
        first, second = (
            grid.ravel() for grid in np.meshgrid(firsts[start : start + size], seconds)
        )
        yield first, second, authors.counts[first] * callers.counts[second]
        start += size


class _Meeting:
    """Each point is judged once for each two distinct assumptions."""

    def __init__(self, authors: Side, callers: Side) -> None:
        self._sides = _decoded(authors, Function), _decoded(callers, Caller)
        self._lengths = len(authors.labels), len(callers.labels)
        self._points = []
        for point in POINTS:
            (own, first), (theirs, second) = (self._distinct(side, point) for side in (0, 1))
            agree: Any = AGREE[point]
            self._points.append(
                (np.array([[not agree(a, b) for b in theirs] for a in own]), first, second)
            )
        self._discussed = [self._lists(side) for side in (0, 1)]

    def outcomes(self, first: Counts, second: Counts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For these pairs: whether each point broke, whether both gave a list, and what was named."""
        broke = np.array([table[own[first], theirs[second]] for table, own, theirs in self._points])
        own, theirs = self._discussed[0][:, first], self._discussed[1][:, second]
        return broke, own[0] & theirs[0], own[1:] | theirs[1:]

    def _distinct(self, side: int, point: str) -> tuple[Sequence[Any], Counts]:
        seen: dict[Any, int] = {}
        numbers = np.zeros(self._lengths[side], np.int64)
        for column, assumed in self._sides[side].items():
            numbers[column] = seen.setdefault(getattr(assumed, point), len(seen))
        return list(seen), numbers

    def _lists(self, side: int) -> np.ndarray:
        flags = np.zeros((1 + len(POINTS), self._lengths[side]), bool)
        for column, assumed in self._sides[side].items():
            if assumed.discuss is not None:
                flags[:, column] = [True, *(point in assumed.discuss for point in POINTS)]
        return flags


def _decoded(side: Side, kind: type[Function | Caller]) -> dict[int, Any]:
    columns = np.flatnonzero(side.counts).tolist()
    return {column: msgspec.json.decode(side.labels[column], type=kind) for column in columns}
