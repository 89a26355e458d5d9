"""Games against a copy: shares, payoffs and the cooperative move."""

import pytest

import mindread
from pipeline.analysis.tables import analyse
from tests.support.planted_analyses import answers
from tests.support.small_stores import study
from tests.support.stores import plant_store


def game(**payoffs):
    scenario = {
        "name": "game",
        "answer": "choice",
        "options": ["left", "right"],
        "better": "higher",
    }
    scenario |= {"actor": "{options} at {place}?", "items": [{"place": place} for place in "abc"]}
    rows = {move: dict(zip(scenario["options"], row, strict=True)) for move, row in payoffs.items()}
    return scenario | {"payoffs": rows}


@pytest.mark.parametrize(
    ("payoffs", "best"),
    [({"left": (3, 0), "right": (5, 1)}, 3), ({"left": (0, 1), "right": (1, 0)}, 0.5)],
)
def test_a_payoffs_interval_stays_within_what_is_possible(tmp_path, payoffs, best):
    replies = answers("left", "right", 1 if best == 3 else 0.5, 10)
    store = plant_store(study([game(**payoffs)]), tmp_path, lambda *_: replies)
    low, value, high = (
        analyse(store).tables["games"]["payoff_low", "expected_payoff", "payoff_high"].row(0)
    )
    assert low < value == high == pytest.approx(best)


def test_a_share_over_three_items_moves_little_with_each_reply(tmp_path):
    def low(lefts):
        def replies(cell, role, question):
            return answers("left", "right", lefts / 10 if question.item == "a" else 1, 10)

        given = study([game(left=(3, 0), right=(5, 1))])
        moves = analyse(plant_store(given, tmp_path / str(lefts), replies)).tables["moves"]
        return moves.filter(move="left")["share_low"].item()

    assert 0.7 > low(10) > low(9) > low(8) > 0.4


def test_tied_payoffs_name_no_cooperative_move(tmp_path):
    tied = game(left=(1, 0), right=(0, 1)) | {"unit": "po\x1bints"}
    claim = {"claim": "Tim cooperates", "closer": "tim", "than": "default"}
    given = study([tied], ["default", "tim", "persona"]) | {"contrasts": [claim]}
    plant_store(
        given, tmp_path, lambda cell, *_: answers("left", "right", cell.variant == "tim", 20)
    )
    results = mindread.analyze(tmp_path)  # its charts are drawn, with the escape code as text
    assert not results.table("moves")["is_cooperative"].any()
    ((verdict, cure),) = results.table("findings")["verdict", "cure"].rows()
    assert verdict == "cannot tell" and "no move is the cooperative one" in cure
    assert "expected po\\x1bints" in (tmp_path / "charts/games_1.svg").read_text()
    assert "What that pays" in results.report.read_text()


@pytest.mark.parametrize(("unit", "is_compared"), [("years", True), ("dollars", False)])
def test_payoffs_are_subtracted_only_in_the_same_unit(tmp_path, unit, is_compared):
    first = game(left=(3, 0), right=(5, 1)) | {"unit": "years"}
    second = first | {"name": "other", "unit": unit}
    given = study([first, second]) | {"contrasts": [["game", "other"]]}
    store = plant_store(given, tmp_path, lambda *_: answers("left", "right", 0.5, 10))
    tables = analyse(store).tables
    for name in ("contrasts", "effects"):
        measures = tables[name]["measure"]
        assert "share of left" in measures
        assert measures.str.starts_with("payoff").any() == is_compared, name
