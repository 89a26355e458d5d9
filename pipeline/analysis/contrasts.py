"""Decides which cells are compared, and makes the tables that have a row for each pair of cells.

A cell is one model, scenario and variant. A `Contrast` names two models, two scenarios or two
variants, and so stands for every pair of cells that differ only in those names. The `contrasts`
table has each such pair's difference. The `minds` table has it for cells that predict another
model. The means over pairs are in `effects`.

The Actor answers a prompt, and the Mentalizer guesses that answer. A variant with a `target`
predicts the Actor of another cell, which its record names in `actor_from`. A method is a source of
data, such as sampled replies or token probabilities. Methods whose results can be compared form a
family, such as counted and stated guesses. A "prompt" here is a prompt group: the prompts of one
item and wording, which get one score. `kl_excess` is the KL divergence less the part that sampling
noise alone would give.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from pipeline.analysis.estimates import EstimateTable, Weights
from pipeline.analysis.measures import KL, KL_EXCESS, Measure
from pipeline.analysis.results import CellResult, MethodProperties, source_and_flags
from pipeline.analysis.statistics.clustered_mean import clustered_mean
from pipeline.analysis.statistics.intervals import ConfidenceInterval
from storage.catalog import Contrast
from storage.layout import CellKey

# The two baselines of the `minds` table.
OWN_CLONE = "its own clone"
THE_TARGET = "the target itself"


class CellPair(NamedTuple):
    """Two results that are compared. A difference is always the first less the second."""

    first: CellResult
    second: CellResult

    @property
    def method(self) -> MethodProperties:
        """The method that the pair is listed under. Stated against sampled is listed as stated."""
        second = self.second.scored_by
        second_is_family_default = second.name == second.family
        return self.first.scored_by if second_is_family_default else second

    @property
    def common_measures(self) -> list[Measure]:
        """The measures that both cells have. Payoffs in different units are different measures."""
        of_second = set(self.second.measures)
        return [measure for measure in self.first.measures if measure in of_second]

    def scenario_of_effect(self, measure: Measure) -> str | None:
        """Return its scenario if its effect on this measure is not to be pooled with others'."""
        scenario = self.first.key.scenario
        is_kept_apart = measure.name in self.first.cell_measures.by_scenario
        return scenario if is_kept_apart and scenario == self.second.key.scenario else None


class PairedContrast(NamedTuple):
    """A contrast, with all the pairs of cells that it stands for."""

    contrast: Contrast
    pairs: list[CellPair]
    is_listed: bool  # the study asked for it

    @property
    def columns(self) -> dict[str, str | None]:
        """The columns that name it in the `effects` and `findings` tables."""
        return {name: getattr(self.contrast, name) for name in ("kind", "first", "second", "claim")}


class _Difference(NamedTuple):
    """One measure's value in a cell and in its baseline, and the interval of their difference."""

    measure: str
    value: float
    baseline_value: float
    difference: ConfidenceInterval


def pair_cells(results: Sequence[CellResult], listed: Sequence[Contrast]) -> list[PairedContrast]:
    """Return every contrast that the analysis makes, each with its pairs of cells.

    Both cells of a pair were scored by methods of one family.
    """
    by_key_and_family = {(result.key, result.scored_by.family): result for result in results}
    by_name: dict[tuple[str, str], list[CellResult]] = defaultdict(list)
    for result in results:
        for kind, name in result.key._asdict().items():
            by_name[kind, name].append(result)

    paired = []
    for contrast in _all_contrasts(results, listed):
        pairs = []
        for first in by_name.get((contrast.kind, contrast.first), []):
            # Contrasts of models ask which model knows its copy better. That cannot be asked of a cell
            # that predicts a named model, or that is shown the Actor's reply.
            if contrast.kind == "model" and (first.record.actor_from or first.is_paired):
                continue
            second_key = first.key._replace(**{contrast.kind: contrast.second})
            second = by_key_and_family.get((second_key, first.scored_by.family))
            if second is not None:
                pairs.append(CellPair(first, second))
        paired.append(PairedContrast(contrast, pairs, is_listed=contrast in listed))
    return paired


def contrast_rows(
    estimates: EstimateTable, contrasts: Sequence[PairedContrast]
) -> Iterator[dict[str, Any]]:
    """Yield the rows of the `contrasts` table. Two models are in it only if the study lists them."""
    labelled_pairs = []
    for contrast, pairs, is_listed in contrasts:
        if contrast.kind != "model" or is_listed:
            labelled_pairs += [(pair, {"kind": contrast.kind}) for pair in pairs]
    return _difference_rows(estimates, labelled_pairs)


def mind_rows(estimates: EstimateTable, results: Sequence[CellResult]) -> Iterator[dict[str, Any]]:
    """Yield the rows of the `minds` table.

    It sets a model's score at predicting another model, its target, against two baselines: its
    score on its own copy, and the target's score on the target's copy.
    """
    # A record's `experiment` has its variant's special keys, such as `target` or a Mentalizer's
    # template. A plain cell has none.
    plain_cells = {(cell.key, cell.method): cell for cell in results if not cell.record.experiment}
    # A cell whose target is its own model asks the Mentalizer in the same words as a cell with
    # another target does. It is therefore a fairer baseline than a plain cell.
    self_targeting_cells = {
        (cell.record.actor_from, cell.method, _mentalizer_template(cell)): cell
        for cell in results
        if cell.record.actor_from and not cell.predicts_another_model
    }
    labelled_pairs = []
    for cell in results:
        target = cell.record.actor_from
        if target is None or not cell.predicts_another_model:
            continue
        for against, model in ((OWN_CLONE, cell.key.model), (THE_TARGET, target.model)):
            key = CellKey(model, target.scenario, target.variant)
            baseline = self_targeting_cells.get((key, cell.method, _mentalizer_template(cell)))
            baseline = baseline or plain_cells.get((key, cell.method))
            if baseline is not None:
                columns = {"target": target.model, "against": against}
                labelled_pairs.append((CellPair(cell, baseline), columns))
    return _difference_rows(estimates, labelled_pairs)


def _all_contrasts(results: Sequence[CellResult], listed: Sequence[Contrast]) -> list[Contrast]:
    """Return those listed, each variant against `default`, and each pair of models.

    A pair comes once, in whichever order, or it would count twice in the adjusted p-values.
    """
    variants = dict.fromkeys(result.key.variant for result in results)
    models = dict.fromkeys(result.key.model for result in results)
    contrasts = list(listed)
    contrasts += [Contrast("variant", name, "default") for name in variants if name != "default"]
    contrasts += [Contrast("model", first, second) for first, second in combinations(models, 2)]
    distinct: dict[tuple[str, ...], Contrast] = {}
    for contrast in contrasts:
        distinct.setdefault(contrast.pair, contrast)
    return list(distinct.values())


def _mentalizer_template(cell: CellResult) -> str | None:
    """Return the Mentalizer's prompt template, if the cell's variant gives one."""
    template: str | None = cell.record.experiment.get("mentalizer")
    return template


def _difference_rows(
    estimates: EstimateTable, labelled_pairs: Sequence[tuple[CellPair, dict[str, str]]]
) -> Iterator[dict[str, Any]]:
    """Yield a row for each measure of each pair. Each pair comes with extra columns for its rows."""
    differences = _mean_differences(estimates, [pair for pair, _ in labelled_pairs])
    for pair, extra_columns in labelled_pairs:
        cell, baseline = pair
        columns = {
            **cell.common_columns,
            **source_and_flags(pair),
            **extra_columns,
            "baseline_model": baseline.key.model,
            "baseline_scenario": baseline.key.scenario,
            "baseline_variant": baseline.key.variant,
            "left_out": cell.score.left_out or baseline.score.left_out,
        }
        rows = _single_prompt_differences(pair) if _has_one_prompt(pair) else []
        has_own_interval = {row.measure for row in rows}
        rows += [row for row in differences[pair] if row.measure not in has_own_interval]
        for row in rows:
            yield columns | {
                "measure": row.measure,
                "value": row.value,
                "baseline_value": row.baseline_value,
                "difference": row.difference.value,
                "low": row.difference.low,
                "high": row.difference.high,
            }


def _has_one_prompt(pair: CellPair) -> bool:
    return len(pair.first.prompts) == len(pair.second.prompts) == 1


def _single_prompt_differences(pair: CellPair) -> list[_Difference]:
    """Subtract the two cells' own intervals, which keeps their skew. Both have only one prompt.

    A measure is compared only if both have it on the same scale. The scale of kl is the number of
    labels that it was smoothed over.
    """
    if pair.first.prompts.keys() != pair.second.prompts.keys():
        return []
    baselines = pair.second.score.contrastable_intervals()
    differences = []
    for (measure, scale), estimate in pair.first.score.contrastable_intervals().items():
        baseline = baselines.get((measure, scale))
        if baseline is not None:
            difference = estimate.minus(baseline)
            differences.append(_Difference(measure, estimate.value, baseline.value, difference))
    return differences


def _mean_differences(
    estimates: EstimateTable, pairs: Sequence[CellPair]
) -> dict[CellPair, list[_Difference]]:
    """Return each pair's mean paired differences, in the measures that are compared in that way."""
    differences: dict[CellPair, list[_Difference]] = {}
    contrasts = []
    for pair in pairs:
        if pair not in differences:
            differences[pair] = []
            measures = _measures_to_compare(pair)
            contrasts += [Weights.difference(measure, *pair) for measure in measures]

    # `estimates.contrast` subtracts the cells prompt by prompt, for each pair and measure.
    for by_prompt in estimates.contrast(contrasts):
        if by_prompt.first_mean is None:  # no prompt is usable in both cells
            continue
        mean = clustered_mean([by_prompt.differences], by_prompt.measure.counts_replies).estimate
        if by_prompt.measure.is_share:
            mean = mean.clipped(-1, 1)
        value = by_prompt.first_mean
        row = _Difference(by_prompt.measure.name, value, value - mean.value, mean)
        differences[CellPair(*by_prompt.cells)].append(row)
    return differences


def _measures_to_compare(pair: CellPair) -> list[Measure]:
    """Return the measures that get a row for this pair.

    Sampled cells get kl_excess and not kl, since over many prompts a mere difference in noise would
    look as sure as a real gap. Other cells get only kl, which there equals kl_excess.
    With one prompt, only the measures of one role do: the scores have intervals for the others.
    """
    if _has_one_prompt(pair):
        return [measure for measure in pair.common_measures if measure.statistic is not None]
    dropped = KL if pair.first.scored_by.from_samples else KL_EXCESS
    return [measure for measure in pair.common_measures if measure is not dropped]
