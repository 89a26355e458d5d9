"""Scores a store's cells, each by every method that has data for it.

A cell is one model, scenario and variant. Both the analysis and a sweep that samples to a precision
score cells in this way.

The Actor answers a prompt, and the Mentalizer guesses that answer. A label is the answer that was
read from a reply. A method is a source of data, such as sampled replies or token probabilities. A
family is a plain method with its special cases. A variant with a `target` has a shared Actor: it
predicts the Actor of another cell, the source, and samples no Actor itself.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.analysis.cell_measures import CellMeasures, measures_of_cell
from pipeline.analysis.describe import add_own_answers, fill_in_main_measure
from pipeline.analysis.judged import add_judgements
from pipeline.analysis.labels.counts import CellCounts, SharedActor, count_cell
from pipeline.analysis.labels.failures import FailedCalls, UnlabelledAttempts
from pipeline.analysis.labels.judgements import Judgements
from pipeline.analysis.labels.table import make_labels
from pipeline.analysis.results import CellResult
from pipeline.analysis.scores.interface import ActorSource, CellData, ScenarioScorer
from pipeline.analysis.scores.registry import METHODS
from pipeline.analysis.scores.scorers import scorer_for
from pipeline.analysis.statistics.divergence import DEFAULT_SMOOTHING
from pipeline.reading.answers import CustomReader
from pipeline.reading.corrections import Corrections
from pipeline.study.reconcile.view import StoreView
from storage.catalog import CellRecord, JudgeRecord, ScenarioRecord, sampling_of_role
from storage.runs import RunRecord


class ScoredCell(NamedTuple):
    """One cell's counted labels, and its result by each method."""

    counts: CellCounts
    from_samples: CellResult  # every cell has this, even with no replies
    from_probabilities: list[CellResult]

    @property
    def reported_results(self) -> list[CellResult]:
        """The results that get rows. A cell that asked only for probabilities has no sampled row."""
        is_sampled = self.from_samples.record.samples or self.counts.replies.total()
        if self.from_probabilities and not is_sampled:
            return self.from_probabilities
        return [self.from_samples, *self.from_probabilities]


class StoreScorer:
    """Reads a store's replies and probabilities once, and then scores its cells one by one."""

    def __init__(
        self,
        view: StoreView,
        runs: list[RunRecord],
        cells: Iterable[CellRecord],
        *,
        smoothing_weight: float = DEFAULT_SMOOTHING,
        readers: Mapping[str, CustomReader] | None = None,
    ) -> None:
        """Label the replies of the given cells, and of the cells whose Actor they share.

        `runs` supply the failed calls. `smoothing_weight` is how much of the uniform distribution
        is mixed into sampled shares, to keep their KL divergence finite. `readers` has the user's
        own function from a reply to a label, by scenario.
        """
        self._scenarios = view.catalog.scenarios
        self._prompts = view.prompts
        self._smoothing_weight = smoothing_weight
        self._readers = readers or {}
        self._records = {record.key: record for record in view.catalog.cells}

        needed_keys = set()
        for record in cells:
            needed_keys |= {record.key, record.actor_from}  # a None here matches no cell
        needed_records = [record for record in view.catalog.cells if record.key in needed_keys]
        self.corrections = view.corrections
        self.labels = make_labels(view, needed_records, self._readers)
        self._failures = FailedCalls(runs)
        self._methods = [method(view.store) for method in METHODS]
        self._judges = view.catalog.judges
        self._judgements = Judgements(view, self.labels)
        # Imported replies have no prompts to show whether their scenario has a Mentalizer.
        self._scenarios_with_a_mentalizer = {
            record.key.scenario
            for record in view.catalog.cells
            if "mentalizer" in (record.imports or record.roles)
        }

    def score(self, record: CellRecord) -> ScoredCell:
        """Score one cell by the first method of each family that has data for it."""
        cell = self._cell_data(record)
        by_family: dict[str, CellResult] = {}
        for method in self._methods:
            if method.properties.family in by_family:
                continue
            result = method.score(cell)
            if result is not None:
                by_family[method.properties.family] = result

        results = list(by_family.values())
        # Only one family scores samples, and it gives every cell a result.
        (from_samples,) = [result for result in results if result.scored_by.from_samples]
        if cell.counts.replies.total():
            # `decisions.choose_method` reads this, so that a finding does not rest on scores made
            # at another temperature or thinking setting than the samples.
            for result in results:
                result.sampled_under = from_samples.condition
        self._describe_roles(cell, results, from_samples)
        results.remove(from_samples)
        return ScoredCell(cell.counts, from_samples, from_probabilities=results)

    def _describe_roles(
        self, cell: CellData, results: list[CellResult], from_samples: CellResult
    ) -> None:
        """Give each result the answers and judgements that the measures of one role are made from."""
        scenario = cell.scorer.scenario
        if any(measure.judge for measure in cell.measures.described):
            judgements = self._judgements.of_cell(cell.record)
            add_judgements(
                from_samples, judgements, self.labels, cell.prompts, cell.counts, scenario
            )
        for result in results:
            add_own_answers(result, cell.counts, scenario)
            fill_in_main_measure(result)

    def _cell_data(self, record: CellRecord) -> CellData:
        """Gather what every method is given about a cell. This counts its labels."""
        scenario_name = record.key.scenario
        actor_source = self._find_actor_source(record)
        scenario = self._scenarios[scenario_name]
        if scenario_name not in self._scenarios_with_a_mentalizer and scenario.answer != "code":
            record = replace(record, roles=["actor"])
        scorer, measures = scorer_and_measures(
            record, scenario, self._judges, self._smoothing_weight
        )
        return CellData(
            record=record,
            scorer=scorer,
            measures=measures,
            prompts=self._prompts[record.key],
            counts=self._count_labels(record, actor_source),
            actor_source=actor_source,
            reader=self._readers.get(scenario_name),
            corrections=self.corrections.get(scenario_name, Corrections()).outcomes,
        )

    def _find_actor_source(self, record: CellRecord) -> ActorSource | None:
        """Return the other cell's Actor that a variant with a `target` predicts.

        Return None if the cell has its own Actor, or if the source cell is gone or now has different
        settings for its Actor.
        """
        source = self._records.get(record.actor_from) if record.actor_from else None
        if source is None or _actor_settings(source) != _actor_settings(record):
            return None
        # Two prompts are the same if they have the same content and the same `question_id`, which
        # is the id that a prompt group has in every cell of its scenario.
        source_prompts = {
            (prompt.question_id, prompt.content): prompt
            for prompt in self._prompts[source.key]
            if prompt.role == "actor"
        }
        matched_prompts = []
        for prompt in self._prompts[record.key]:
            source_prompt = source_prompts.get((prompt.question_id, prompt.content))
            if prompt.role == "actor" and source_prompt is not None:
                matched_prompts.append((prompt, source_prompt))
        return ActorSource(source, matched_prompts)

    def _count_labels(self, record: CellRecord, actor_source: ActorSource | None) -> CellCounts:
        """Count a cell's labels and failed attempts, together with those of an Actor that it shares."""
        prompts = self._prompts[record.key]
        failures = list(self._failures.unlabelled(record, prompts, self.labels))
        if actor_source is None:
            return count_cell(self.labels, record, prompts, failures)

        # The same prompt has different numbers in the two cells.
        source = actor_source.source
        source_prompts = [source_prompt for _, source_prompt in actor_source.prompts]
        renumbered = {
            source_prompt.number: prompt.number for prompt, source_prompt in actor_source.prompts
        }
        source_failures = self._failures.unlabelled(source, source_prompts, self.labels)
        for role, number, reason, count in source_failures:
            failures.append(UnlabelledAttempts(role, renumbered[number], reason, count))
        return count_cell(
            self.labels, record, prompts, failures, SharedActor(source.key, renumbered)
        )


def scorer_and_measures(
    record: CellRecord,
    scenario: ScenarioRecord,
    judges: Sequence[JudgeRecord],
    smoothing_weight: float = DEFAULT_SMOOTHING,
) -> tuple[ScenarioScorer, CellMeasures]:
    """Return the scorer of a cell's kind of scenario, and the measures that the cell has."""
    scorer = scorer_for(scenario, smoothing_weight, has_mentalizer="mentalizer" in record.roles)
    return scorer, measures_of_cell(record, scenario, judges, scorer.measures, scorer.main_measure)


def _actor_settings(record: CellRecord) -> tuple[object, ...]:
    """Return what a cell's variant decides about its Actor, besides the prompt."""
    sampling = sampling_of_role(record.variant_sampling, "actor")
    return sampling, record.thinking_off, record.settings.prefill
