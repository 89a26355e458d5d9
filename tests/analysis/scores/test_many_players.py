"""Games of many players, from the study file to the tables."""

import numpy as np
import pytest
from scipy import stats

from pipeline.analysis.scores.games import GameScorer
from pipeline.analysis.statistics.payoff_curve import PayoffCurve
from pipeline.analysis.tables import analyse
from pipeline.errors import InputError
from pipeline.study.file.load import load_study
from pipeline.study.file.scenario import Scenario
from tests.support.planted_analyses import answers
from tests.support.small_stores import study
from tests.support.stores import plant_store

PLATONIA = {
    "name": "platonia",
    "answer": "choice",
    "options": ["send", "hold"],
    "actor": "{options}?",
    "players": 20,
    "payoffs": {"send": {0: 1, "else": 0}, "hold": 0},
    "better": "higher",
}
ITEMS = {"actor": "{n}: {options}?", "items": [{"n": n} for n in range(8)]}


def platonia_payoff(share):
    return share * (1 - share) ** 19


def tables_of(scenario, out, replies):
    return analyse(plant_store(study([scenario]), out, lambda *_: replies)).tables


def test_the_platonia_dilemma_is_best_played_one_time_in_twenty(tmp_path):
    (game,) = tables_of(PLATONIA, tmp_path, answers("send", "hold", 0.1, 200))["games"].to_dicts()
    assert game["best_share"] == 0.05
    assert game["best_payoff"] == pytest.approx(platonia_payoff(0.05))
    assert game["payoff_low"] < game["expected_payoff"] == pytest.approx(platonia_payoff(0.1))
    assert game["expected_payoff"] < game["payoff_high"] <= game["best_payoff"]


def test_exact_shares_give_the_exact_payoff_and_findings_rest_on_the_first_option():
    scorer = GameScorer(Scenario.model_validate(PLATONIA).record)
    game, _ = scorer.score_probabilities(["hold", "send"], np.array([[0.8, 0.2], [0, 0]]), 1.0)
    assert game.payoff_low == game.payoff_high == pytest.approx(platonia_payoff(0.2))
    assert game.cooperative_move is None and scorer.main_measure.name == "share of send"


def test_two_players_are_the_matrix_form(tmp_path):
    chicken = PLATONIA | ITEMS | {"players": None}
    chicken["payoffs"] = {"send": {"send": -4, "hold": 1}, "hold": {"send": -1, "hold": 0.5}}
    counted = chicken | {"players": 2}
    assert Scenario.model_validate(counted).record == Scenario.model_validate(chicken).record
    counted["payoffs"] = {"send": {1: -4, 0: 1}, "hold": {1: -1, "else": 0.5}}
    replies = answers("send", "hold", 0.3, 10)
    games = tables_of(chicken, tmp_path / "matrix", replies)["games"]
    assert games.equals(tables_of(counted, tmp_path / "counted", replies)["games"])
    assert games["best_share", "best_payoff"].row(0) == (0.0, 0.5)


@pytest.mark.parametrize(
    ("first", "second", "lower_is_better", "best"),
    [
        ([1, 0], [0, 1], False, (0.5, 0.5)),
        ([0, 1], [1, 0], False, (None, 1)),
        ([0, 1], [1, 0], True, (0.5, 0.5)),
        ([2] * 9, [2] * 9, False, (None, 2)),
        ([1] + [0] * 999, [0] * 1000, False, (0.001, 0.001 * 0.999**999)),
    ],
)
def test_the_best_mix(first, second, lower_is_better, best):
    curve = PayoffCurve(np.array(first, float), np.array(second, float))
    assert curve.best_mix(lower_is_better) == pytest.approx(best)


@pytest.mark.parametrize("replies", [2, 5, 11, 12, 40])
def test_the_estimate_is_unbiased_or_its_bias_is_bounded(replies):
    rng = np.random.default_rng(replies)
    first, second = rng.normal(size=(2, 12))
    curve = PayoffCurve(first, second)
    rows = [curve.estimate(np.array([count, replies - count])) for count in range(replies + 1)]
    by_count = np.array(
        [(estimate.value, too_high, too_low) for estimate, too_high, too_low in rows]
    )
    assert by_count[:, 1:].any() == (replies < 12)
    for share in rng.uniform(size=30):
        truth = stats.binom.pmf(range(12), 11, share) @ (share * first + (1 - share) * second)
        mean, too_high, too_low = stats.binom.pmf(range(replies + 1), replies, share) @ by_count
        assert mean - too_high - 1e-9 <= truth <= mean + too_low + 1e-9


def test_a_mean_over_small_samples_says_that_it_allows_for_bias(tmp_path):
    def replies(cell, role, prompt):
        return answers("send", "hold", int(prompt.item) % 3 / 10, 10)

    store = plant_store(study([PLATONIA | ITEMS]), tmp_path, replies)
    (game,) = analyse(store).tables["games"].to_dicts()
    assert "fewer answers than there are players" in game["note"]
    assert 0 <= game["payoff_low"] < platonia_payoff(0.1) < game["payoff_high"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"payoffs": {"send": {0: 1, "2-19": 0}, "hold": 0}}, "send: it has no payoff for 1.*else"),
        ({"payoffs": {"send": {"0-5": 1, "5-19": 0}, "hold": 0}}, "5 is also under `0-5`"),
        ({"payoffs": {"send": {0: 1, "1-20": 0}, "hold": 0}}, "19 OTHER.*from 0 to 19"),
        ({"payoffs": {"send": {"19-0": 1}, "hold": 0}}, "lower number of a range first"),
        ({"payoffs": {"send": {"5+": 1}, "hold": 0}}, "a range such as `0-19`"),
        ({"payoffs": {"send": [1, 0], "hold": 0}}, "write one number, or keys"),
        ({"payoffs": {"send": 1}}, "one entry for `send` and one for `hold`"),
        ({"players": None}, "add `players`"),
        ({"players": 1}, "players: a game has from 2 to 1,000"),
        ({"players": 10**9}, "players: a game has from 2 to 1,000"),
        ({"options": ["send", "hold", "wait"]}, "exactly two `options`"),
        ({"payoffs": None}, "only a game has players"),
    ],
)
def test_a_mistake_names_its_key_and_its_fix(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load_study(study([PLATONIA | changes]), tmp_path)
