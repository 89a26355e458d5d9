"""The batch soak: kills at every step, expiry and failed lines, through each stand-in.

python -m benchmarks.batches [SAMPLES]
"""

import random
import sys
import threading
import time
from collections import Counter

import polars as pl

from benchmarks.measure import peak_memory, scratch_project
from storage.reader import Store
from storage.runs import total_spend
from tests.support.batch_server import BatchServer
from tests.support.server import INPUT_TOKENS, OUTPUT_TOKENS, numbered

STEPS = ["upload", "create", "created", "list", "poll", "download", "collecting", "folding"]
KILLS_AT_EACH = 2
PRICE = {"input": 1, "output": 4}
COST = (INPUT_TOKENS + 4 * OUTPUT_TOKENS) / 1e6


def plant_faults(server, project):
    """Gives the kills that are made, by step."""
    rng, usual, kills = random.Random(0), server.outcome, Counter()

    def outcome(batch, turn, body):
        # Of the first few batches, every other one runs out of time, and the long replies with it.
        if list(server.batches).index(batch.id) in (1, 3) and turn > batch.lines // 2 and turn % 3:
            return None
        return rng.choice([429, 500]) if rng.random() < 0.02 else usual(batch, turn, body)

    def kill(step):
        if kills[step] < KILLS_AT_EACH and project.processes[-1].poll() is None:
            kills[step] += 1
            project.processes[-1].kill()
            project.processes[-1].wait()

    def watch():
        seen = set()
        while any(kills[step] < KILLS_AT_EACH for step in STEPS[-2:]) and project.folder.exists():
            entries = set(project.out.glob("journal/batch-*"))
            if entries - seen and kills["collecting"] < KILLS_AT_EACH:
                kill("collecting")
            elif len(seen - entries) > len(entries - seen) and len(entries) > 12:
                kill("folding")
            seen = set(project.out.glob("journal/batch-*"))
            time.sleep(0.005)

    server.outcome, server.on = outcome, lambda step, batch: kill(step)
    threading.Thread(target=watch, daemon=True).start()
    return kills


def soak(backend, samples, with_faults):
    server = BatchServer()
    with scratch_project() as project:
        model = server.model("m", numbered(), backend, price=PRICE, batch=True, batch_poll_s=0.2)
        project.write([model], samples=samples // 2, sampling={"max_tokens": 100}, budget_usd=100)
        kills, peak, began = plant_faults(server, project) if with_faults else {}, 0, time.time()
        while not project.processes or project.processes[-1].returncode < 0:
            peak = max(peak, peak_memory(project.start())[0])
        project.finish(project.processes[-1])
        project.assert_whole(samples // 2)
        store, texts = Store(project.out), project.samples()["text"]
        aside = [pl.read_parquet(file)["text"] for file in project.out.glob("aside/batch-*")]
        from_batches = pl.concat([texts.filter(texts.str.contains("line")), *aside])
        spend = total_spend(store.runs(), store.catalog())
    server.close()
    # Every reply that the provider billed is in the store once, so none was bought in vain.
    assert texts.is_unique().all() and from_batches.is_unique().all()
    assert len(from_batches) == server.bought["m"]
    billed = COST * (len(server.calls["m"]) + server.bought["m"] / 2)
    states = Counter(batch.state for batch in server.batches.values())
    print(
        f"{backend}, {samples:,} samples in {time.time() - began:.0f} s and {peak:,.0f} MB: none missing, doubled or "
        f"lost; {sum(map(len, aside)):,} cut; batches {dict(states)}; kills {dict(kills)}; billed ${billed:.4f}, "
        f"ledger ${spend.confirmed:.4f} confirmed and ${spend.unconfirmed + spend.in_batches:.4f} not",
        flush=True,
    )


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200_000
    soak("openai", count // 5, with_faults=False)
    for name in ("openai", "anthropic", "gemini"):
        soak(name, count, with_faults=True)
