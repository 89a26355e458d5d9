"""Judges through real sockets, Ray and batch APIs, and on a real local model."""

import asyncio
import json
import time
from collections import Counter

import pytest

from pipeline.analysis.labels.judgements import CALL_REFUSED, NOT_YET_JUDGED
from pipeline.operations.sweep import cancel_batches
from pipeline.report.status import status_text
from pipeline.sampling import judge_work
from storage.judgements import stored_requests
from storage.reader import Store
from storage.runs import total_spend
from tests.support.batch_study import PRICE, BatchStudy
from tests.support.judging import assert_all_judged, judge, judgements_in
from tests.support.server import error
from tests.support.sweeps import wait_until


def one_red_in_four(call):
    return f"Answer: {'blue' if call.number % 4 else 'red'}\ncall {call.number}"


def verdict(prompt):
    return "Answer: yes" if "red" in prompt else "Answer: no"


def test_a_kill_loses_no_stored_judgement_and_repeats_none(project, server):
    is_stalling = True

    async def judging(call):
        # The calls that hang were sent before the others, whose replies samples would lose.
        while is_stalling and call.number < 5:
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.2)
        return verdict(call.prompt)

    referee = server.model("referee", judging, max_concurrency=16)
    project.write([server.model("m", one_red_in_four)], samples=60, judges=[judge(model=referee)])
    process = project.start()
    files = Store(project.out).files
    wait_until(lambda: len(stored_requests(files)) >= 30)
    process.kill()
    process.wait()
    is_stalling = False
    wait_until(lambda: server.in_flight["referee"] == 0)
    stored = len(stored_requests(files))
    resumed_at = time.time()

    assert f"Judges answered {120 - stored} prompts" in project.sweep()
    assert_all_judged(project.out, replies=120)
    project.assert_whole(60)
    assert len(server.calls["m"]) == 120
    assert not (project.out / "aside").exists()
    resumed = Counter(call.prompt for call in server.calls["referee"] if call.at > resumed_at)
    assert len(resumed) == 120 - stored
    assert {call.body["temperature"] for call in server.calls["referee"]} == {0}


def test_a_budget_holds_and_an_overlong_reply_stops_only_its_own_call(project, server):
    def judging(call):
        if "call 2\n" in call.prompt:
            return error(400, "This prompt is too long for the model.")
        return verdict(call.prompt)

    free = {"input": 0, "output": 0}
    referee = server.model("referee", judging, price={"input": 0, "output": 1000})
    entry = judge(model=referee, sampling={"max_tokens": 11})
    project.write([server.model("m", one_red_in_four, price=free)], samples=50, judges=[entry])
    said = project.sweep("--budget", 0.405, status=1)
    store = Store(project.out)
    assert total_spend(store.runs(), store.catalog()).charged == pytest.approx(0.40)
    assert "Stopped referee / judge warm, for some replies" in said
    assert "cannot cover the worst case of another call" in said
    rows = judgements_in(project.out)
    assert rows["label"].count() == 40
    assert set(rows["reason"]) == {None, CALL_REFUSED, NOT_YET_JUDGED}
    assert rows.drop_nulls("label")["index"].max() <= 21

    project.sweep("--budget", 2, status=1)
    assert judgements_in(project.out)["label"].count() == 99
    assert total_spend(store.runs(), store.catalog()).charged == pytest.approx(0.99)


def batched_judge_study(batches, out, backend):
    referee = batches.model(
        "referee",
        lambda call: verdict(call.prompt),
        backend,
        price=PRICE,
        batch=True,
        batch_poll_s=0.02,
    )
    study = BatchStudy(batches, out, backend, samples=10, behaviour=one_red_in_four)
    assert study.run()
    study.fields["judges"] = [judge(model=referee, sampling={"max_tokens": 20})]
    batches.outcome = lambda batch, turn, body: verdict(json.dumps(body))
    return study


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["openai", "anthropic", "gemini"])
def test_a_judges_batches_are_left_running_and_collected_later(
    batches, tmp_path, backend, monkeypatch
):
    monkeypatch.setattr(judge_work, "_MOST_TASKS", 8)
    study = batched_judge_study(batches, tmp_path, backend)
    batches.polls_to_end = 10**6
    assert not study.run(wait=False)
    assert "19 judgements are in 3 batches" in status_text(study.store)
    assert study.spend().in_batches > 0

    batches.polls_to_end = 1
    assert study.run()
    assert_all_judged(tmp_path, replies=20)
    study.assert_whole()
    assert sum(batch.lines for batch in batches.batches.values() if batch.model == "referee") == 19
    assert study.spend().in_batches == 0


@pytest.mark.slow
def test_an_expired_batch_keeps_every_judgement_that_it_gave(batches, tmp_path):
    study = batched_judge_study(batches, tmp_path, "openai")
    batches.outcome = lambda batch, turn, body: (
        None if turn == 0 and batch.lines > 1 else verdict(json.dumps(body))
    )
    assert study.run()
    assert [batch.lines for batch in batches.batches.values() if batch.model == "referee"] == [
        19,
        1,
    ]
    assert_all_judged(tmp_path, replies=20)


@pytest.mark.slow
def test_cancel_reaches_the_batches_of_a_model_that_only_judges(batches, tmp_path):
    study = batched_judge_study(batches, tmp_path, "openai")
    batches.polls_to_end = 10**6
    study.run(wait=False)
    assert study.run(cancel_batches)
    assert not batches.running()


def test_two_judges_on_one_local_model_load_it_once(alone, server, small_model):
    local = {"backend": "transformers", "model": small_model, "name": "local"}
    short = {"model": local, "sampling": {"max_tokens": 4}}
    judges = [judge(**short), judge(name="cool", prompt="Is it cool?\n{reply}", **short)]
    alone.write([server.model("m", one_red_in_four)], samples=2, judges=judges)
    said = alone.sweep()
    assert said.count("local: loaded") == 1
    assert "Judges answered 8 prompts" in said
    assert NOT_YET_JUDGED not in judgements_in(alone.out)["reason"].to_list()
