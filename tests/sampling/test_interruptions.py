"""Real sweeps in which slow answers fail or are interrupted: no difference may come of that."""

import asyncio
import itertools
import os
import random
import signal
import time

import polars as pl
import pytest

import mindread
from storage.reader import Store
from storage.runs import total_spend
from tests.support.server import error, numbered, reply_body
from tests.support.sweeps import wait_until


def even_colours():
    """Each role's attempts alternate, so the roles cannot differ by chance as random ones would."""
    roles = {is_mentalizer: itertools.cycle(["red", "blue"]) for is_mentalizer in (False, True)}
    return lambda call: next(roles["clone" in call.prompt])


def slow_blue(slow, latency_s=0.0):
    """Both roles answer 50/50. `slow` gives what becomes of the Actor's blue."""
    rng, next_colour = random.Random(0), even_colours()

    async def answer(call):
        colour = next_colour(call)
        await asyncio.sleep(latency_s)
        if colour == "blue" and "clone" not in call.prompt:
            return await slow(call, rng)
        return f"Answer: {colour}"

    return answer


def after(seconds, outcome=lambda call, rng: "Answer: blue"):
    async def waiting(call, rng):
        await asyncio.sleep(seconds)
        return outcome(call, rng)

    return waiting


def actors_red(samples):
    return samples.filter(role="actor")["text"].str.contains("red").mean()


def test_lost_answers_never_make_a_difference_and_idle_faults_never_hide_one(project, server):
    def mostly_fails(call, rng):
        return error(rng.choice([408, 500, 502]), "oops") if rng.random() < 0.7 else "Answer: blue"

    def capped(call, rng):
        is_truncated = rng.random() < 0.82
        body = reply_body("openai", call.model, ["Let me think" if is_truncated else "blue"])
        body["choices"][0]["finish_reason"] = "length" if is_truncated else "stop"
        return body

    def flagged(call, rng):
        return (
            error(400, "flagged", code="invalid_prompt") if rng.random() < 0.7 else "Answer: blue"
        )

    next_colour = even_colours()

    def blue_choices_fail(call):
        colours = [next_colour(call) for _ in range(call.count)]
        body = reply_body("openai", call.model, colours)
        for choice, colour in zip(body["choices"], colours, strict=True):
            if colour == "blue" and "clone" not in call.prompt:
                choice["finish_reason"] = "error"
        return body

    rng = random.Random(1)

    async def really_differs(call):
        if call.model == "busy" and rng.random() < 0.3:
            return error(503, "busy")
        await asyncio.sleep(0.3)
        unreadable = call.model == "unclear" and rng.random() < 0.05
        red = rng.random() < (0.85 if "clone" in call.prompt else 0.5)
        return "Hm." if unreadable else "red" if red else "blue"

    paced = {"requests_per_minute": 6000}
    models = [
        server.model("errors", slow_blue(after(0.6, mostly_fails)), **paced),
        server.model("flagged", slow_blue(after(0.6, flagged)), **paced),
        server.model("choices", blue_choices_fail, samples_per_request=20, **paced),
        server.model("capped", slow_blue(after(0, capped)), **paced),
        server.model("timed", slow_blue(after(2)), timeout_s=1.5, **paced),
        *(server.model(name, really_differs, **paced) for name in ("busy", "unclear")),
    ]
    project.write(models, samples=200)
    output = project.sweep(analyze=True)

    rows = {row["model"]: row for row in project.table("kl").to_dicts()}
    for name, suggestion in (
        ("errors", "mindread status"),
        ("flagged", "failed late"),
        ("choices", "failed late"),
        ("capped", "max_tokens"),
        ("timed", "timeout_s"),
    ):
        assert rows[name]["p_adjusted"] < 0.05
        assert rows[name]["verdict"] == "cannot tell"
        assert suggestion in rows[name]["verdict_reason"]
    first_left_out = next(row for row in rows.values() if row["left_out"])
    assert first_left_out["verdict_reason"] in " ".join(output.split())
    assert rows["busy"]["verdict"] == rows["unclear"]["verdict"] == "differs"
    assert 0.3 <= project.samples().filter(model="busy")["duration_s"].min() < 0.6


def drop_connections(server):
    for call in server.calls["m"]:
        if transport := call.request.transport:
            server._loop.call_soon_threadsafe(transport.abort)


def test_a_study_stays_fair_and_within_its_budget_through_three_interruptions(project, server):
    """A call may cost $0.80 and does cost $0.05, so the study costs a fifth of the budget."""
    price = {"input": 2500, "output": 0}
    model = server.model("m", slow_blue(after(1.5)), price=price, requests_per_minute=60_000)
    project.write([model], samples=300, budget_usd=150)
    calls = server.calls["m"]
    process = project.start()
    wait_until(lambda: len(calls) > 150)
    drop_connections(server)
    wait_until(lambda: len(calls) > 350)
    process.kill()
    process.wait()
    in_mid_run = mindread.analyze(project.out).table("kl").row(0, named=True)
    assert "calls were dropped at once" in project.log.read_text()
    process, before = project.start(), len(calls)
    wait_until(lambda: len(calls) > before + 120)
    process.send_signal(signal.SIGTERM)
    project.finish(process, status=1, timeout=15)
    output = project.sweep(analyze=True)

    project.assert_whole(300)
    assert in_mid_run["verdict"] != "differs"
    assert actors_red(project.samples()) == pytest.approx(0.5, abs=0.08)
    aside = pl.read_parquet(project.out / "aside/*.parquet")
    assert actors_red(aside) > 0.6
    assert "were moved to aside/" in output
    store = Store(project.out)
    spend, billed = total_spend(store.runs(), store.catalog()), 0.05 * len(calls)
    assert spend.confirmed < billed < spend.charged < 150

    assert "alone cost" in project.mindread("settle", project.out, "--billed", 1, status=2)
    project.mindread("settle", project.out, "--billed", billed)
    status = project.mindread("status", project.out)
    assert f"${billed:.2f} confirmed, $0.00 unconfirmed" in status
    assert f"{len(aside)} more are in aside/" in status
    assert f"${billed + 0.1:.2f} confirmed" in project.sweep("--samples", 301)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_first_signal_from_the_terminal_waits_for_the_calls_in_flight(alone, server, number):
    alone.write([server.model("m", numbered(2), max_concurrency=10)], samples=1000)
    process = alone.start(prefix=["setsid"])
    wait_until(lambda: len(server.calls["m"]) == 20)
    os.killpg(process.pid, number)  # a terminal signals Ray's processes too
    output = alone.finish(process, status=1, timeout=60)

    assert "waiting for the 10 in flight. A second Ctrl-C leaves at once." in output
    assert len(alone.samples()) == len(server.calls["m"]) == 20
    assert "Interrupted" in output.splitlines()[-1]


def test_a_silent_server_gets_few_calls_and_a_second_ctrl_c_leaves_at_once(project, server):
    project.write([server.model("m", numbered(600), timeout_s=24)], samples=1000)
    process = project.start()
    wait_until(lambda: "m: no reply for" in project.log.read_text())
    process.send_signal(signal.SIGINT)
    wait_until(lambda: "waiting for the 16 in flight" in project.log.read_text())
    process.send_signal(signal.SIGINT)
    project.finish(process, status=1, timeout=5)
    assert len(server.calls["m"]) == 16


def test_a_paused_driver_loses_no_reply(project, server, nodes):
    """Paused while it waits for a worker's answer, for longer than a worker may be silent."""
    project.write([server.model("m", numbered(1), max_concurrency=10)], samples=20)
    process = project.start()
    wait_until(lambda: len(server.calls["m"]) >= 10)
    workers = nodes.actors("HostedWorker")
    for worker in workers:
        worker.suspend()
    time.sleep(0.3)
    process.send_signal(signal.SIGSTOP)
    time.sleep(21)
    process.send_signal(signal.SIGCONT)
    time.sleep(0.3)
    for worker in workers:
        worker.resume()
    assert "was lost" not in project.finish(process)
    assert len(server.calls["m"]) == 40


def test_a_slow_429_whose_retry_succeeds_loses_no_answer(project, server):
    async def sometimes_throttled(call):
        if call.number % 7 == 3:
            await asyncio.sleep(0.4)
            return error(429, "Rate limit reached")
        return "Answer: red"

    project.write([server.model("m", sometimes_throttled, requests_per_minute=6000)], samples=30)
    project.sweep(analyze=True)
    row = project.table("kl").row(0, named=True)
    assert (row["unlabelled_actor"], row["unlabelled_mentalizer"], row["left_out"]) == (0, 0, None)
