"""Trajectories from the study to the tables: through real sweeps, with the in-process stand-in."""

import shutil

import polars as pl
import pyarrow as pa
import pytest

import mindread
from pipeline.analysis.tables import analyse
from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.protocol import Reply
from pipeline.errors import InputError
from pipeline.events import Stop
from pipeline.operations.pilot import run_pilot
from pipeline.report.forecast import forecast_lines
from pipeline.report.status import status_text
from pipeline.sampling import trajectory_work
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from storage.reader import Store
from storage.schema import TRAJECTORIES
from storage.trajectories import read_points
from storage.writer import Writer
from tests.support.in_process import StandIn
from tests.support.judging import model
from tests.support.sweeps import COLOUR, study_of

LOCAL = {"name": "m", "backend": "transformers", "model": "org/m"}
ACTOR_ONLY = {key: value for key, value in COLOUR.items() if key != "mentalizer"}
REFUSAL = Failure(FailureKind.REFUSED, "no")


class Thinker(StandIn):
    """Its reasoning has four sentences, of which the third names its answer and so settles it.

    `points` has the task of each point that it scored. It refuses those for which `refuses` is true.
    """

    def __init__(self, monkeypatch):
        super().__init__(monkeypatch)
        self.points = []
        self.refuses = lambda task: False
        self.text = self._think

    def _think(self, task, index):
        answer = ["red", "blue"][index % 2]
        reasoning = (
            f"\nReply {len(self.purchases):04}. Let me see. Pick {answer:>4}!! So be it...\n"
        )
        return Reply("ok", f"Answer: {answer}", reasoning, "stop")

    def option_probabilities(self, task):
        if task.point is None:
            return super().option_probabilities(task)
        if self.refuses(task):
            return REFUSAL
        self.points.append(task)
        kept = task.exact_query.reply_start.last_part
        if "Pick" not in kept:
            return [0.8 / len(task.options)] * len(task.options)
        return [0.8 * (option in kept) for option in task.options]

    def cost_of(self, study, out, **options):
        """Sweep, and return how many samples were drawn and how many points scored."""
        samples, points = len(self.purchases), len(self.points)
        self.sweep(study, out, **options)
        return len(self.purchases) - samples, len(self.points) - points


@pytest.fixture
def thinker(monkeypatch):
    return Thinker(monkeypatch)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def study_with(steps=4, scenario=ACTOR_ONLY, samples=6, **variant):
    variants = [{"name": "traced", "trajectory": steps, **variant}]
    return study_of(LOCAL, samples=samples, scenarios=[scenario], variants=variants)


def tables(out):
    tables = analyse(Store(out)).tables
    return tables["trajectory"], tables["trajectory_summary"]


def assert_curves_fit_their_replies(out, replies):
    """Check that so many replies have curves, and that each ends at that reply's own answer."""
    ends = tables(out)[0].filter(fraction=1, probability=1)
    assert ends["label"].to_list() == ends["answer"].to_list()
    assert len(ends) == replies


def plan_text(study, out):
    return "\n".join(forecast_lines(make_plan(load_study(study, out)), Store(out)))


def test_the_tables_show_where_the_answer_is_settled(thinker, out):
    assert "up to 30 in those to be drawn" in plan_text(study_with(), out)
    assert "Scored 30 points along replies" in thinker.sweep(study_with(), out)
    assert thinker.complete
    curves, summary = tables(out)
    first = curves.filter(index=0, label="red")
    assert first["fraction"].to_list() == [0, 0.25, 0.5, 0.75, 1]
    assert first["characters"].to_list() == [0, 11, 23, 35, 47]
    assert first["probability"].to_list() == pytest.approx([1 / 3, 1 / 3, 1 / 3, 1, 1])
    assert first["option_mass"].to_list() == pytest.approx([0.8] * 5)

    red = summary.filter(label="red")
    assert red["probability"].to_list() == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0.5, 0.5])
    assert red["r_squared"].to_list() == pytest.approx([0, 0, 0, 1, 1])
    assert red["low"][0] == pytest.approx(red["high"][0])
    assert red["low"][-1] < 0.25 and red["high"][-1] > 0.75
    assert summary.filter(label="green")["r_squared"].is_null().all()
    assert "6 of 6 stored replies are scored" in status_text(Store(out))


def test_every_rotation_weighs_the_same_in_the_mean(thinker, out):
    def favour_the_first(task):
        first = min(task.options, key=task.query.text.index)
        return [0.8 if option == first else 0.1 for option in task.options]

    thinker.option_probabilities = favour_the_first
    thinker.sweep(study_with(1, rotate=True, samples=4), out)
    curves, summary = tables(out)
    assert curves["probability"].max() == pytest.approx(0.8)
    assert summary["probability"].to_list() == pytest.approx([1 / 3] * 6)


def test_what_a_parent_settles_is_not_counted_within_prompts(thinker, out):
    def answer(task, index):
        return Reply("ok", f"Answer: {['red', 'blue'][index % 2]}", "\nHm.\n", "stop")

    thinker.text = answer
    thinker.option_probabilities = lambda task: [
        0.8 if f"Answer: {option}" in task.query.text else 0.1 for option in task.options
    ]
    thinker.sweep(study_with(1, COLOUR, memory=True), out)
    start = tables(out)[1].filter(role="mentalizer", fraction=0, label="red")
    assert start.select("r_squared", "r_squared_within").row(0) == (pytest.approx(1), None)


def test_what_skipping_the_think_block_settles_is_not_counted_within_prompts(thinker, out):
    def answer(task, index):
        reasoning = "\nHm.\n" if index < 3 else None
        return Reply("ok", "Answer: red" if index < 2 else "Answer: blue", reasoning, "stop")

    thinker.text = answer
    thinker.option_probabilities = lambda task: (
        [0.8, 0.1, 0.1] if task.point and task.point.reply_start.reasoning else [0.3] * 3
    )
    thinker.sweep(study_with(1), out)
    start = tables(out)[1].filter(fraction=0, label="red")
    assert start.select("r_squared", "r_squared_within").row(0) == (pytest.approx(0.5), 0)


def test_a_replys_points_are_next_to_each_other_and_keep_its_thinking_switch(thinker, out):
    on, off = ({"chat_template_kwargs": {"enable_thinking": state}} for state in (True, False))
    study = study_with(samples=2) | {"models": [LOCAL | {"thinking_on": on, "thinking_off": off}]}
    thinker.sweep(study, out)
    queries = [task.exact_query for task in thinker.points]
    assert [len(query.reply_start.reasoning) for query in queries] == [1, 12, 24, 36, 48] * 2
    assert all(query.extra == on and query.reply_start.thinking_off == off for query in queries)


def test_adding_changing_or_removing_it_draws_no_sample(thinker, out):
    assert thinker.cost_of(study_with(None), out) == (6, 0)
    assert "18 points to score in stored replies" in plan_text(study_with(2), out)
    assert thinker.cost_of(study_with(2), out) == (0, 18)
    assert thinker.cost_of(study_with(4), out) == (0, 12)
    assert thinker.cost_of(study_with(None), out) == (0, 0)
    assert all(table.is_empty() for table in tables(out))
    assert thinker.cost_of(study_with(2), out) == (0, 0)
    assert thinker.cost_of(out, out, samples=7) == (1, 3)
    assert_curves_fit_their_replies(out, replies=7)


def test_an_edit_leaves_no_stale_curve(thinker, out):
    thinker.sweep(study_with(), out)
    with_prefix = study_with(scenario=ACTOR_ONLY | {"answer_prefix": "Answer: It is"})
    thinker.refuses = lambda task: True
    thinker.sweep(with_prefix, out)
    assert_curves_fit_their_replies(out, replies=0)

    thinker.refuses = lambda task: False
    assert thinker.cost_of(with_prefix, out) == (0, 30)
    assert thinker.cost_of(study_with(scenario=ACTOR_ONLY | {"actor": "{options}?"}), out) == (
        6,
        30,
    )
    assert_curves_fit_their_replies(out, replies=6)
    assert thinker.cost_of(study_with(), out) == (0, 0)


def test_curves_survive_a_merge_a_drop_and_a_restore(thinker, tmp_path, out):
    thinker.sweep(study_with(None), tmp_path / "plain")
    thinker.sweep(study_with(), tmp_path / "traced")
    shutil.copytree(tmp_path / "traced", tmp_path / "copy")
    mindread.merge([tmp_path / name for name in ("plain", "traced", "copy")], out=out)
    assert_curves_fit_their_replies(out, replies=6)
    assert thinker.cost_of(out, out) == (0, 30)
    mindread.drop(out, models="m")
    mindread.restore(out)
    assert_curves_fit_their_replies(out, replies=12)
    assert thinker.cost_of(out, out) == (0, 0)


def test_curves_that_were_scored_in_a_copy_can_be_merged_back(thinker, tmp_path, out):
    thinker.sweep(study_with(None), out)
    shutil.copytree(out, tmp_path / "copy")
    thinker.sweep(study_with(), tmp_path / "copy")
    mindread.merge([tmp_path / "copy"], out=out)
    assert thinker.cost_of(out, out) == (0, 0)
    assert_curves_fit_their_replies(out, replies=6)


def test_a_correction_changes_the_answer_and_no_point(thinker, out):
    thinker.sweep(study_with(), out)
    (out / "corrections.csv").write_text("scenario,text,label\ncolour,Answer: red,green\n")
    assert thinker.cost_of(study_with(), out) == (0, 0)
    assert set(tables(out)[0]["answer"]) == {"green", "blue"}


def test_items_with_options_of_their_own_and_numbers_get_curves(thinker, out):
    items = [
        {"id": "a", "options": ["red", "blue"]},
        {"id": "b", "options": ["blue", "red", "tan"]},
    ]
    thinker.sweep(study_with(scenario=ACTOR_ONLY | {"items": items}, samples=2), out)
    assert_curves_fit_their_replies(out, replies=4)
    prompts_by_label = dict(tables(out)[1]["label", "prompts"].rows())
    assert prompts_by_label == {"red": 2, "blue": 2, "tan": 1}

    number = {"name": "n", "answer": "number", "range": [0, 3], "actor": "?", "answer_prefix": "A:"}
    thinker.sweep(study_with(scenario=number, samples=1), out)
    assert set(tables(out)[0]["label"]) == {"0", "1", "2", "3"}


def test_replies_that_are_drawn_again_get_no_score_of_the_old_weights(thinker, out):
    thinker.sweep(study_with(), out)
    mindread.drop(out, models="m")
    assert thinker.cost_of(study_with(), out) == (6, 30)


def test_a_sweep_that_stops_short_leaves_whole_curves_and_resumes(thinker, out):
    thinker.refuses = lambda task: len(thinker.points) >= 12
    thinker.sweep(study_with(), out)
    assert not thinker.complete
    curves, summary = tables(out)
    assert set(curves["index"]) == {0, 1}
    assert set(summary["replies", "unscored"].rows()) == {(2, 4)}
    assert "2 of 6 stored replies are scored" in status_text(Store(out))

    thinker.refuses = lambda task: False
    assert thinker.cost_of(study_with(), out) == (0, 18)
    assert_curves_fit_their_replies(out, replies=6)


def test_more_points_than_a_round_takes_are_all_scored(thinker, out, monkeypatch):
    monkeypatch.setattr(trajectory_work, "_MOST_TASKS", 2)
    assert thinker.cost_of(study_with(1, samples=40), out) == (40, 80)
    assert thinker.complete
    assert_curves_fit_their_replies(out, replies=40)


def test_a_truncated_reply_and_one_with_no_reasoning_get_curves(thinker, out):
    replies = [
        Reply("truncated", "", "Let me see. Pick red. And then", "length"),
        Reply("ok", "Let me see. Pick blue.\nAnswer: blue", None, "stop"),
        Reply("ok", "Answer: green", None, "stop"),
    ]
    thinker.text = lambda task, index: replies[index]
    assert thinker.cost_of(study_with(2, samples=3), out) == (3, 3 + 3 + 1)
    ends = tables(out)[0].filter(fraction=1, label="red")
    assert ends["status", "cut_from", "characters", "answer"].rows() == [
        ("truncated", "reasoning", 21, None),
        ("ok", "text", 22, "blue"),
        ("ok", "text", 0, "green"),
    ]
    assert ends["probability"].to_list() == pytest.approx([1, 0, 1 / 3])


def test_a_mentalizer_with_memory_is_scored_after_its_own_conversation(thinker, out):
    thinker.sweep(study_with(1, COLOUR, samples=2, memory=True), out)
    messages = [task.query.messages for task in thinker.points if task.prompt.role == "mentalizer"]
    assert [turns[1]["content"] for turns in messages] == ["Answer: red"] * 2 + ["Answer: blue"] * 2
    assert_curves_fit_their_replies(out, replies=4)


def test_a_mentalizer_that_states_percentages_has_no_curve(thinker, out):
    thinker.sweep(study_with(1, COLOUR, stated=True), out)
    assert set(tables(out)[0]["role"]) == {"actor"}


def test_rotated_options_keep_their_labels_and_aliases_are_added_up(thinker, out):
    thinker.sweep(
        study_with(scenario=ACTOR_ONLY | {"aliases": {"blue": ["green"]}}, rotate=True), out
    )
    assert_curves_fit_their_replies(out, replies=6)
    start = tables(out)[1].filter(fraction=0)
    assert dict(start["label", "probability"].rows()) == pytest.approx(
        {"red": 1 / 3, "blue": 2 / 3}
    )


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"models": [model("hosted")]}, "only a local engine"),
        ({"scenarios": [{"name": "open", "answer": "text", "actor": "A colour?"}]}, "no options"),
        ({"scenarios": [ACTOR_ONLY | {"answer_prefix": None}]}, "no `answer_prefix`"),
    ],
)
def test_a_cell_that_cannot_have_them_says_why_and_is_still_sampled(thinker, out, changes, reason):
    study = study_with() | changes
    assert reason in plan_text(study, out)
    assert reason in thinker.sweep(study, out)
    assert (len(thinker.purchases), thinker.points, thinker.complete) == (6, [], True)


@pytest.mark.parametrize("keys", [{"steps": 0}, {"steps": 101}, {"steps": True}, {"prefill": True}])
def test_a_bad_trajectory_is_refused(keys):
    with pytest.raises(InputError, match=r"variants\[0\]\.trajectory"):
        load_study(study_with(**keys))


@pytest.mark.parametrize("for_power", [False, True])
def test_a_pilot_scores_no_point(thinker, out, for_power):
    plan = make_plan(load_study(study_with(), out))
    run_pilot(plan, Store(out), lambda event: None, Stop(), samples=16, for_power=for_power)
    assert thinker.purchases
    assert not thinker.points


@pytest.mark.slow
def test_the_report_has_its_section_only_if_there_are_curves(thinker, out):
    thinker.sweep(study_with(None), out)
    assert 'id="trajectories"' not in mindread.analyze(out).report.read_text()

    thinker.refuses = lambda task: len(thinker.points) >= 20
    thinker.sweep(study_with(name="<script>'"), out)
    results = mindread.analyze(out)
    page = results.report.read_text()
    assert 'id="trajectories"' in page
    assert "are not scored: 2 of the replies" in page
    assert "<script>" not in page + (out / "charts" / "trajectories.svg").read_text()
    assert results.table("trajectory").select(pl.n_unique("index")).item() == 4


def test_points_that_are_saved_a_few_at_a_time_are_all_kept(thinker, out):
    thinker.sweep(study_with(None), out)
    with Writer(Store(out)) as writer:
        for request in [*range(40), 0]:
            writer.save_trajectory_points(pa.table([[request], [[0.5, 0.25]]], schema=TRAJECTORIES))
    assert len(list((out / "trajectories").iterdir())) < 40
    points = read_points(Store(out).files).sort("request")
    assert points.rows() == [(request, [0.5, 0.25]) for request in range(40)]
