"""Whether a reply counts depends neither on what it says nor on how long it took."""

import asyncio
import itertools
import os
import random
import signal
import time

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import mindread
from benchmarks.faults import Fault, simulate_fault
from pipeline.analysis.labels.failures import late
from pipeline.analysis.statistics.divergence import Smoothing, shares
from pipeline.analysis.statistics.unlabelled import brought_closest
from pipeline.sampling.fairness import Fairness
from pipeline.sampling.queue import Rota
from storage.reader import Store
from storage.runs import RunRecord
from storage.schema import Catalog
from storage.spend import total_spend
from storage.writer import Writer
from tests.support.server import error, numbered, reply_body
from tests.support.stores import journal_rows, read_back
from tests.support.sweeps import wait_until
from tests.support.work import queue_of


def sampled_kl(a, b, weight):
    return Smoothing(weight, 100).kl(shares(a), shares(b))


class Rig:
    """One task of a real queue, whose samples go out one by one to worker `w`."""

    def __init__(self, samples, earlier=()):
        self.queue, self.run = queue_of(samples), RunRecord("run", "", 0)
        self.task, self.fairness = self.queue.tasks[0], Fairness(self.queue, self.run, earlier)
        self.queue.lease("w", self.task, samples)

    def arrive(self, indices):
        for index in indices:
            self.fairness.arrived(self.task, index, self.queue.complete("w", self.task, index))

    def lose(self):
        self.fairness.interrupt(self.queue.lose("w"), self.queue.last_turn("w"))
        return self.task.missing


def test_replies_count_up_to_the_first_lost_call_across_prompts():
    queue, run = queue_of(4, "ab"), RunRecord("run", "", 0)
    fairness = Fairness(queue, run, [])
    orders = queue.deal("w", Rota(queue.tasks), 16, lambda *_: (1, 1))
    for turn, (number, (index,)) in enumerate(orders):
        if turn != 5:  # model a, Mentalizer, index 1
            fairness.arrived(task := queue.tasks[number], index, queue.complete("w", task, index))
    fairness.interrupt(queue.lose("w"), queue.last_turn("w"))
    assert [task.missing for task in queue.tasks] == [2, 3, 0, 0]


def test_a_call_that_outlives_the_interruption_is_cut_with_its_neighbours():
    rig = Rig(4)
    rig.arrive([0])
    lost = {rig.task: rig.queue.release("w", rig.task, [1])}
    rig.fairness.interrupt(lost, rig.queue.last_turn("w"))
    rig.fairness.post()
    rig.arrive([2, 3])
    assert rig.task.waiting == 3


def test_a_prompt_is_left_whole_at_500_replies_for_each_call_it_ever_lost():
    def missing_after_two_losses(samples, earlier=()):
        (rig := Rig(samples, earlier)).arrive(range(2, samples))
        return rig.lose(), rig.run

    assert missing_after_two_losses(1001)[0] == 1001
    missing, run = missing_after_two_losses(1002)
    assert missing == 2
    assert missing_after_two_losses(1500, [run])[0] == 1500


def test_cutting_gives_up_when_it_keeps_nothing():
    rig, cuts = Rig(20), 0
    while not rig.fairness.cutting_is_futile("m"):
        rig.arrive(range(1, 10))
        rig.lose()
        while rig.task.waiting:
            rig.queue.lease("w", rig.task, 20)
        cuts += 1
    assert cuts == 5


def test_only_settled_replies_reach_samples_and_the_rest_are_kept_aside(tmp_path):
    rig, store = Rig(6), Store(tmp_path)

    def own_scan():
        return sorted(pl.read_parquet(f"{tmp_path}/samples/**/*.parquet")["index"])

    with Writer(store) as writer:
        writer.save_catalog(Catalog(name="", created=""))
        rig.run.id, arrived = writer.run_id, [0, 1, 3, 5]
        rig.arrive(arrived)
        rig.fairness.post()
        writer.add(
            journal_rows(rig.task.cell.key, "actor", arrived, "x", run=rig.run.id, turn=arrived)
        )
        writer.journal()
        writer.save_run(rig.run)
        writer.fold()
        assert own_scan() == [row[-1] for row in read_back(store, [])] == [0, 1]
        assert store.replies_set_aside() == 0
    with Writer(store) as successor:
        successor.fold()
    assert (own_scan(), store.files.list("journal")) == ([0, 1], {})
    assert pl.read_parquet(tmp_path / "aside/*.parquet")["index", "text"].rows() == [
        (3, "x"),
        (5, "x"),
    ]


def test_simulated_interruptions_leave_the_shares_right_and_only_thanks_to_the_cut():
    fault = Fault("", kills=1, losses=1)
    assert simulate_fault(fault, 30)[1] == pytest.approx(0.5, abs=0.02)
    assert simulate_fault(fault, 30, cut=False)[1] > 0.6


COUNTS = st.lists(st.integers(0, 6), min_size=3, max_size=3).filter(any).map(np.array)


@given(COUNTS, COUNTS, st.integers(0, 5), st.integers(0, 5))
def test_no_labelling_brings_the_roles_much_closer(a, b, unlabelled_a, unlabelled_b):
    assume((a + b).all())
    a, b, extra = 20 * a, 20 * b, (np.array([20 * unlabelled_a]), np.array([20 * unlabelled_b]))
    (near_a,), (near_b,) = brought_closest(a[None], b[None], *extra, np.random.default_rng(0))

    def ways(counts, more):
        picks = itertools.combinations_with_replacement(range(3), more)
        return [counts + 20 * np.bincount(np.array(pick, int), minlength=3) for pick in picks]

    best = min(sampled_kl(x, y, 0.01) for x in ways(a, unlabelled_a) for y in ways(b, unlabelled_b))
    assert (near_a.sum(), near_b.sum()) == (a.sum() + extra[0], b.sum() + extra[1])
    assert min((near_a - a).min(), (near_b - b).min()) >= 0
    assert sampled_kl(near_a, near_b, 0.01) <= 1.01 * best + 0.002


def test_which_failures_say_something():
    replies = np.array([0.5] * 70 + [8.0] * 30)
    slow_is_blue, any_is_blue = (replies > 1).astype(int), np.arange(100) % 2

    def counted(failures, answers=slow_is_blue, replies=replies):
        seconds, counts = np.array(list(failures)), np.array(list(failures.values()))
        return counts[late(seconds, counts, replies, answers)].sum()

    assert counted({0.05: 40, 8.0: 1}) == 1
    assert counted({0.5: 10, 8.0: 60}) == 60
    assert counted({0.5: 42, 4.0: 18}) == 18  # broken off, so no longer than the replies
    assert counted({0.5: 42, 8.0: 18}, any_is_blue) == 0
    assert counted({0.05: 400, 20.0: 40}, any_is_blue) == 40  # of an answer that never arrives
    assert counted({2.4: 100}, np.zeros(100, int), np.full(100, 2.0)) == 100


@pytest.mark.parametrize(
    ("actor", "mentalizer", "verdict", "reason"),
    [
        ({"chocolate": 500}, {"vanilla": 500}, "differs", None),
        ({"chocolate": 500}, {"chocolate": 500}, "close", None),
        ({"a": 2700, "b": 2300}, {"a": 2500, "b": 2500}, "close", None),
        ({"a": 228, "b": 57, None: 15}, {"a": 142, "b": 143, None: 15}, "differs", None),
        ({"a": 150, "b": 27, None: 123}, {"a": 150, "b": 150}, "cannot tell", "41% of the Actor's"),
        (
            {"a": 400, "b": 400},
            {"a": 350, "b": 350, None: 100},
            "cannot tell",
            "of the Mentalizer's",
        ),
        ({"a": 20, "b": 15}, {"a": 16, "b": 19}, "cannot tell", "too few samples; try about"),
        (range(100), range(50, 150), "cannot tell", "for so many answers"),
        (range(100), [0] * 100, "differs", None),
        ({"a": 9200, "b": 800}, {"a": 9200, None: 800}, "cannot tell", "no clear answer"),
        ([], ["a"], "cannot tell", "no samples yet"),
    ],
)
def test_verdicts(actor, mentalizer, verdict, reason):
    row = mindread.compare(actor, mentalizer)
    assert row.verdict == verdict
    assert row.verdict_reason is None if reason is None else reason in row.verdict_reason
    assert (row.p_adjusted or 1) > 0.05 or row.kl_low > 0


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
        body = reply_body(
            "openai", call.model, ["Let me think" if (cut := rng.random() < 0.82) else "blue"]
        )
        body["choices"][0]["finish_reason"] = "length" if cut else "stop"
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
    for name, cure in (
        ("errors", "mindread status"),
        ("flagged", "failed late"),
        ("choices", "failed late"),
        ("capped", "max_tokens"),
        ("timed", "timeout_s"),
    ):
        assert rows[name]["p_adjusted"] < 0.05
        assert rows[name]["verdict"] == "cannot tell"
        assert cure in rows[name]["verdict_reason"]
        assert rows[name]["verdict_reason"] in output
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
    for worker in (workers := nodes.actors("HostedWorker")):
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
