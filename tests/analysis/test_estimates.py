"""The table of estimates, and contrasts over it."""

import math

import numpy as np
import pytest

from pipeline.analysis import estimates
from pipeline.analysis.cell_measures import CellMeasures
from pipeline.analysis.contrasts import pair_cells
from pipeline.analysis.effects import ALL_MODELS, EffectKey, compute_effects
from pipeline.analysis.estimates import EstimateTable, Weights
from pipeline.analysis.measures import HIT_RATE, KL, Measure, Scale
from pipeline.analysis.results import CellResult
from pipeline.analysis.score_rows import PromptResult
from pipeline.analysis.scores.exact import ExactMethod
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.intervals import Estimate
from storage.catalog import CellRecord, Settings
from storage.layout import CellKey
from storage.prompts import PromptGroupKey


def cell(model, kls, measures=(KL, HIT_RATE)):
    """Return a result with these kls by wording, each with a variance of 0.01. None has no estimate."""
    prompts = {}
    for wording, kl in kls.items():
        recorded = {} if kl is None else {"kl": Estimate(kl, 0.01)}
        prompts[PromptGroupKey(None, wording)] = PromptResult(Comparison(kl=kl), Evidence(recorded))
    return CellResult(
        record=CellRecord(CellKey(model, "s", "default"), Settings("", ""), ["actor"], 0),
        scored_by=ExactMethod.properties,
        prompts=prompts,
        prompts_in_mean=prompts,
        score=Comparison(),
        evidence=Evidence(),
        cell_measures=CellMeasures(measures, KL),
    )


def test_a_prompt_is_unusable_if_it_has_no_estimate_or_is_left_out():
    first, refuser = cell("a", {0: 1.0, 1: None, 2: 3.0}), cell("b", {0: 5.0})
    first.prompts[PromptGroupKey(None, 2)].score.left_out = "this prompt"
    refuser.score.left_out = "this cell"
    table = EstimateTable([first, refuser])
    assert first.exclusions(KL) == [None, None, "this prompt"]
    assert refuser.exclusions(KL) == ["this cell"]
    assert table.usable_prompts(first, KL) == [PromptGroupKey(None, 0)]
    assert not table.has_usable_estimate(refuser)


def test_a_contrast_uses_only_the_prompts_that_are_usable_in_every_cell():
    first = cell("a", {0: 10.0, 1: 20.0, 2: 30.0, 3: 40.0})
    second = cell("b", {0: 1.0, 1: None, 2: 3.0, 3: 4.0, 4: 5.0})
    third = cell("c", {0: 3.0, 1: 1.0, 3: 6.0})
    table = EstimateTable([first, second, third])
    (contrast,) = table.contrast([Weights.difference(KL, first, second, third)])
    assert contrast.differences.wordings.tolist() == [0, 3]
    assert contrast.differences.values.tolist() == [8.0, 35.0]
    assert contrast.differences.first_order == pytest.approx([0.015] * 2)
    assert (contrast.shared_prompts, contrast.first_mean) == (3, 25.0)

    ((of_first, of_third),) = table.on_shared_prompts([(KL, [first, third])])
    assert of_first.values.tolist() == [10.0, 20.0, 40.0]
    assert of_third.values.tolist() == [3.0, 1.0, 6.0]


@pytest.mark.parametrize("rows_per_query", [1, 700, 10**6])
def test_contrasts_and_their_prompts_keep_their_order(monkeypatch, rows_per_query):
    monkeypatch.setattr(estimates, "_ROWS_PER_QUERY", rows_per_query)
    values = np.random.default_rng(0).random((12, 200))
    cells = [cell(f"m{number}", dict(enumerate(row))) for number, row in enumerate(values)]
    apart = cell("apart", {999: 1.0})
    weights = [Weights.difference(KL, first, cells[0]) for first in [apart, *cells[:0:-1]]]
    empty, *contrasts = EstimateTable([*cells, apart]).contrast(weights)
    assert (len(empty.differences), empty.shared_prompts, empty.first_mean) == (0, 0, None)
    differences = [contrast.differences.values for contrast in contrasts]
    assert np.array_equal(differences, values[:0:-1] - values[0])


def test_an_infinite_score_gives_an_infinite_difference():
    first, second = cell("a", {0: math.inf, 1: 1.0}), cell("b", {0: 1.0, 1: 1.0})
    (contrast,) = EstimateTable([first, second]).contrast([Weights.difference(KL, first, second)])
    assert contrast.differences.values.tolist() == [math.inf, 0.0]
    assert contrast.first_mean == math.inf


def test_a_declared_measure_gets_an_effect():
    doubled = Measure(
        "doubled",
        Scale.NATS,
        compute=lambda prompt: Estimate(2 * prompt.score.kl),
        effect_name="doubled",
    )
    results = [cell("a", {0: 3.0}, [doubled]), cell("b", {0: 1.0}, [doubled])]
    ((_, effects),) = compute_effects(EstimateTable(results), pair_cells(results, []), {})
    assert effects[EffectKey(ALL_MODELS, "exact", "doubled")].difference.value == 4.0
