"""Hosted-API speed, concurrency, quota use and memory, against a server on loopback.

python -m benchmarks.hosted [throughput] [in_flight] [quota] [memory] [prompts]

The peers are installed into ~/.cache/mindread-peers on the first run (`install` does only that).
Their telemetry is switched off, but to be sure, run the rest without a network.
"""

import subprocess
import sys
import time
import venv
from functools import partial
from pathlib import Path

from benchmarks.fast_server import fast_server
from benchmarks.measure import peak_memory, scratch_project
from tests.support.sweeps import COLOUR

SAMPLES, CONCURRENCY = 200_000, 512
PEERS = {
    "curator": ("bespokelabs-curator==0.1.31", 6000),
    "litellm": ("litellm==1.115.1", 4000),
    "inspect_ai": ("inspect_ai==0.3.299", 1000),
}
PEER_SETTINGS = {
    "OPENAI_API_KEY": "unused",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "TELEMETRY_ENABLED": "false",
    "CURATOR_VIEWER": "0",
    "CURATOR_DISABLE_RICH_DISPLAY": "1",
    "HF_HUB_OFFLINE": "1",
}


def peer_python(name):
    requirement = PEERS[name][0]
    folder = Path.home() / ".cache/mindread-peers" / requirement.split("==")[0]
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.check_call([folder / "bin/pip", "install", "--quiet", requirement, "openai"])
        (folder / "installed").touch()
    return folder / "bin/python"


def install():
    for name in PEERS:
        peer_python(name)


def timed(run, samples, whole=True):
    """Samples a second from the first request until the process has ended, and its start-up."""
    with fast_server() as server, scratch_project(PEER_SETTINGS) as project:
        launched_at = time.time()
        run(project, server)
        ended_at, stats = time.time(), server.stats()
        assert stats["replies"] >= samples, stats
        if whole and project.out.exists():
            project.assert_whole(samples // 2)
    return samples / (ended_at - stats["first_at"]), stats["first_at"] - launched_at


def ours(project, server, **fields):
    project.write([server.model(max_concurrency=CONCURRENCY, **fields)], samples=SAMPLES // 2)
    project.sweep()


def peer(python, name, samples, concurrency):
    def run(project, server):
        script = Path(__file__).with_name("peers.py")
        environment = project.environment | {"CURATOR_CACHE_DIR": str(project.folder)}
        if name in PEERS:  # they would download a vocabulary that litellm ships
            shipped = peer_python("litellm").parents[1].glob("lib/*/*/litellm/*/tokenizers")
            environment["TIKTOKEN_CACHE_DIR"] = str(next(shipped))
        command = [python, script, name, server.url, str(samples), str(concurrency)]
        done = subprocess.run(
            command,
            cwd=project.folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr[-3000:]

    return timed(run, samples)


def throughput():
    results = {
        "bare loop": peer(sys.executable, "bare", SAMPLES, CONCURRENCY),
        "mindread": timed(ours, SAMPLES),
        "mindread, streamed": timed(partial(ours, stream=True), SAMPLES),
    }
    for name, (_, samples) in PEERS.items():
        results[name] = max(peer(peer_python(name), name, samples, slots) for slots in (32, 256))
    for name, (rate, startup_s) in results.items():
        ratio = results["mindread"][0] / rate
        print(
            f"{name}: {rate:,.0f} samples/s, start-up {startup_s:.1f} s; mindread is {ratio:.2f}x"
        )


def prompts():
    """The same number of samples over more and more prompts, with a budget to keep."""

    def run(project, server, count):
        (project.folder / "items.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(count)))
        scenario = COLOUR | {"items": "items.csv", "actor": "Round {n}. Pick one of: {options}."}
        model = server.model(max_concurrency=CONCURRENCY, price={"input": 0.1, "output": 0.4})
        fields = {"scenarios": [scenario], "budget_usd": 10_000}
        project.write([model], samples=SAMPLES // 2 // count, **fields)
        project.sweep()
        assert len(project.samples().unique(["role", "prompt", "index"])) == SAMPLES

    rates = {n: timed(partial(run, count=n), SAMPLES, whole=False) for n in (200, 2000, 20_000)}
    for count, (rate, startup_s) in rates.items():
        ratio = rates[200][0] / rate
        print(
            f"{count:,} prompts: {rate:,.0f} samples/s, start-up {startup_s:.1f} s; "
            f"{ratio:.2f}x the cost of a sample among 200"
        )


def in_flight():
    with fast_server(latency=2) as server, scratch_project() as project:
        project.write([server.model(max_concurrency=5000)], samples=20_000)
        project.sweep(prefix=["sh", "-c", 'ulimit -S -n 1024 && exec "$@"', "sh"])
        project.assert_whole(20_000)
        print(
            f"most in flight, from a soft limit of 1,024 files: {server.stats()['most_in_flight']:,}"
        )


def quota(per_second=200, seconds=60):
    for how, fields in (("configured", {"requests_per_minute": 60 * per_second}), ("learned", {})):
        with fast_server(quota=per_second) as server, scratch_project() as project:
            project.write([server.model(**fields)], samples=per_second * seconds // 2)
            project.sweep()
            stats = server.stats()
        used = stats["replies"] / (per_second * (stats["last_at"] - stats["first_at"]))
        print(
            f"quota of {per_second}/s, {how}: {used:.1%} used, {stats['throttled'] / stats['requests']:.2%} 429s"
        )


def memory():
    peaks = []
    for samples in (SAMPLES, 10 * SAMPLES):
        with fast_server() as server, scratch_project() as project:
            project.write([server.model(max_concurrency=CONCURRENCY)], samples=samples // 2)
            peaks.append(peak_memory(process := project.start()))
            project.finish(process)
            project.assert_whole(samples // 2)
    for part, small, large in zip(("driver", "all processes"), *peaks, strict=True):
        print(
            f"peak memory, {part}: {small:,.0f} MB at 200,000 and {large:,.0f} MB at 2 million: {large / small:.2f}x"
        )


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (install, throughput, in_flight, quota, memory, prompts)
    }
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
