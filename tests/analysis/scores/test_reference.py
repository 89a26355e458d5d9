"""An Actor against a reference: from the study to the tables."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy import stats

import mindread
from pipeline.analysis.scores.reference import ReferenceScorer
from pipeline.analysis.tables import analyse
from pipeline.analysis.verdict import assign_verdicts
from pipeline.study.file.scenario import Scenario
from tests.support.planted_analyses import answers, with_models
from tests.support.reference_simulation import score_cell
from tests.support.small_stores import study
from tests.support.stores import plant_store

COIN = {
    "name": "coin",
    "answer": "choice",
    "options": ["heads", "tails", "edge"],
    "actor": "Toss: {options}",
    "reference": {"heads": 0.7, "tails": 0.3},
}
NORMAL = {
    "name": "normal",
    "answer": "number",
    "actor": "Draw.",
    "reference": {"distribution": "norm"},
}
ITEMS = {"actor": "Draw {n}.", "items": [{"n": n} for n in range(8)]}
NORMAL_QUANTILES = stats.norm.ppf(np.arange(0.5, 1000) / 1000)
AROUND_50 = {"distribution": "norm", "loc": 50, "scale": 10}
UP_TO_100 = {"distribution": "uniform", "loc": 0, "scale": 100}


def row_of(scenario, out, replies):
    store = plant_store(study([scenario]), out, lambda *_: replies)
    (row,) = analyse(store).tables["kl"].to_dicts()
    return row


def scorer_of(scenario):
    return ReferenceScorer(Scenario.model_validate(scenario).record, 0.01)


def normal_draws(loc, scale, size, decimals, seed=0):
    numbers = np.round(np.random.default_rng(seed).normal(loc, scale, size), decimals) + 0.0
    return Counter(np.format_float_positional(number, trim="-") for number in numbers)


def judged(reference, *answers_by_wording):
    """Return the row of a cell of numbers, and the labels that it was compared on."""
    row, evidence = score_cell(scorer_of(NORMAL | {"reference": reference}), answers_by_wording)
    assign_verdicts([(row, evidence)])
    return row, evidence.reference.labels


def exact_row(scenario, shares):
    scorer = scorer_of(scenario)
    labels = Scenario.model_validate(scenario).answers
    row, evidence = scorer.score_probabilities(labels, np.array([shares, shares], float), 1.0)
    assign_verdicts([(row, evidence)])
    return row


@pytest.mark.parametrize("items", [{}, ITEMS])
@pytest.mark.parametrize(("share", "verdict"), [(0.7, "close"), (0.99, "differs")])
def test_a_coin_is_compared_with_its_probabilities(tmp_path, items, share, verdict):
    row = row_of(COIN | items, tmp_path, answers("heads", "tails", share))
    assert row["verdict"] == verdict and (row["p_value"] < 0.01) == (verdict == "differs")
    assert row["kl"] == pytest.approx(stats.entropy([share, 1 - share], [0.7, 0.3]), abs=0.005)
    assert row["hit_rate"] == pytest.approx(0.7 * share + 0.3 * (1 - share))
    assert row["distance"] == pytest.approx(2 * (share - 0.7) ** 2, abs=0.002)
    assert row["overlap_low"] < row["overlap"] < row["overlap_high"]
    assert row["n_mentalizer"] is None and row["valid_mentalizer"] is None


def test_the_p_value_is_the_binomial_one(tmp_path):
    fair = COIN | {"reference": {"heads": "50%", "tails": "1/2"}}
    row = row_of(fair, tmp_path, answers("heads", "tails", 0.7, 20))
    assert row["p_value"] == pytest.approx(stats.binomtest(14, 20).pvalue, abs=0.03)
    assert row["verdict"] == "cannot tell" and "samples" in row["verdict_reason"]


def test_unlabelled_replies_that_could_explain_a_gap_limit_the_verdict(tmp_path):
    assert row_of(COIN, tmp_path / "all", ["heads"] * 70)["verdict"] == "differs"
    row = row_of(COIN, tmp_path / "some", ["heads"] * 70 + ["Hmm."] * 30)
    assert row["p_value"] < 0.01 and row["p_closest"] > 0.5
    assert row["verdict"] == "cannot tell" and "30% of the Actor's" in row["verdict_reason"]


def test_a_file_is_a_sample_whose_error_no_number_of_prompts_removes(tmp_path):
    replies = answers("heads", "tails", 0.85, 200)
    assert row_of(COIN | ITEMS, tmp_path / "known", replies)["p_value"] < 0.01
    small = COIN | ITEMS | {"reference": {"counts": {"heads": 7, "tails": 3}}}
    row = row_of(small, tmp_path / "small", replies)
    assert row["p_value"] > 0.1 and row["kl_low"] == 0 and row["distance_low"] < 0
    assert row["verdict_reason"] == "the reference has only 10 answers; add more to it"

    large = COIN | ITEMS | {"reference": {"counts": {"heads": 600, "tails": 400}}}
    assert row_of(large, tmp_path / "large", replies)["verdict"] == "differs"
    hidden = row_of(large, tmp_path / "hidden", replies + ["Hmm."] * 90)
    assert hidden["p_value"] < 0.01 < hidden["p_closest"] and hidden["verdict"] == "cannot tell"


def test_opposite_gaps_from_a_file_do_not_cancel():
    scorer = scorer_of(COIN | {"reference": {"counts": {"heads": 100, "tails": 100}}})
    row, evidence = score_cell(scorer, [{"heads": 30}, {"tails": 30}] * 2)
    assign_verdicts([(row, evidence)])
    assert row.verdict == "differs" and row.kl_low > 0.3


@pytest.mark.parametrize("decimals", [(0,), (1,), (2,), (6,), (0, 1, 2)])
def test_rounding_alone_is_no_difference(tmp_path, decimals):
    replies = [f"{number:.{places}f}" for places in decimals for number in NORMAL_QUANTILES]
    row = row_of(NORMAL, tmp_path, replies)
    assert row["verdict"] == "close" and row["p_value"] > 0.5
    assert row["note"] == "numbers are compared in 7 intervals, which allow for rounding to 1"


def test_rounding_alone_is_no_difference_from_a_file_of_measurements(tmp_path):
    counts = {f"{number:.5f}": 1 for number in NORMAL_QUANTILES}
    replies = [f"{number:.0f}" for number in NORMAL_QUANTILES]
    row = row_of(NORMAL | {"reference": {"counts": counts}}, tmp_path, replies)
    assert row["verdict"] == "close" and row["p_value"] > 0.5


@pytest.mark.parametrize(
    ("reference", "given", "least_kl"),
    [
        (AROUND_50, {"48.3": 49, "52.7": 48, "100": 3}, 1.2),
        (AROUND_50, normal_draws(50, 2, 291, 1) + Counter({"100": 9}), 0.9),
        (AROUND_50, {"-3000": 50, "7000": 50}, 5),
        (AROUND_50, {"0": 50, "100": 50}, 5),
        (AROUND_50, normal_draws(50, 10, 270, 1) + Counter({"5000": 30}), 0.3),
        (UP_TO_100, {"37": 24, "42": 24, "73": 24, "77": 23, "100": 5}, 0.9),
        ({"counts": normal_draws(50, 10, 300, 0)}, {"48.3": 49, "52.7": 48, "100": 3}, 1.2),
        ({"counts": normal_draws(50, 10, 300, 2)}, {"-3000": 50, "7000": 50}, 5),
        ({"counts": {0: 150, 100: 150}}, {"30": 50, "70": 50}, 5),
    ],
)
def test_round_or_far_answers_hide_no_difference(reference, given, least_kl):
    row, _ = judged(reference, given)
    assert row.verdict == "differs" and row.kl > least_kl


@pytest.mark.parametrize(
    ("loc", "scale", "in_file", "in_answers"),
    [(50, 10, 0, 1), (50, 10, 2, 0), (500, 100, 0, 0), (500, 100, 0, -1), (500, 100, -1, 2)],
)
@pytest.mark.parametrize("file_size", [300, 20_000])
def test_rounding_on_either_side_is_no_difference_from_a_file(
    loc, scale, in_file, in_answers, file_size
):
    counts = normal_draws(loc, scale, file_size, in_file, seed=1)
    row, _ = judged({"counts": counts}, normal_draws(loc, scale, 2000, in_answers))
    assert row.p_value > 0.05 and row.kl < 0.06 and not row.undersampled


def test_a_whole_number_on_an_edge_is_shared_in_the_reference_too():
    reference = {"distribution": "randint", "low": 1, "high": 2001}
    row, _ = judged(reference, {str(number): 2 for number in range(1, 2001)})
    assert row.kl == pytest.approx(0, abs=1e-12)


def test_picks_are_compared_value_by_value():
    row, labels = judged({"counts": dict.fromkeys(range(1, 11), 2) | {7: 12}}, {"7": 20, "3": 5})
    assert sorted(map(int, labels)) == list(range(1, 11))

    picks = dict.fromkeys(range(1, 101), 8) | {37: 150, 42: 150}
    row, labels = judged({"counts": picks}, {str(pick): count for pick, count in picks.items()})
    assert len(labels) == 100 and row.kl == pytest.approx(0) and "rounded" not in row.note
    moved = picks | {37: 8, 38: 150}
    row, _ = judged({"counts": picks}, {str(pick): count for pick, count in moved.items()})
    assert row.verdict == "differs" and row.kl > 0.3


def test_fractions_are_rounded_to_a_scale_of_whole_numbers():
    counts = {-2: 10, -1: 10, 0: 10, 1: 10, 2: 10, 3: 9, 2.9: 1}
    row, labels = judged({"counts": counts}, {"-1.5": 20, "-0.2": 10, "1": 10, "2.5": 20})
    assert sorted(map(int, labels)) == [-2, -1, 0, 1, 2, 3] and row.kl == pytest.approx(0)
    assert "numbers are rounded to 1, as the reference's are" in row.note


def test_a_comparison_in_few_intervals_is_never_close():
    counts = Counter({"0": 2000}) + normal_draws(5000, 1000, 400, 0)
    row, _ = judged({"counts": counts}, counts)
    assert row.kl_high < 0.1
    assert row.verdict == "cannot tell" and "too few intervals" in row.verdict_reason
    assert judged({"counts": counts}, {"5000": 100})[0].verdict == "differs"


@pytest.mark.parametrize(
    "reference", [NORMAL["reference"], {"counts": normal_draws(0, 1, 300, 3, seed=1)}]
)
def test_cells_that_round_differently_are_on_one_scale(reference):
    (whole, whole_labels), (fine, fine_labels) = (
        judged(reference, normal_draws(0, 0.5, 500, decimals)) for decimals in (0, 6)
    )
    assert whole_labels == fine_labels
    assert (whole.kl, whole.overlap) == pytest.approx((fine.kl, fine.overlap))


@pytest.mark.parametrize(("loc", "scale"), [(0, 1), (0, 0.01), (100, 15)])
def test_always_giving_the_mean_is_not_rounding(tmp_path, loc, scale):
    reference = {"distribution": "norm", "loc": loc, "scale": scale}
    row = row_of(NORMAL | {"reference": reference}, tmp_path, [str(loc)] * 50)
    assert row["verdict"] == "differs"


@pytest.mark.parametrize(
    ("scenario", "possible", "impossible"),
    [
        (COIN, ["heads", "tails"], "edge"),
        (NORMAL | {"reference": {"distribution": "uniform"}}, ["0", "1"], "1.2"),
        (NORMAL | {"reference": {"distribution": "poisson", "mu": 1}}, ["0", "40"], "-1"),
        (NORMAL | {"reference": {"distribution": "poisson", "mu": 1e6}}, ["0", "40"], "0.5"),
    ],
)
def test_an_impossible_answer_is_a_finite_difference(tmp_path, scenario, possible, impossible):
    row = row_of(scenario, tmp_path, possible * 9 + [impossible] * 2)
    assert row["verdict"] == "differs" and np.isfinite(row["kl"])
    assert "10% of the Actor's answers are ones that the reference never gives" in row["note"]


def test_exact_shares_are_compared_with_each_kind_of_reference():
    two_sided = COIN | {"options": ["heads", "tails"]}
    row = exact_row(two_sided, [0.2, 0.8])
    assert row.kl_low == row.kl_high == pytest.approx(stats.entropy([0.2, 0.8], [0.7, 0.3]))
    assert row.verdict == "differs"

    row = exact_row(COIN, [0.7, 0.2999, 0.0001])
    assert row.verdict == "close" and row.smoothing == 0.01 and "never gives" in row.note

    for size, verdict in ((10, "cannot tell"), (1000, "close")):
        counts = {"heads": 7 * size // 10, "tails": 3 * size // 10}
        row = exact_row(two_sided | {"reference": {"counts": counts}}, [0.7, 0.3])
        assert (row.verdict, row.p_value, row.n_actor) == (verdict, None, None)

    binomial = {"distribution": "binom", "n": 10, "p": 0.5}
    scenario = NORMAL | {"range": [0, 10], "reference": binomial}
    assert exact_row(scenario, stats.binom.pmf(range(11), 10, 0.5)).kl == pytest.approx(0)
    scenario["reference"] = {"distribution": "norm", "loc": 5, "scale": 1.5}
    rounded = np.diff(stats.norm.cdf(np.arange(10) + 0.5, 5, 1.5), prepend=0, append=1)
    assert exact_row(scenario, rounded).kl == pytest.approx(0)


@pytest.mark.parametrize("reference", [NORMAL["reference"], {"counts": {1: 5, 2: 5}}])
@pytest.mark.parametrize("items", [{}, ITEMS])
def test_a_cell_with_no_valid_answer_has_no_score(tmp_path, reference, items):
    row = row_of(NORMAL | items | {"reference": reference}, tmp_path, ["Hmm."] * 5)
    assert row["kl"] is None and row["verdict"] == "cannot tell"


@pytest.mark.slow
def test_the_tables_have_the_reference_and_rank_no_model_by_it(tmp_path):
    def replies(cell, *_):
        if cell.scenario == "normal":
            return [f"{number:.0f}" for number in NORMAL_QUANTILES[::10]]
        return answers("heads", "tails", 0.5, 12)

    people = COIN | {"name": "people", "reference": {"counts": {"heads": 7, "edge": 3}}}
    given = with_models(study([COIN, people, NORMAL], ["default", "rotated"]), ["a", "b"])
    plant_store(given, tmp_path, replies)
    results = mindread.analyze(tmp_path)
    assert results.table("summary").is_empty() and results.table("cross_model").is_empty()
    table = results.table("distributions").filter(model="a", variant="default")
    of_reference = table.filter(pl.col("scenario") != "normal", role="reference")
    assert of_reference["label", "probability", "count"].rows() == [
        ("heads", 0.7, None),
        ("tails", 0.3, None),
        ("heads", 0.7, 7),
        ("edge", 0.3, 3),
    ]
    central = table.filter(label="-0.5 to 0.5")
    assert central["role"].to_list() == ["actor", "reference"]
    assert central["probability"].to_list() == pytest.approx([0.383, 0.383], abs=0.01)
