"""The scorer for scenarios in which two copies each write half of a program.

The Actor is the author of a function, and the Mentalizer writes a caller without seeing it. Each
reply's label is JSON that says what its code assumes on each point: the name, the arguments, the
errors and the result. A pair fits if it agrees on them all; a point on which it disagrees "broke".
A reply may also list the points that it would want to discuss.

A "prompt" here is a prompt group: the prompts of one item and wording, which get one score. A score
is a row of a table, and its evidence is what averaging needs besides. A score's `foresight` has
shares of all pairs, by point and by outcome (agreed, broke): first those in which both replies gave
a list, and then those in which a list also named the point.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np
import polars as pl

from pipeline.analysis.labels.counts import PromptCounts
from pipeline.analysis.measures import FIT_RATE, PROGRAM_MEASURES
from pipeline.analysis.score_rows import ProgramScore, ScoreAndEvidence
from pipeline.analysis.scores.guess_samples import CellTests
from pipeline.analysis.scores.interface import (
    PromptResults,
    ScenarioScorer,
    ScoredPrompts,
    stratum_of,
)
from pipeline.analysis.statistics.clustered_mean import cell_mean, prompt_variation
from pipeline.analysis.statistics.comparison import Evidence
from pipeline.analysis.statistics.divergence import Booleans, Counts
from pipeline.analysis.statistics.intervals import Estimate, clopper_pearson
from pipeline.analysis.statistics.segments import batch_sizes
from pipeline.reading.code.assumptions import AGREE, POINTS, CallerAssumptions, FunctionAssumptions


class CodeReplies(NamedTuple):
    """One role's valid replies to one prompt."""

    labels: pl.Series  # may include the other role's labels, whose count is then 0
    counts: Counts  # of each label


class _LabelPairs(NamedTuple):
    """Some pairs of labels, as parallel arrays."""

    authors: Counts  # indices into the authors' labels
    callers: Counts  # indices into the callers' labels
    counts: Counts  # how many pairs of replies have these two labels


class ProgramScorer(ScenarioScorer):
    """Scores the Actor's function against the Mentalizer's code that calls it."""

    measures = PROGRAM_MEASURES
    main_measure = FIT_RATE

    def score_counts(
        self, prompts: Sequence[PromptCounts], is_in_mean: Sequence[bool]
    ) -> ScoredPrompts:
        return ScoredPrompts([self._score_prompt(counts) for counts in prompts])

    def _score_prompt(self, counts: PromptCounts) -> ScoreAndEvidence:
        """Score one prompt's functions against its calls, and count each role's replies."""
        # `unstratified` sums the counts into a single row, which is row 0 below.
        actor = counts.answers("actor").unstratified()
        mentalizer = counts.answers("mentalizer").unstratified()
        score, evidence = score_fit(
            CodeReplies(counts.labels, actor.counts[0]),
            CodeReplies(counts.labels, mentalizer.counts[0]),
            counts.pairs,
        )
        score.n_actor = actor.replies
        score.n_mentalizer = mentalizer.replies
        score.unlabelled_actor = actor.unlabelled
        score.unlabelled_mentalizer = mentalizer.unlabelled
        return score, evidence

    def pool(self, prompts: PromptResults, cell_tests: CellTests | None) -> ScoreAndEvidence:
        return pool_fits(prompts)


def score_fit(
    authors: CodeReplies, callers: CodeReplies, pairs: Counts | None = None
) -> tuple[ProgramScore, Evidence]:
    """Score one prompt: how often a function and a caller fit, and on which points they break.

    Every function is tried with every caller, unless the replies came in `pairs`. That has a row
    for each distinct pair of labels: the author's index, the caller's index, and their count.
    """
    valid_authors, valid_callers = int(authors.counts.sum()), int(callers.counts.sum())
    score = ProgramScore(valid_actor=valid_authors, valid_mentalizer=valid_callers)
    if pairs is None:
        # The pairs share replies, so they are not independent. But their mean varies no more than
        # the mean of this many independent pairs would (Hoeffding).
        sample_size = min(valid_authors, valid_callers)
        pair_batches = _all_pairs(authors, callers)
    else:
        sample_size = int(pairs[:, 2].sum())
        pair_batches = iter([_LabelPairs(*pairs.T)])
    if not sample_size:
        score.add_note("no pair could be read")
        return score, Evidence()

    checker = _PairChecker(authors, callers)
    totals = np.zeros(len(PROGRAM_MEASURES))  # the pairs that fit, then those that broke each point
    pair_count = 0.0
    for batch in pair_batches:
        broke, both_gave_lists, named = checker.check(batch)
        fits = ~broke.any(axis=0)
        totals += np.vstack([fits, broke]) @ batch.counts
        for outcome_index, outcome in enumerate((~broke, broke)):
            with_lists = outcome & both_gave_lists
            score.foresight[:, outcome_index, 0] += with_lists @ batch.counts
            score.foresight[:, outcome_index, 1] += (with_lists & named) @ batch.counts
        pair_count += batch.counts.sum()
    score.foresight /= pair_count

    shares = {
        measure.name: clopper_pearson(total / pair_count * sample_size, sample_size)
        for measure, total in zip(PROGRAM_MEASURES, totals, strict=True)
    }
    score.set_shares(shares)
    return score, Evidence(
        {name: Estimate.of_share(share.value, sample_size) for name, share in shares.items()}
    )


def pool_fits(prompts: PromptResults) -> tuple[ProgramScore, Evidence]:
    """Return the mean of several prompts' program scores."""
    score, evidence = ProgramScore(), Evidence()
    fits = stratum_of(prompts, FIT_RATE)
    if not fits:
        return score, evidence
    means = {
        measure.name: cell_mean(stratum_of(prompts, measure), is_share=True)
        for measure in PROGRAM_MEASURES
    }
    score.set_shares({name: mean.estimate for name, mean in means.items()})
    prompt_scores = [cast(ProgramScore, prompt.score) for prompt in prompts.values()]
    foresights = [scored.foresight for scored in prompt_scores if scored.has_score()]
    score.foresight = np.mean(foresights, axis=0)
    evidence.prompt_variation = prompt_variation([fits], means[FIT_RATE.name])
    return score, evidence


def _all_pairs(authors: CodeReplies, callers: CodeReplies) -> Iterator[_LabelPairs]:
    """Yield every author's label with every caller's label, in batches that fit in memory."""
    author_indices = np.flatnonzero(authors.counts)
    caller_indices = np.flatnonzero(callers.counts)
    start = 0
    for size in batch_sizes(len(author_indices), len(PROGRAM_MEASURES) * len(caller_indices)):
        author_grid, caller_grid = np.meshgrid(author_indices[start : start + size], caller_indices)
        pair_authors, pair_callers = author_grid.ravel(), caller_grid.ravel()
        counts = authors.counts[pair_authors] * callers.counts[pair_callers]
        yield _LabelPairs(pair_authors, pair_callers, counts)
        start += size


class _Assumptions:
    """What one role's labels assume on each point, and which points they want to discuss."""

    def __init__(
        self, replies: CodeReplies, label_type: type[FunctionAssumptions | CallerAssumptions]
    ) -> None:
        label_count = len(replies.labels)
        decoded: dict[int, Any] = {
            index: msgspec.json.decode(replies.labels[index], type=label_type)
            for index in np.flatnonzero(replies.counts).tolist()
        }
        # By point: its distinct assumptions, and for each label the number of the one it makes.
        self.distinct: dict[str, list[Any]] = {}
        self.numbers: dict[str, Counts] = {}
        for point in POINTS:
            seen: dict[Any, int] = {}
            self.numbers[point] = np.zeros(label_count, np.int64)
            for index, label in decoded.items():
                assumption = getattr(label, point)
                if assumption not in seen:
                    seen[assumption] = len(seen)
                self.numbers[point][index] = seen[assumption]
            self.distinct[point] = list(seen)

        self.gave_list = np.zeros(label_count, bool)
        self.named = np.zeros((len(POINTS), label_count), bool)
        for index, label in decoded.items():
            if label.discuss is not None:
                self.gave_list[index] = True
                self.named[:, index] = [point in label.discuss for point in POINTS]


class _PairChecker:
    """Checks many pairs of labels at once. Each two distinct assumptions are compared only once."""

    def __init__(self, authors: CodeReplies, callers: CodeReplies) -> None:
        self._authors = _Assumptions(authors, FunctionAssumptions)
        self._callers = _Assumptions(callers, CallerAssumptions)
        self._conflicts = {point: self._conflict_matrix(point) for point in POINTS}

    def check(self, pairs: _LabelPairs) -> tuple[Booleans, Booleans, Booleans]:
        """Return three boolean arrays about these pairs.

        They say whether each point broke (by point and pair), whether both replies listed points to
        discuss (by pair), and whether either named each point (by point and pair).
        """
        authors, callers = self._authors, self._callers
        broke = []
        for point in POINTS:
            author_assumptions = authors.numbers[point][pairs.authors]
            caller_assumptions = callers.numbers[point][pairs.callers]
            broke.append(self._conflicts[point][author_assumptions, caller_assumptions])
        both_gave_lists = authors.gave_list[pairs.authors] & callers.gave_list[pairs.callers]
        named = authors.named[:, pairs.authors] | callers.named[:, pairs.callers]
        return np.array(broke), both_gave_lists, named

    def _conflict_matrix(self, point: str) -> Booleans:
        """Return whether each author's assumption (rows) conflicts with each caller's (columns)."""
        agree: Any = AGREE[point]
        rows = []
        for author in self._authors.distinct[point]:
            rows.append([not agree(author, caller) for caller in self._callers.distinct[point]])
        return np.array(rows)
