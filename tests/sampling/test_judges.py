"""What judges are asked, and when: through real sweeps, with the in-process stand-in."""

import json
import shutil

import polars as pl
import pytest

import mindread
from pipeline.analysis.labels.judgements import CALL_REFUSED, NOT_YET_JUDGED
from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.protocol import Reply
from pipeline.errors import InputError
from pipeline.events import Stop
from pipeline.operations.init import InitOptions, write_study
from pipeline.operations.pilot import run_pilot
from pipeline.operations.show import ShowOptions, find_rows
from pipeline.report.forecast import forecast_lines
from pipeline.report.listing import shown_text
from pipeline.report.status import status_text
from pipeline.sampling import judge_work
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from storage import StoreError
from storage.reader import Store
from storage.runs import total_spend
from storage.writer import Writer
from tests.support.in_process import ANSWERS, StandIn
from tests.support.judging import assert_all_judged, judge, judgements_in, model
from tests.support.sweeps import COLOUR, study_of

PRICE = {"input": 0, "output": 1000}  # each of the stand-in's calls then costs a cent
FREE = {"input": 0, "output": 0}
CAPPED = {"max_tokens": 10}


@pytest.fixture
def stand_in(monkeypatch):
    return StandIn(monkeypatch)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "store"


def study_with(*judges, **fields):
    return study_of(model("m"), name="study", judges=list(judges)) | fields


def paid_judge(**fields):
    return judge(model=model("referee", price=PRICE), sampling=CAPPED, **fields)


def new_calls(stand_in, study, out, **options):
    """Sweep, and return how many calls that made to judges."""
    before = len(stand_in.judge_calls)
    stand_in.sweep(study, out, **options)
    return len(stand_in.judge_calls) - before


def plan_text(study, out, **options):
    return "\n".join(forecast_lines(make_plan(load_study(study, out)), Store(out), **options))


def import_replies(tmp_path, out, rows):
    """Import these rows, and return the study that says how they are read."""
    study = {"name": "imported", "scenarios": [{"name": "colour", "answer": "text"}]}
    path = tmp_path / "replies.jsonl"
    path.write_text("\n".join(json.dumps(row) for row in rows))
    mindread.import_file(path, out=out, study=study, model="x", scenario="colour", role="actor")
    return study


def test_equal_replies_share_one_call_that_is_stored_outside_the_samples(stand_in, out):
    stand_in.text = lambda task, index: f"Answer: {ANSWERS[index % 3]}"
    said = stand_in.sweep(study_with(judge(), models=[model("a"), model("b")]), out)
    assert len(stand_in.judge_calls) == 3
    assert "Drew 40 samples.\nJudges answered 3 prompts." in said
    assert_all_judged(out, replies=40)
    assert len(pl.read_parquet(f"{out}/samples/**/*.parquet")) == 40
    assert len(pl.read_parquet(f"{out}/judgements/*.parquet")) == 3


def test_only_a_changed_judge_is_asked_again(stand_in, out):
    stand_in.sweep(study_with(), out)
    assert new_calls(stand_in, study_with(judge()), out) == 20
    for unchanged in (
        judge(name="renamed"),
        judge(of="actor"),
        judge(model=model("referee", max_concurrency=2) | {"name": "other"}),
    ):
        assert new_calls(stand_in, study_with(unchanged), out) == 0
    for changed in (
        judge(prompt="Warm?\n{reply}"),
        judge(options=["yes", "no", "unclear"]),
        judge(model=model("another")),
        judge(sampling={"max_tokens": 99}),
    ):
        assert new_calls(stand_in, study_with(changed), out) == 20
    assert new_calls(stand_in, study_with(), out) == 0
    assert judgements_in(out).is_empty()
    assert new_calls(stand_in, study_with(judge()), out) == 0
    assert new_calls(stand_in, out, out) == 0
    assert len(stand_in.purchases) == 20
    assert_all_judged(out, replies=20)


def test_judgements_survive_a_merge_a_drop_and_a_restore(stand_in, tmp_path, out):
    stand_in.sweep(study_with(judge()), tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    stand_in.sweep(study_with(judge()), tmp_path / "b")
    mindread.merge([tmp_path / name for name in ("a", "copy", "b")], out=out)
    assert_all_judged(out, replies=40)
    assert len(pl.read_parquet(f"{out}/judgements/*.parquet")) == 40
    mindread.drop(out, models="m")
    mindread.restore(out)
    assert new_calls(stand_in, study_with(judge()), out) == 0
    assert_all_judged(out, replies=40)


def test_judgements_count_while_they_are_still_in_the_journal(stand_in, out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "compact", lambda writer: None)
        stand_in.sweep(study_with(judge()), out)
    assert not (out / "judgements").exists()
    assert_all_judged(out, replies=20)
    assert new_calls(stand_in, study_with(judge()), out) == 0
    assert not list((out / "journal").glob("*"))
    assert_all_judged(out, replies=20)


def test_a_study_that_is_written_out_of_a_store_has_the_same_judges(stand_in, tmp_path, out):
    judges = [judge(), judge(name="own", model="m", of="actor", sampling={"temperature": None})]
    stand_in.sweep(study_with(*judges, sampling=CAPPED), out)
    path = tmp_path / "again.yaml"
    write_study(InitOptions(path=path, from_store=out))
    assert new_calls(stand_in, path, out) == 0
    assert_all_judged(out, replies=30)


def test_self_asks_each_model_about_its_own_replies(stand_in, out):
    stand_in.text = lambda task, index: "Answer: red"
    twins = [model("m") | {"name": name} for name in ("a", "b")]
    study = study_with(judge(model="self"), models=twins)
    assert new_calls(stand_in, study, out, models="a") == 1
    assert new_calls(stand_in, study, out) == 1
    assert [task.cell.model.name for task in stand_in.judge_calls] == ["a", "b"]
    assert new_calls(stand_in, out, out, samples=12) == 0
    assert_all_judged(out, replies=48)


def test_a_judge_keeps_to_its_roles_and_scenarios(stand_in, out):
    scenarios = [COLOUR, COLOUR | {"name": "other"}]
    stand_in.sweep(study_with(judge(of="mentalizer", scenarios="other"), scenarios=scenarios), out)
    assert set(judgements_in(out)["scenario", "role"].rows()) == {("other", "mentalizer")}
    assert len(stand_in.judge_calls) == 10


def test_many_prompts_are_taken_a_round_at_a_time(stand_in, out, monkeypatch):
    monkeypatch.setattr(judge_work, "_MOST_TASKS", 8)
    said = stand_in.sweep(study_with(judge(), judge(name="twin")), out)
    assert stand_in.complete and len(stand_in.judge_calls) == 20
    assert said.count("Asking judges") == 3
    assert_all_judged(out, replies=40)


def test_what_a_judge_is_shown_of_each_kind_of_reply(stand_in, out):
    replies = [
        Reply("ok", " red", "It is warm.", "stop"),
        Reply("ok", " green", None, "stop"),
        Reply("truncated", " bl", None, "length"),
        Reply("refused", "", None, "refusal"),
    ]
    stand_in.text = lambda task, index: replies[index]
    judges = [
        judge(prompt="{reasoning}{reply}{answer}", of="actor"),
        judge(name="thought", prompt="{reasoning}", of="actor"),
    ]
    fields = {"models": [model("m", server="vllm")], "variants": [{"name": "p", "prefill": True}]}
    stand_in.sweep(study_with(*judges, samples=4, **fields), out)
    first, second, third, refused = mindread.show(out, judge="warm")["judge_prompt"]
    assert "It is warm.\n</reasoning><reply>\nAnswer: red\n</reply><answer>\nred\n" in first
    assert "(no reasoning)" in second
    assert "Answer: bl\n[cut off" in third and "(no answer)" in third
    assert refused is None
    reasons = judgements_in(out).filter(judge="thought")["reason"].to_list()
    assert reasons == [None, "no reasoning", "no reasoning", "refused"]


def test_a_chained_prompt_is_shown_as_it_was_sent(stand_in, out):
    scenario = COLOUR | {"mentalizer": "Your clone said {actor_reply} And you?"}
    entry = judge(prompt="{prompt}{reply}", of="mentalizer")
    stand_in.sweep(study_with(entry, scenarios=[scenario], samples=3), out)
    parents = mindread.show(out, role="actor").sort("index")["text"]
    shown = mindread.show(out, judge="warm").sort("index")["judge_prompt"]
    assert len(shown) == 3
    for parent, prompt in zip(parents, shown, strict=True):
        assert f"<prompt>\nYour clone said {parent} And you?\n</prompt>" in prompt


def test_corrections_change_the_answer_shown_and_override_a_judgement(stand_in, out):
    stand_in.text = lambda task, index: ["Answer: red", "the sky's"][index % 2]
    study = study_with(judge(prompt="{answer}"))
    assert new_calls(stand_in, study, out) == 1
    file = out / "corrections.csv"
    file.write_text(
        "scenario,text,label,judge\ncolour,the sky's,blue,\ncolour,Answer: red,No,warm\n"
    )
    assert new_calls(stand_in, study, out) == 1
    assert "<answer>\nblue\n" in stand_in.judge_calls[-1].query.text
    assert set(judgements_in(out)["label"]) == {"no"}
    assert set(mindread.show(out)["label"]) == {"red", "blue"}

    stand_in.sweep(study_with(), out)  # the rows of a removed judge do no harm
    assert judgements_in(out).is_empty()
    for row, problem in (("yes,wram", "no judge 'wram'"), ("maybe,warm", "Write one of yes, no")):
        file.write_text(f"scenario,text,label,judge\ncolour,Answer: red,{row}\n")
        with pytest.raises((InputError, StoreError), match=f"row 2: .*{problem}"):
            mindread.show(out)


def test_an_unreadable_or_refused_judgement_has_its_reason(stand_in, out):
    stand_in.text = lambda task, index: f"Answer: red {index}"
    results = {"red 0": Failure(FailureKind.REFUSED, "too long"), "red 1": "Hard to say."}
    stand_in.judge = lambda prompt: next((v for k, v in results.items() if k in prompt), "yes")
    study = study_with(judge(of="actor"), samples=3)
    assert new_calls(stand_in, study, out) == 3
    assert not stand_in.complete
    refused, unread, read = judgements_in(out)["label", "reason"].rows()
    assert (refused, read) == ((None, CALL_REFUSED), ("yes", None))
    assert unread[0] is None and unread[1] not in (None, NOT_YET_JUDGED)
    assert not any(run.failed for run in Store(out).runs())

    results.clear()
    assert new_calls(stand_in, study, out) == 1
    assert stand_in.complete and judgements_in(out)["label"][0] == "yes"


def test_a_budget_leaves_the_first_replies_judged_and_not_the_common_ones(stand_in, out):
    # Half of the replies are one short text, and the others are long and all differ.
    stand_in.text = lambda task, index: f"{'hm ' * index}green" if index % 2 else "red"
    study = study_with(paid_judge(of="actor"), samples=100, models=[model("m", price=FREE)])
    said = stand_in.sweep(study, out, budget=0.215)
    rows = judgements_in(out)
    assert rows["label"].to_list() == ["yes", "no"] * 20 + ["yes"] + [None] * 59
    assert set(rows["reason"][41:]) == {NOT_YET_JUDGED}
    assert "Priced models" in said
    status = " ".join(status_text(Store(out)).split())
    assert "warm referee 41 0 59" in status
    assert "--budget to about $0.52" in status

    assert new_calls(stand_in, study, out, budget=1) == 30
    assert_all_judged(out, replies=100)
    store = Store(out)
    assert total_spend(store.runs(), store.catalog()).charged == pytest.approx(0.51)


def test_samples_leave_some_of_the_budget_for_their_judge(stand_in, out):
    models = [model("m", price=PRICE)]
    stand_in.sweep(
        study_with(paid_judge(), models=models, samples=200, sampling=CAPPED), out, budget=2
    )
    assert len(stand_in.judge_calls) >= len(stand_in.purchases) / 3


def test_an_imported_store_is_judged_with_no_models_or_prompts(stand_in, tmp_path, out):
    rows = [{"text": f"{'red' if n < 100 else 'blue'} {n}"} for n in range(200)]
    study = import_replies(tmp_path, out, rows) | {"judges": [paid_judge()]}
    study["scenarios"][0]["measure"] = "warm: yes"
    assert "Judges: 200 calls about stored replies." in plan_text(study, out)

    stand_in.sweep(study, out, budget=0.605)
    labels = judgements_in(out)["label"].drop_nulls()
    assert len(labels) == 60
    assert 20 <= (labels == "yes").sum() <= 40  # though the file is sorted by its answers
    assert Store(out).catalog().scenarios["colour"].measure == "warm: yes"

    assert new_calls(stand_in, out, out, budget="none") == 140
    assert stand_in.complete and not stand_in.purchases
    assert_all_judged(out, replies=200)
    del study["scenarios"][0]["measure"]
    stand_in.sweep(study | {"judges": []}, out)
    assert judgements_in(out).is_empty()


@pytest.mark.slow
def test_the_analysis_of_an_imported_store_has_the_judges_shares(stand_in, tmp_path, out):
    rows = [{"text": f"{'blue' if n % 4 else 'red'} {n}"} for n in range(40)]
    stand_in.sweep(import_replies(tmp_path, out, rows) | {"judges": [judge()]}, out)
    measures = mindread.analyze(out).table("measures")
    assert measures.filter(measure="warm: yes")["value"].to_list() == [0.25]


def test_an_imported_reply_with_no_prompt_is_not_judged_on_its_prompt(stand_in, tmp_path, out):
    study = import_replies(tmp_path, out, [{"text": "<think>Warm, so</think>red"}])
    judges = [judge(prompt="{prompt}{reply}"), judge(name="why", prompt="{reasoning}")]
    stand_in.sweep(study | {"judges": judges}, out)
    assert judgements_in(out)["reason"].to_list() == ["no prompt", None]
    assert "<reasoning>\nWarm, so\n" in stand_in.judge_calls[0].query.text
    with pytest.raises(InputError, match=r"models: missing, .* has no replies to judge"):
        stand_in.sweep(study | {"judges": judges}, tmp_path / "elsewhere")


def test_a_judges_model_needs_a_key_a_price_and_permission(stand_in, out, monkeypatch):
    study = study_with(judge(model=model("referee", api_key_env="REFEREE_KEY")))
    with pytest.raises(InputError, match=r"judges\[0\].model.api_key_env: .*REFEREE_KEY"):
        stand_in.sweep(study, out)
    monkeypatch.setenv("REFEREE_KEY", "not-a-real-key-0123")
    with pytest.raises(InputError, match=r"judges\[0\].model.price"):
        stand_in.sweep(study | {"models": [model("m", price=PRICE)]}, out, budget=5)
    stand_in.sweep(study, out)
    assert "not-a-real-key" not in (out / "store.json").read_text()
    with pytest.raises(InputError, match="'referee' sends the key in REFEREE_KEY"):
        stand_in.sweep(out, out)
    assert new_calls(stand_in, out, out, allow="referee", samples=11) == 2


def test_the_plan_counts_and_prices_calls_and_a_pilot_measures_them(stand_in, out):
    study = study_with(paid_judge())
    before = " ".join(plan_text(study, out).split())
    assert "judge warm (referee) 20 $0.2000? $0.2000" in before
    assert "0 calls about stored replies; up to 20 about those to be drawn" in before

    plan = make_plan(load_study(study, out))
    pilot = run_pilot(plan, Store(out), lambda event: None, Stop(), samples=4)
    after = " ".join(plan_text(study, out, piloted=pilot.reasons).split())
    assert "judge warm (referee) 20 $0.2000 $0.2000" in after
    assert after.count("0 of 4") == 2
    stand_in.sweep(study, out)
    assert "Judges: 0 calls about stored replies." in plan_text(study, out)


def test_show_gives_a_judges_prompts_and_replies(stand_in, out):
    stand_in.text = lambda task, index: f"Answer: {ANSWERS[index % 2]}"
    study = study_with(judge())
    stand_in.sweep(study, out)
    shown = find_rows(ShowOptions(source=out, judge="warm", label="no", limit=2))
    text = "\n".join(shown_text(shown))
    assert text.count("| <reply>\n  | Answer: green\n") == 2
    assert "the judge's reply:\n  | Answer: no" in text
    assert text.endswith("2 of 10 judgements. For more, give --limit or --all.")
    form = "\n".join(shown_text(find_rows(ShowOptions(source=study, judge="warm"))))
    assert "| <reply>\n  | ...\n" in form
    with pytest.raises(InputError, match="did you mean `warm`"):
        mindread.show(out, judge="wram")


def test_spacing_around_a_judges_prompt_asks_nothing(stand_in, out):
    stand_in.sweep(study_with(judge()), out)
    assert new_calls(stand_in, study_with(judge(prompt=judge()["prompt"] + "\n")), out) == 0


def test_two_files_with_one_self_judge_both_keep_their_labels(stand_in, out):
    for name in ("a", "b"):
        stand_in.sweep(study_with(judge(model="self"), name=name, models=[model(name)]), out)
    assert_all_judged(out, replies=40)


def test_a_renamed_judge_keeps_its_corrections(stand_in, out):
    stand_in.text = lambda task, index: "red"
    stand_in.sweep(study_with(judge()), out)
    (out / "corrections.csv").write_text("scenario,text,label,judge\ncolour,red,no,warm\n")
    stand_in.sweep(study_with(judge(name="hot")), out)
    assert set(judgements_in(out)["judge", "label"].rows()) == {("hot", "no")}
