"""The two interfaces of scoring, and the pooling of a cell's prompts that every method shares.

A `ScoringMethod` gets a cell's data from one source, such as sampled replies or token
probabilities. A `ScenarioScorer` turns such data into a score for one kind of scenario: a guess, a
game, a program or the answers of one role. A cell is one model, scenario and variant, and has one or more prompts.

A scorer returns a score, which is a row of a table, and its evidence, which is what later steps need
to test and average it. A prompt is "left out" if it is too unreliable to count in a mean.

The Actor answers a prompt, and the Mentalizer guesses that answer. A "prompt" here is a prompt
group: the prompts of one item and wording, which get one score. A label is the answer that was read
from a reply. A rotation is one order in which the options were listed.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import polars as pl
from numpy.typing import NDArray

from pipeline.analysis.cell_measures import CellMeasures
from pipeline.analysis.labels.counts import CellCounts, PromptCounts
from pipeline.analysis.measures import Measure
from pipeline.analysis.results import CellResult, MethodProperties
from pipeline.analysis.score_rows import PromptResult, Score, ScoreAndEvidence
from pipeline.analysis.scores.guess_samples import CellTests
from pipeline.analysis.statistics.divergence import Shares
from pipeline.analysis.statistics.stratum import Stratum
from pipeline.analysis.trust import has_too_many_doubtful
from pipeline.analysis.verdict import NOT_YET_SCORED
from pipeline.reading.answers import CustomReader
from pipeline.reading.result import ReadResult
from storage.catalog import ROLES, CellRecord, ScenarioRecord
from storage.layout import CellKey
from storage.prompts import Prompt, PromptGroupKey
from storage.reader import Store

MOST_SERVED_MODELS_NAMED = 5
_COUNTS = ("n", "valid", "unlabelled", "hidden")
_COUNT_FIELDS = [f"{count}_{role}" for count in _COUNTS for role in ROLES]

PromptResults = Mapping[PromptGroupKey, PromptResult]


class ScoredPrompts(NamedTuple):
    """The scores of a cell's sampled prompts, in the order in which they were given."""

    prompts: Sequence[ScoreAndEvidence]
    cell_tests: CellTests | None = None  # only guesses are tested by permutation


class ScenarioScorer(ABC):
    """Scores the prompts of one kind of scenario, and pools them into a score for their cell."""

    measures: Sequence[Measure]
    main_measure: Measure | None  # what findings rest on; None if neither side could be ahead

    def __init__(self, scenario: ScenarioRecord) -> None:
        self.scenario = scenario

    @abstractmethod
    def score_counts(
        self, prompts: Sequence[PromptCounts], is_in_mean: Sequence[bool]
    ) -> ScoredPrompts:
        """Score each of a cell's prompts from its counted labels, given which count in its mean."""

    def score_probabilities(
        self, labels: list[str], shares: Shares, option_mass: float
    ) -> ScoreAndEvidence:
        """Score one prompt from each role's exact shares of the labels.

        `option_mass` is how much probability the options held before they were scaled to sum to 1.
        """
        raise NotImplementedError("such a cell is never scored exactly")

    @abstractmethod
    def pool(self, prompts: PromptResults, cell_tests: CellTests | None) -> ScoreAndEvidence:
        """Return the mean score of several prompts."""

    def distributions(self, counts: PromptCounts) -> tuple[pl.Series, NDArray[Any]]:
        """Return a prompt's labels, and their weights by role, rotation and label."""
        return counts.labels, counts.counts


class ActorSource(NamedTuple):
    """The Actor of another cell, which a variant with a `target` predicts in place of its own."""

    source: CellRecord
    prompts: list[tuple[Prompt, Prompt]]  # each Actor's prompt here, and the same one in the source


@dataclass(frozen=True, kw_only=True)
class CellData:
    """What every method is given about one cell."""

    record: CellRecord
    scorer: ScenarioScorer
    measures: CellMeasures
    prompts: list[Prompt]  # the stored prompts, one for each role and rotation of each group
    counts: CellCounts  # the labels of its sampled replies
    actor_source: ActorSource | None = None  # None if the cell samples its own Actor
    reader: CustomReader | None = None  # the user's own function from a reply to a label
    corrections: Mapping[str, ReadResult]  # the user's labels for particular replies

    @property
    def key(self) -> CellKey:
        return self.record.key

    @property
    def served_model(self) -> str | None:
        """The names under which the model served the cell's samples, or else scored it."""
        scored = {request.get("served_model") for request in self.record.sent_for_scores.values()}
        names = self.counts.served or scored - {None}
        return ", ".join(sorted(names)[:MOST_SERVED_MODELS_NAMED]) or None


class ScoringMethod(ABC):
    """One source of data about a cell. To add one, subclass this and list it in `registry`."""

    properties: ClassVar[MethodProperties]

    def __init__(self, store: Store) -> None:  # noqa: B027
        """Read whatever the method needs from the store, once for all cells."""

    @abstractmethod
    def score(self, cell: CellData) -> CellResult | None:
        """Return the cell's result, or None if this method has no data for it.

        Several threads call this at once, each with a different cell.
        """


def pool_prompts(
    cell: CellData,
    method: MethodProperties,
    prompts: dict[PromptGroupKey, PromptResult],
    *,
    cell_tests: CellTests | None = None,
    drop_left_out: bool | None = None,
) -> CellResult:
    """Return a cell's result, given the results of its prompts.

    `method` is the method that scored them, and `cell_tests` are from `score_counts` if they
    were sampled. `drop_left_out` says whether prompts that are left out stay out of the mean. By
    default they do, unless there are no others.
    """
    trusted = {key: prompt for key, prompt in prompts.items() if not prompt.score.left_out}
    if drop_left_out is None:
        drop_left_out = bool(trusted)
    used = trusted if drop_left_out else prompts

    if len(prompts) == 1:
        (only_prompt,) = prompts.values()
        score, evidence = only_prompt.score, only_prompt.evidence
    else:
        score, evidence = cell.scorer.pool(used, cell_tests)
        add_up_counts(score, [prompt.score for prompt in prompts.values()])
        score.prompts = count_scored(used)
        missing = len(prompts) - score.prompts
        if missing:
            score.add_note(
                f"{missing:,} of {len(prompts):,} prompts have no score, or are left out"
            )
        if has_too_many_doubtful(missing, len(prompts)):
            # With this set, `verdict.py` does not call the cell `close`.
            evidence.partial_reason = _explain_missing_prompts(prompts.values(), missing)

    return CellResult(
        record=cell.record,
        scored_by=method,
        prompts=prompts,
        prompts_in_mean=used,
        score=score,
        evidence=evidence,
        cell_measures=cell.measures,
        served_model=cell.served_model,
    )


def add_up_counts(total: Score, parts: Sequence[Score]) -> None:
    """Set a score's counts of replies and attempts to the sums of those that its parts have."""
    for name in _COUNT_FIELDS:
        if getattr(parts[0], name, None) is not None:  # all parts have the same kinds of count
            setattr(total, name, sum(getattr(part, name) for part in parts))


def count_scored(prompts: PromptResults) -> int:
    """Return how many of the prompts have a score."""
    return len([prompt for prompt in prompts.values() if prompt.score.has_score()])


def stratum_of(prompts: PromptResults, measure: Measure) -> Stratum:
    """Return a measure's values on those of the prompts that have one."""
    by_prompt = {key: measure.of_prompt(prompt) for key, prompt in prompts.items()}
    return Stratum.of({key: value for key, value in by_prompt.items() if value is not None})


def _explain_missing_prompts(prompts: Collection[PromptResult], missing: int) -> str:
    """Say whether the prompts that a cell's mean lacks are mostly left out, or not yet scored."""
    reasons = Counter(prompt.score.left_out for prompt in prompts if prompt.score.left_out)
    if 2 * reasons.total() < missing:
        return NOT_YET_SCORED
    commonest_reason, _ = reasons.most_common(1)[0]
    return (
        f"it leaves out {reasons.total():,} of its {len(prompts):,} prompts "
        f"({commonest_reason}); `by_prompt` says what would fix each"
    )
