"""Hosted APIs through whole sweeps: errors, limits, money and keys."""

import asyncio
import random
import signal
import time
from email.utils import formatdate

import polars as pl
import pytest
from aiohttp import web

from storage.reader import Store
from storage.runs import total_spend
from tests.support.server import INPUT_TOKENS, OUTPUT_TOKENS, Server, error, numbered, reply_body
from tests.support.sweeps import COLOUR, wait_until

PRICE = {"input": 100, "output": 1000}
COST = (100 * INPUT_TOKENS + 1000 * OUTPUT_TOKENS) / 1e6


def in_turn(*first):
    return lambda call: first[call.number]() if call.number < len(first) else "Answer: red"


def test_no_error_becomes_a_sample_and_odd_replies_are_kept(project, server):
    def drop_the_connection(call):
        if call.number == 0:
            call.request.transport.abort()
        return "Answer: red"

    async def slow_once(call):
        await asyncio.sleep(3 if call.number < 2 else 0)
        return "Answer: red"

    def renamed(call):
        return reply_body(
            "openai", "renamed-0101" if call.number < 10 else "renamed-0202", ["Answer: red"]
        )

    garbage = in_turn(
        lambda: error(200, "upstream is busy", code=429),
        lambda: {"choices": []},
        lambda: web.Response(text="<html>Bad gateway</html>"),
        lambda: web.Response(text='{"choices": [{"mess'),
        lambda: error(503, "overloaded"),
        lambda: web.Response(body=b" " * (33 << 20)),
    )
    models = [
        server.model("garbage", garbage),
        server.model("dropped", drop_the_connection),
        server.model("slow", slow_once, timeout_s=1),
        server.model("surrogate", lambda call: "<think>\ud83d</think>Answer: red\n\ud83d"),
        server.model("renamed", renamed),
    ]
    project.write(models)
    project.sweep(analyze=True)

    project.assert_whole(20, roles=10)
    assert set(project.samples()["text"]) == {"Answer: red", "Answer: red\n\ufffd"}
    assert len(server.calls["garbage"]) == 46
    notes = dict(project.table("kl")["model", "note"].rows())
    slow = project.table("kl").filter(model="slow")
    assert slow["unlabelled_actor", "unlabelled_mentalizer", "unlabelled_cause"].row(0) == (
        1,
        1,
        "timed out",
    )
    assert "served model changed: renamed-0101 (10), renamed-0202 (30)" in notes["renamed"]
    status = project.mindread("status", project.out)
    assert all(kind in status for kind in ("rate_limited", "transient", "unknown_outcome"))
    assert "200 samples done, 0 missing" in status


def test_a_fatal_error_stops_its_model_or_its_cell_once_while_the_rest_finish(project, server):
    def broke(call):
        return (
            error(429, "You exceeded your quota", type="insufficient_quota")
            if call.number >= 30
            else "red"
        )

    def picky(call):
        return error(400, "prompt is too long") if "LONG" in call.prompt else "red"

    models = [
        server.model("bad_key", lambda call: error(401, "Incorrect API key")),
        server.model("unknown", lambda call: error(404, "no such model", code="model_not_found")),
        server.model("down", lambda call: error(500, "oops"), patience_s=2),
        server.model("broke", broke),
        server.model("picky", picky, requests_per_minute=600_000),
        server.model("fine", numbered()),
    ]
    scenarios = [COLOUR, COLOUR | {"name": "long", "actor": "LONG {options}"}]
    project.write(models, samples=50, scenarios=scenarios)
    log, last_lines = project.sweep(status=1).split("Stopped short.")

    for subject in ("bad_key", "unknown", "down", "broke", "picky / long / default"):
        assert log.count(f"Stopped {subject}:") == last_lines.count(f"Stopped {subject}:") == 1
    assert len(server.calls["bad_key"]) <= 4
    assert sum("LONG" in call.prompt for call in server.calls["picky"]) <= 2
    stored = dict(project.samples().group_by("model").len().rows())
    assert stored == {"broke": 30, "picky": 100, "fine": 200}

    server.behaviours = dict.fromkeys(server.behaviours, numbered())
    project.sweep()
    project.assert_whole(50, roles=24)


def test_every_form_of_retry_after_is_honoured(project, server):
    retry_info = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1.5s"}]
    forms = {
        "seconds": lambda: error(429, "slow down", {"Retry-After": "1.5"}),
        "milliseconds": lambda: error(429, "slow down", {"retry-after-ms": "1500"}),
        "date": lambda: error(
            503, "later", {"Retry-After": formatdate(time.time() + 3, usegmt=True)}
        ),
        "gemini": lambda: error(429, "You exceeded your current quota", details=retry_info),
    }
    models = [
        server.model(
            name, in_turn(form), "gemini" if name == "gemini" else "openai", max_concurrency=1
        )
        for name, form in forms.items()
    ]
    project.write(models, samples=3)
    project.sweep()
    for name in forms:
        first, second = server.calls[name][:2]
        assert second.at - first.at >= 1.5


def test_samples_per_request_count_what_came_back_and_requests_adapt(project, server):
    def returning(most):
        return lambda call: [f"red {call.number}.{n}" for n in range(min(most, call.count))]

    def strict(call):
        for field in ("top_k", "min_p", "seed", "n"):
            if field in call.body:
                return error(400, f"Unsupported parameter: '{field}'")
        if "max_tokens" in call.body:
            return error(400, "This model's maximum context length is 2048 tokens")
        return "red"

    rng = random.Random(0)

    def greedy_by_default(call):
        whole = call.body.get("top_k") in (0, -1) and call.body.get("top_p") == 1
        return rng.choices(COLOUR["options"], [5, 3, 2] if whole else [1, 0, 0], k=call.count)

    models = [
        server.model(f"n{most}", returning(most), samples_per_request=8) for most in (1, 3, 8)
    ]
    models += [
        server.model("gemini", returning(8), "gemini", samples_per_request=4),
        server.model("strict", strict, samples_per_request=2),
        server.model("greedy", greedy_by_default, samples_per_request=50),
    ]
    project.write(models, samples=500)
    project.sweep(analyze=True)

    project.assert_whole(500, roles=12)
    for name in ("n1", "n3", "n8", "gemini"):
        rows = project.samples().filter(model=name)
        assert rows["text"].n_unique() == 1000
        assert rows["input_tokens"].sum() == INPUT_TOKENS * len(server.calls[name])
    assert len(server.calls["n8"]) <= 130
    shares = (
        project.table("distributions")
        .filter(model="greedy")
        .group_by("label")
        .agg(pl.mean("probability"))
    )
    assert dict(shares.rows()) == pytest.approx({"red": 0.5, "green": 0.3, "blue": 0.2}, abs=0.04)
    assert "own default for `top_k`" in project.table("kl").filter(model="strict")["note"].item()
    sent = {record.key.model: record.sent["actor"] for record in Store(project.out).catalog().cells}
    assert sent["greedy"]["top_k"] == 0
    assert "top_k" not in sent["strict"]


def test_limits_hold_over_workers_entries_and_retries(project, server):
    def flaky(call):
        return error(500, "oops") if call.number % 10 == 9 else "red"

    paced = server.model("paced", flaky, requests_per_minute=9000)
    narrow = server.model("narrow", numbered(0.03), max_concurrency=5)
    by_tokens = server.model(
        "tokens", numbered(), tokens_per_minute=100 * 60 * 30, sampling={"max_tokens": 20}
    )
    stuck = server.model("stuck", numbered(4), max_concurrency=400, requests_per_minute=60_000)
    models = [model | {"name": f"{model['model']}{n}"} for model in (paced, narrow) for n in (1, 2)]
    project.write([*models, by_tokens, stuck], samples=150)
    project.sweep()

    def busiest(name, window_s):
        times = [call.at for call in server.calls[name]]
        return max(sum(start <= at < start + window_s for at in times) for start in times)

    assert busiest("paced", 2) <= 300 * 1.1
    assert busiest("tokens", 2) <= 200 * 1.15
    assert server.most_in_flight["narrow"] == 5
    assert server.calls["paced"][20].at < server.calls["stuck"][0].at + 4


def test_a_token_limit_holds_from_the_first_call(project, server):
    async def long_reply(call):
        await asyncio.sleep(2)
        return reply_body("openai", "m", ["red"], output_tokens=10_000)

    project.write([server.model("m", long_reply, tokens_per_minute=1_200_000)], samples=4)
    project.sweep()
    first, *later = (call.at for call in server.calls["m"])
    assert all(10_000 * n <= 20_000 * (at - first) for n, at in enumerate(later, 1))


def test_the_budget_holds_across_a_kill_and_cells_fill_evenly(project, server):
    models = [
        server.model("fast", numbered(), price=PRICE, requests_per_minute=3000),
        server.model("slow", numbered(0.2), "anthropic", price=PRICE),
    ]
    project.write(models, samples=5000, budget_usd=12, sampling={"max_tokens": 20})
    process = project.start()
    wait_until(lambda: len(server.calls["slow"]) > 20)
    process.send_signal(signal.SIGKILL)
    process.wait()
    output = project.sweep(status=1)

    calls = sum(map(len, server.calls.values()))
    spend = total_spend(Store(project.out).runs(), Store(project.out).catalog())
    assert spend.confirmed <= calls * COST <= spend.charged <= 12
    assert spend.charged > 11.9
    assert spend.unconfirmed > 0
    assert "budget of $12.00" in output
    assert "unconfirmed" in output
    highest = project.samples().group_by("model", "role").agg(pl.max("index"))["index"]
    assert highest.min() > 0.6 * highest.max()

    project.sweep(status=1)
    assert sum(map(len, server.calls.values())) == calls
    project.sweep("--budget", 13, status=1)
    assert calls < sum(map(len, server.calls.values())) <= 13 / COST


def test_every_total_of_spend_counts_tokens_drawn_before_a_price(project, server):
    model = server.model("m", numbered())
    project.write([model])
    project.sweep()
    assert "1,200 tokens for which no sweep" in project.mindread("status", project.out)
    project.write([model | {"price": PRICE}])
    outputs = [
        project.sweep(analyze=True),
        project.mindread("status", project.out),
        project.mindread("plan", project.file, "--out", project.out),
    ]
    assert all(f"${40 * COST:.4f} confirmed" in output for output in outputs)
    assert f"cost ${40 * COST:.4f}" in (project.out / "report.html").read_text()


def test_keys_stay_out_of_the_store_the_log_and_other_hosts(project, server, nodes):
    key, default_key = "sk-test/0123456789abcdefSECRET", "sk-default-0123456789"
    elsewhere = Server()
    elsewhere.model("moved", numbered())
    moved = web.HTTPTemporaryRedirect(f"{elsewhere.url}/v1beta/models/moved:generateContent")
    models = [
        server.model(
            "echo", lambda call: f"red {call.headers['Authorization']}", api_key_env="MY_KEY"
        ),
        server.model("angry", lambda call: error(401, f"{'x' * 380} {key}"), api_key_env="MY_KEY"),
        server.model(
            "moved",
            lambda call: web.Response(status=307, headers=moved.headers),
            "gemini",
            api_key_env="MY_KEY",
        ),
        server.model("custom", numbered()),
    ]
    project.write(models, samples=3)
    project.environment |= {"MY_KEY": key, "OPENAI_API_KEY": default_key}
    output = project.sweep(status=1, analyze=True)
    elsewhere.close()

    assert set(project.samples().filter(model="echo")["text"]) == {"red Bearer [key]"}
    files = [path.read_bytes() for path in project.out.rglob("*") if path.is_file()]
    assert not any(b"sk-test" in data for data in [*files, output.encode()])
    assert not elsewhere.calls["moved"]
    assert not any("Authorization" in call.headers for call in server.calls["custom"])


def test_https_proxy_is_used(project, server):
    tunnels = []

    async def proxy(reader, writer):
        tunnels.append(await reader.readline())
        writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    listener = server._run(asyncio.start_server(proxy, "127.0.0.1", 0))
    address = f"http://user:hunter22@127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    base_url = "https://localhost:1/v1"
    project.write([{"backend": "openai", "model": "m", "base_url": base_url, "patience_s": 1}])
    project.environment |= {"HTTPS_PROXY": address, "https_proxy": address, "no_proxy": "127.0.0.1"}
    output = project.sweep(status=1)
    assert set(tunnels) == {b"CONNECT localhost:1 HTTP/1.1\r\n"}
    assert "hunter22" not in output


def test_plan_makes_no_call_and_gives_cost_and_time(alone, server):
    model = server.model("m", numbered(), price=PRICE, requests_per_minute=10)
    alone.write(
        [model], samples=100, variants=["default", "immediate"], sampling={"max_tokens": 50}
    )
    output = alone.mindread("plan", alone.file, "--out", alone.out)

    prompts = ["Pick one of: red, green, blue."]
    prompts.append(f"Your clone was told: {prompts[0]} What did it pick?")
    worst = sum(100 * ((len(prompt) + 256) * 100 + 50 * 1000) / 1e6 for prompt in prompts)
    assert f"${worst:.2f} in the worst case" in output
    assert all(
        text in output for text in ("200 of 200 samples missing", "20 min", "Skipped immediate")
    )
    assert not server.calls["m"]
    assert not alone.out.exists()
