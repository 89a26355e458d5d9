"""Sweeps of servers with faults. Each case stands for a kind of fault that has been reported."""

import asyncio
import itertools
import random

import polars as pl
import pytest

from pipeline.sampling.hosted.response_cache import ResponseCacheDetector
from storage.reader import Store
from storage.runs import total_spend
from tests.support.hosted_calls import ended
from tests.support.server import error, numbered, planted, reply_body
from tests.support.work import queue_of


def test_ids_drawn_from_999_numbers_are_no_cache():
    task, replays, rng = queue_of(1).tasks[0], ResponseCacheDetector(set()), random.Random(0)
    withheld = 0
    for _ in range(200_000):
        withheld += replays.is_repeat(task, f"chatcmpl-{rng.randrange(999)}", 0)
        assert not replays.is_cached(task)
    assert withheld < 7000


def test_a_cache_on_several_nodes_is_one():
    task, replays = queue_of(1).tasks[0], ResponseCacheDetector(set())
    repeats = [replays.is_repeat(task, f"node {n % 8}", n % 8) for n in range(18)]
    assert (repeats, replays.is_cached(task)) == ([False] * 8 + [True] * 10, True)


def test_wrong_numbers_stop_the_model_and_quirks_do_not(project, server):
    cache, fresh = {}, planted(["red", "green"], ["green", "red"])

    def cached(call):
        return cache.setdefault(call.prompt, reply_body("openai", call.model, [fresh(call)]))

    def one_id(call):
        return reply_body("openai", call.model, [f"red {call.number}"]) | {"id": "1"}

    def filtered(call):
        return (
            error(400, "Output blocked by content filtering policy")
            if call.number % 10 == 9
            else "red"
        )

    def small_plan(call):
        too_large = "Request too large on tokens per minute (TPM): Limit 8000"
        return error(413, too_large) if call.body["max_tokens"] > 7900 else "red"

    def one_choice_fails(call):
        body = reply_body("openai", call.model, ["red"] * call.count)
        if call.number < 2:
            body["choices"][0]["finish_reason"] = "error"
        return body

    def routed(call):
        lacking = "No endpoints found that can handle the requested parameters."
        return error(404, lacking) if {"repetition_penalty", "min_p"} & call.body.keys() else "red"

    def billed_error(call):
        body = reply_body("openai", call.model, ["red"])
        return body | ({"error": {"code": 502, "message": "upstream"}} if call.number < 3 else {})

    def loaded(call):
        return reply_body("openai", "smol-q8.gguf", ["red"])

    models = [
        server.model("cached", cached, max_concurrency=1),
        server.model("qwen3-8b", loaded),
        server.model("useless", lambda call: ended("openai", "odd"), patience_s=3),
        server.model("expected", loaded, served_as="smol-q8.gguf"),
        server.model("one_id", one_id),
        server.model("filtered", filtered, "anthropic"),
        server.model("groq", small_plan, self_hosted=False),
        server.model("choices", one_choice_fails, samples_per_request=4),
        server.model("routed", routed, server="openrouter"),
        server.model("billed", billed_error, price={"input": 0, "output": 1e5}),
    ]
    project.write(models, samples=40)
    output = project.sweep("--budget", "none", status=1, analyze=True)

    assert "Stopped cached: its replies come from a response cache" in output
    assert "Stopped qwen3-8b: the server ran `smol-q8.gguf`, not `qwen3-8b`" in output
    assert "list it in `normal_ends`" in output
    whole = ("expected", "one_id", "filtered", "groq", "choices", "routed", "billed")
    assert dict(project.samples().group_by("model").len().rows()) == dict.fromkeys(whole, 80) | {
        "cached": 2
    }
    assert len(project.samples().filter(status="blocked")) == 8
    assert max(call.count for call in server.calls["choices"][-8:]) == 4
    assert server.calls["routed"][-1].body["top_k"] == 0
    store = Store(project.out)
    assert total_spend(store.runs(), store.catalog()).confirmed == pytest.approx(83)

    project.sweep("--models", "cached", status=1)
    assert len(project.samples().filter(model="cached")) == 2
    server.behaviours["cached"] = fresh
    project.sweep("--models", "cached", analyze=True)
    assert project.table("kl").filter(model="cached")["kl"].item() < 0.01


def test_a_crowded_server_gets_fewer_calls_and_its_losses_count(project, server):
    async def sharing_one_context(call):
        await asyncio.sleep(0.05)
        return error(500, "Context size has been exceeded.") if server.in_flight["m"] > 3 else "red"

    project.write([server.model("m", sharing_one_context, requests_per_minute=60_000)], samples=100)
    project.sweep(analyze=True)
    lost = len(server.calls["m"]) - 200
    assert 0 < lost < 100
    assert (
        project.table("kl").select(pl.sum_horizontal("^unlabelled_(actor|mentalizer)$")).item()
        == lost
    )


def test_a_provider_that_counts_the_cap_is_paced_by_it(project, server):
    model = server.model("m", numbered(), server="azure", tokens_per_minute=16_384 * 120)
    project.write([model], samples=5)
    assert "5 s" in project.mindread("plan", project.file, "--out", project.out)
    assert "counts the whole cap of 16,384 tokens" in project.sweep()
    assert min(b.at - a.at for a, b in itertools.pairwise(server.calls["m"][1:])) > 0.4
