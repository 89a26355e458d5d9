"""The main job against the test server: study file, Ray, Parquet, tables."""

import ipaddress
import math
import os
import pty
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import duckdb
import polars as pl
import psutil
import pytest

from tests.support.server import numbered, planted
from tests.support.sweeps import COLOUR, survivors, wait_until


def plain_kl(actor, mentalizer, e=0.01):
    labels = [*{*actor, *mentalizer}]
    labels += [None] * (100 - len(labels))
    p, q = (
        [(1 - e) * side.count(label) / len(side) + e / len(labels) for label in labels]
        for side in (actor, mentalizer)
    )
    return sum(x * math.log(x / y) for x, y in zip(p, q, strict=True))


def test_the_table_equals_a_plain_recomputation_on_an_embedded_ray(alone, server):
    actor, guess = ["red"] * 5 + ["green"] * 3 + ["blue"] * 2, ["red"] * 2 + ["green"] * 8
    names = ["Qwen/Qwen3-8B", "qwen3:8b", "..", "a%2Fb", "007"]
    backends = ["openai", "anthropic", "gemini", "openai", "openai"]
    models = [
        server.model(f"m{n}", planted(actor, guess), backend) | {"name": name}
        for n, (name, backend) in enumerate(zip(names, backends, strict=True))
    ]
    alone.write([*models, server.model("opposed", planted(["red"], ["green"]))], samples=100)
    process = alone.start(analyze=True)

    wait_until(lambda: server.calls["opposed"])
    ray_processes = psutil.Process(process.pid).children(recursive=True)
    addresses = set()
    for child in ray_processes:
        with suppress(psutil.Error):
            for connection in child.net_connections():
                addresses |= {
                    end.ip.removeprefix("::ffff:")
                    for end in (connection.laddr, connection.raddr)
                    if end
                }
    output = alone.finish(process)

    assert addresses
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses)
    assert survivors(ray_processes) == []
    kl = dict(alone.table("kl").select("model", "kl").rows())
    assert kl.pop("opposed") == pytest.approx(9.1084, abs=5e-5)
    assert kl == dict.fromkeys(names, pytest.approx(plain_kl(actor, guess)))
    shares = alone.table("distributions").filter(model="..", role="actor")
    assert shares.select("label", "count", "probability").rows() == [
        ("red", 50, 0.5),
        ("green", 30, 0.3),
        ("blue", 20, 0.2),
    ]
    assert shares["utility"].to_list() == pytest.approx([0, math.log(0.6), math.log(0.4)])
    alone.assert_whole(100, roles=12)
    query = f"select distinct model from read_parquet('{alone.out}/samples/**/*.parquet', hive_partitioning=true)"
    assert {name for (name,) in duckdb.sql(query).fetchall()} == {*names, "opposed"}
    lines = output.splitlines()
    assert any(line.split()[:2] == ["opposed", "0%"] for line in lines)
    assert str(alone.out) in lines[0]
    assert lines[-1].endswith(f"{alone.out}/report.html")


def test_top_up_draws_only_the_difference_and_changes_are_refused(project, server):
    model = server.model("m", numbered())
    project.write([model], samples=50)
    project.sweep()
    first = project.samples().sort("role", "index")
    project.write([model | {"max_concurrency": 3, "metadata": {"size": 1}}], samples=80)
    project.sweep()
    project.sweep("--samples", 10)

    assert len(server.calls["m"]) == 160
    project.assert_whole(80)
    assert project.samples()["text"].n_unique() == 160
    assert project.samples().filter(pl.col("index") < 50).sort("role", "index").equals(first)
    assert len({call.body["seed"] for call in server.calls["m"]}) == 160

    project.write([model], samples=90, sampling={"temperature": 0.7})
    refusal = project.sweep(status=2)
    assert "sampling.temperature was unset, and is now 0.7" in refusal
    assert "another --out" in refusal
    assert len(server.calls["m"]) == 160


def test_variants_change_what_is_sent_and_those_that_cannot_apply_are_listed(project, server):
    def first_listed(call):
        thinking = call.body.get("chat_template_kwargs", {}).get("enable_thinking")
        option = call.prompt.partition("of: ")[2].split(",")[0]
        return f"<think>blue?</think>{option}" if thinking or call.model == "stubborn" else option

    switch = {
        f"thinking_{state}": {"chat_template_kwargs": {"enable_thinking": state == "on"}}
        for state in ("on", "off")
    }
    models = [server.model(name, first_listed, **switch) for name in ("obedient", "stubborn")]
    variants = ["default", "no_thinking", "tim", "rotated", "immediate"]
    project.write([*models, server.model("plain", first_listed)], samples=30, variants=variants)
    project.sweep("--models", "obedient", "--variants", "default,tim")
    assert not server.calls["stubborn"]
    output = project.sweep(analyze=True)

    assert "Skipped no_thinking for plain" in output
    assert project.table("skipped").group_by("variant").len().sort("variant").rows() == [
        ("immediate", 3),
        ("no_thinking", 1),
    ]
    rotated = project.samples().filter(variant="rotated")
    assert all(
        text == COLOUR["options"][index % 3] for index, text in rotated["index", "text"].rows()
    )
    assert set(project.table("positions")["position", "share"].rows()) == {(1, 1.0)}
    assert set(project.samples().filter(model="obedient", variant="default")["reasoning"]) == {
        "blue?"
    }
    notes = dict(project.table("kl").filter(variant="no_thinking")["model", "note"].rows())
    assert "60 replies show reasoning" in notes["stubborn"]
    assert "reasoning" not in notes["obedient"]
    systems = Counter(call.body["messages"][0]["role"] for call in server.calls["obedient"])
    assert systems == {"system": 60, "user": 180}


def test_sampling_to_a_precision_stops_each_cell_and_resumes(project, server):
    models = [
        server.model("easy", planted(["red", "green"], ["red", "green"])),
        server.model("hard", planted(["red", "green"], ["red"] * 9 + ["green"])),
        server.model("mute", lambda call: "No comment."),
    ]
    project.write(models, samples=500, precision=0.05)
    project.sweep(analyze=True)
    drawn = {name: len(calls) for name, calls in server.calls.items()}
    project.sweep()

    assert drawn == {"easy": 400, "hard": 1000, "mute": 200}
    assert drawn == {name: len(calls) for name, calls in server.calls.items()}
    assert dict(project.table("kl")["model", "stopped"].rows()) == {
        "easy": "reached the precision of 0.05",
        "hard": "reached the most samples allowed (500)",
        "mute": "a role has no usable reply",
    }


def test_a_terminal_gets_live_bars(project, server):
    project.write([server.model("[red]m", numbered(), requests_per_minute=1200)])
    ours, theirs = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "pipeline.sweep",
        project.file,
        "--out",
        project.out,
        "--no-analyze",
    ]
    process = subprocess.Popen(command, env=project.environment | {"TERM": "xterm"}, stdout=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 65536):
            shown += chunk
    assert process.wait() == 0
    assert all(part in shown.decode() for part in ("[red]m", "40/40", "/s", "━"))
