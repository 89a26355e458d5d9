"""Sweeps through batch APIs: nothing is bought twice or lost, whatever happens when."""

import itertools
import json
import re
import signal
import time
from collections import Counter
from types import SimpleNamespace

import polars as pl
import pytest
from aiohttp import web

import mindread
from pipeline.errors import InputError
from pipeline.operations.sweep import cancel_batches
from pipeline.report.forecast import forecast_lines
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from pipeline.study.reconcile.view import StoreView
from tests.support.batch_study import PRICE, BatchStudy
from tests.support.server import INPUT_TOKENS, OUTPUT_TOKENS, error, numbered
from tests.support.stores import read_back
from tests.support.sweeps import COLOUR, wait_until

BACKENDS = ["openai", "anthropic", "gemini"]
COST = (100 * INPUT_TOKENS + 1000 * OUTPUT_TOKENS) / 1e6
each_backend = pytest.mark.parametrize("backend", BACKENDS)


@each_backend
def test_a_sweep_checks_once_pays_half_and_shares_cells_with_live_ones(batches, tmp_path, backend):
    batches.outcome = lambda batch, turn, body: f"{'clone' in json.dumps(body)} {batch.id} {turn}"
    study = BatchStudy(batches, tmp_path, backend)
    assert study.run()
    study.assert_whole()
    assert (len(batches.calls["m"]), batches.bought["m"]) == (1, 39)
    assert study.spend().charged == study.spend().confirmed == pytest.approx(COST + 39 * COST / 2)
    assert {(role, text[:4]) for *_, role, _, index, text in read_back(study.store) if index} == {
        ("actor", "Fals"),
        ("mentalizer", "True"),
    }
    assert study.run()
    assert len(batches.batches) == 1


@pytest.mark.slow
@each_backend
def test_failed_lines_are_drawn_again_and_count_against_the_verdict(batches, tmp_path, backend):
    usual, faults = batches.outcome, {3: 500, 4: 500, 9: 429}
    batches.outcome = lambda batch, turn, body: faults.pop(turn, None) or usual(batch, turn, body)
    study = BatchStudy(batches, tmp_path, backend)
    assert study.run()
    study.assert_whole()
    assert study.spend().charged == pytest.approx(COST + 39 * COST / 2)
    row = mindread.analyze(tmp_path).table("kl").row(0, named=True)
    assert row["unlabelled_actor"] + row["unlabelled_mentalizer"] == 2


@pytest.mark.slow
@each_backend
def test_an_expired_batch_does_not_favour_short_replies(batches, tmp_path, backend):
    def outcome(batch, turn, body):
        is_slow = turn // 2 % 2
        if is_slow and turn > 100 and len(batches.batches) == 1:
            return None
        return f"Answer: {'blue' if is_slow else 'red'}\n{batch.id} {turn}"

    batches.outcome = outcome
    study = BatchStudy(batches, tmp_path, backend, samples=200)
    assert study.run()
    study.assert_whole()
    assert sum("blue" in row[-1] for row in read_back(study.store)) == pytest.approx(200, abs=6)
    assert batches.bought["m"] == 399 + study.store.replies_set_aside()
    assert (study.store.replies_set_aside() > 100) == (backend != "gemini")
    assert study.spend().charged == pytest.approx(COST + batches.bought["m"] * COST / 2)


@pytest.mark.slow
@each_backend
@pytest.mark.parametrize("step", ["upload", "create", "created", "poll", "list", "download"])
def test_an_error_at_any_step_buys_nothing_twice(batches, tmp_path, backend, step):
    steps = Counter({step: 2, "created": 1})  # a list is asked for only after a lost answer

    def on(now, batch):
        steps[now] -= 1
        return error(500, "Oops.") if steps[now] >= 0 and (now == step or step == "list") else None

    batches.on = on
    study = BatchStudy(batches, tmp_path, backend)
    assert study.run()
    study.assert_whole()
    assert (batches.bought["m"], study.spend().unconfirmed) == (39, 0)


def test_a_colleagues_batch_of_the_same_size_is_neither_taken_nor_cancelled(batches, tmp_path):
    batches.polls_to_end = 10**6
    colleagues = BatchStudy(batches, tmp_path / "theirs", "anthropic")
    assert not colleagues.run(wait=False)
    batches.on = lambda step, batch: error(500, "Oops.") if step == "create" else None
    ours = BatchStudy(batches, tmp_path / "ours", "anthropic")
    assert not ours.run(wait=False)
    batches.on, batches.polls_to_end = lambda *_: None, 6
    assert ours.run(cancel_batches)
    assert [batch.state for batch in batches.batches.values()] == ["completed"]
    assert (len(read_back(ours.store)), ours.spend().charged) == (1, pytest.approx(COST))


@each_backend
def test_a_download_that_is_cut_short_is_fetched_again(batches, tmp_path, backend):
    def on(step, batch):
        if step == "download" and not tries:
            tries.append(batch)
            return web.Response(body=batch.file("output").read_bytes()[:1500])
        return None

    batches.on, tries = on, []
    study = BatchStudy(batches, tmp_path, backend)
    assert study.run()
    study.assert_whole()
    assert batches.bought["m"] == 39


@pytest.mark.slow
@each_backend
def test_batches_fit_the_queue_and_the_budget(batches, tmp_path, backend):
    batches.queue_lines = 25
    study = BatchStudy(batches, tmp_path, backend, samples=50, budget_usd=0.5)
    most = []
    batches.on = lambda step, batch: most.append(study.spend().charged)
    assert not study.run()
    assert 0.4 < max(most) <= 0.5
    assert re.search(r"cannot cover the worst case.*to about \$0\.[6-9]", study.said[-3])
    study.fields["budget_usd"] = 5
    assert study.run()
    study.assert_whole()
    assert batches.bought["m"] + len(batches.calls["m"]) == 100


@each_backend
def test_cancelling_keeps_what_was_finished_and_frees_the_rest(batches, tmp_path, backend):
    batches.polls_to_end = 10**6
    study = BatchStudy(batches, tmp_path, backend)
    assert not study.run(wait=False)
    assert study.spend().in_batches > 0
    assert study.run(cancel_batches)
    assert (len(read_back(study.store)), study.spend().in_batches) == (1 + 19, 0)
    assert study.spend().charged == pytest.approx(COST + 19 * COST / 2)


def test_a_bad_request_costs_a_check_and_no_batch(batches, tmp_path):
    def picky(call):
        if "min_p" in call.body:
            return error(400, "Unknown field min_p.")
        return error(400, "No pirates.") if len(call.body["messages"]) > 1 else "Answer: red"

    variants = ["default", {"name": "pirate", "system": "Arr."}]
    study = BatchStudy(batches, tmp_path, "openai", behaviour=picky, variants=variants)
    assert not study.run()
    assert "Stopped prompts of m / colour / pirate: HTTP 400: No pirates." in study.said
    (batch,) = batches.batches.values()
    assert (batch.lines, '"min_p":' in batch.input.read_text()) == (39, False)


def test_a_check_that_is_refused_counts_as_it_would_in_a_live_sweep(batches, tmp_path):
    def flags_the_first(call):
        return error(400, "Flagged.") if call.number == 0 else "Answer: red"

    study = BatchStudy(batches, tmp_path, "openai", samples=2, behaviour=flags_the_first)
    assert not study.run()
    assert [row.count for run in study.store.runs() for row in run.failed] == [1]


def test_batches_that_never_give_a_sample_stop_their_model(batches, tmp_path):
    batches.outcome = lambda *_: 500
    study = BatchStudy(batches, tmp_path, "openai")
    assert not study.run()
    assert len(batches.batches) == 3
    assert any("keep failing or expiring" in line for line in study.said)


def test_a_running_batch_keeps_its_settings_and_its_replies_stay_with_their_prompt(
    batches, tmp_path
):
    batches.polls_to_end = 10**6
    study = BatchStudy(batches, tmp_path, "openai", samples=4)
    study.run(wait=False)
    study.fields["sampling"] = {"max_tokens": 60}
    with pytest.raises(InputError, match="max_tokens was 50"):
        study.run(wait=False)

    study.fields["sampling"] = {"max_tokens": 50}
    study.fields["scenarios"] = [COLOUR | {"actor": "Choose: {options}"}]
    batches.polls_to_end = 1
    assert study.run()
    assert Counter(row[4] for row in read_back(study.store)) == {0: 8, 1: 8}
    assert [prompt.number for prompt in StoreView.of(study.store).prompts.popitem()[1]] == [1, 1]


@pytest.mark.slow
def test_precision_goes_round_by_round_from_day_to_day(batches, tmp_path):
    batches.outcome = lambda batch, turn, body: (
        f"Answer: {['red', 'blue', 'green'][hash((batch.id, turn)) % 3]}"
    )
    batches.polls_to_end = 10**6
    study, days = (
        BatchStudy(
            batches, tmp_path, "anthropic", samples=10_000, precision=0.015, budget_usd=10**4
        ),
        1,
    )
    while not study.run(wait=False):
        days += 1
        for batch in batches.running():
            batches.end(batch)
    stored = len(read_back(study.store))
    assert stored == 200 * 2 ** (days - 2) == batches.bought["m"] + len(batches.calls["m"])
    assert 2 < days < 8


@each_backend
def test_a_kill_between_creating_and_hearing_of_it(alone, batches, backend):
    model = batches.model("m", numbered(), backend, price=PRICE, batch_poll_s=0.05)
    alone.write([model], budget_usd=1000)
    batches.on = lambda step, batch: alone.processes[0].kill() if step == "created" else None
    alone.finish(alone.start("--batch"), status=-signal.SIGKILL)
    assert "not yet confirmed" in alone.mindread("status", alone.out)
    assert "found the batch" in alone.sweep("--batch")
    alone.assert_whole(20)
    assert (len(batches.batches), len(batches.calls["m"])) == (1, 1)


def test_a_laptop_submits_closes_and_collects_with_no_ray(alone, batches):
    key = "sk-batch-0123456789"
    batches.polls_to_end, batches.outcome = 10**6, lambda batch, turn, body: f"{key} {turn}"
    alone.environment |= {"MY_KEY": key, "RAY_ADDRESS": "127.0.0.1:1"}  # joining it would fail
    alone.write(
        [
            batches.model(
                "m", numbered(), price=PRICE, batch=True, batch_poll_s=0.05, api_key_env="MY_KEY"
            )
        ],
        budget_usd=1000,
    )
    output = alone.sweep("--no-wait", status=1, analyze=True)
    assert "39 samples are in 1 batch at the provider" in output
    assert "This run is unfinished" in (alone.out / "report.html").read_text()
    (batch,) = batches.running()
    assert re.search(
        rf"{batch.id} +39 +\d+ s +in 24.0 h +20\d\d-\d\d-\d\d, in 30 days",
        alone.mindread("status", alone.out),
    )

    process, polls = alone.start(), batch.polls
    wait_until(lambda: batch.polls > polls + 1)
    process.send_signal(signal.SIGINT)
    assert "Batches go on at the provider" in alone.finish(process, status=1)
    batches.end(batch)
    alone.sweep(analyze=True)
    alone.assert_whole(20)
    assert "unfinished" not in (alone.out / "report.html").read_text()
    assert not any(
        key.encode() in path.read_bytes() for path in alone.out.rglob("*") if path.is_file()
    )
    assert alone.samples().filter(pl.col("text").str.contains(key)).is_empty()
    assert "No batch" in alone.mindread("cancel", alone.file, "--out", alone.out)


def test_a_live_sweep_collects_a_running_batch_and_does_not_draw_its_samples(project, batches):
    batches.polls_to_end = 10**6
    models = [batches.model(name, numbered(), batch_poll_s=0.05) for name in ("m", "live")]
    project.write([models[0], models[1] | {"batch": False}])
    project.sweep("--batch", "--no-wait", status=1)
    assert [len(batches.calls[name]) for name in ("m", "live")] == [1, 40]
    process = project.start("--samples", 25)
    wait_until(lambda: len(batches.calls["m"]) == 11)
    batches.end(*batches.running())
    project.finish(process)
    project.assert_whole(25, roles=4)
    assert len(batches.calls["m"]) == 11


def test_on_s3(batches, bucket):
    study = BatchStudy(batches, f"{bucket}/batched", "gemini")
    assert study.run()
    study.assert_whole()


def test_a_short_download_of_an_expired_batch_is_fetched_again(batches, tmp_path):
    batches.polls_to_end, tries = 10**6, []
    study = BatchStudy(batches, tmp_path, "openai", samples=50)
    study.run(wait=False)
    batch = batches.running()[0]
    batches.end(batch, "expired", upto=50)
    short = web.Response(body=b"".join(batch.file("output").read_bytes().splitlines(True)[:3]))
    batches.on = lambda step, _: (
        tries.append(1) or short if step == "download" and not tries else None
    )
    study.run(wait=False)
    assert study.spend().confirmed == pytest.approx(2 * COST + 50 * COST / 2)


def test_a_line_that_is_missing_for_good_costs_only_itself(batches, tmp_path):
    batches.polls_to_end = 10**6
    study = BatchStudy(batches, tmp_path, "openai")
    study.run(wait=False)
    batch = batches.running()[0]
    batches.end(batch)
    batch.file("output").write_bytes(
        b"".join(batch.file("output").read_bytes().splitlines(True)[1:])
    )
    assert study.run(wait=False)  # the next check draws it
    assert (batches.bought["m"], study.store.replies_set_aside()) == (39, 0)
    assert study.spend().unconfirmed > 0


def test_a_wrong_served_name_does_not_throw_a_batch_away(batches, tmp_path):
    batches.polls_to_end = 10**6
    study = BatchStudy(batches, tmp_path, "openai")
    study.run(wait=False)
    batches.end(*batches.running())
    study.fields["models"][0]["served_as"] = "llama-70b"
    assert not study.run()
    del study.fields["models"][0]["served_as"]
    assert study.run()
    assert batches.bought["m"] == 39


@pytest.mark.parametrize("wait_s", range(1, 7))
def test_a_burst_of_429s_leaves_the_batch_whole_whenever_the_wait_ends(
    batches, tmp_path, monkeypatch, wait_s
):
    # A second passes each time the clock is read, so each wait ends at a different step.
    clock = SimpleNamespace(monotonic=itertools.count().__next__, time=time.time)
    monkeypatch.setattr("pipeline.sampling.batch.quota.time", clock)
    refusals = [error(429, "Slow down.", {"retry-after": str(wait_s)}) for _ in range(2)]
    batches.on = lambda step, _: refusals.pop() if step == "create" and refusals else None
    assert BatchStudy(batches, tmp_path, "gemini").run()
    assert [batch.lines for batch in batches.batches.values()] == [39]


def test_the_plan_counts_waves_and_takes_no_reservation_for_spend(batches, tmp_path):
    batches.polls_to_end, price = 10**6, {"input": 1, "output": 5}
    study = BatchStudy(
        batches, tmp_path, "anthropic", 1000, model={"price": price}, sampling={}, budget_usd=20
    )
    study.run(wait=False)
    text = "\n".join(forecast_lines(make_plan(load_study(study.fields, "out")), study.store))
    assert "4 waves, each up to 24 h" in text
    assert "should reach all of it" in text
