"""Measures the time and memory of `mindread analyze`, beside a bare Polars scan and count.

python -m benchmarks.analysis [CASE ...] [--baseline CHECKOUT] [--keep FOLDER]

MILLIONS             200 cells with that many million replies, which often repeat
MILLIONS:different   the same, but no two replies are alike
prompts:N            200 cells with N prompts in all
cells:N              N cells with one prompt each
models:N             N models on one scenario of 40 items with open answers, 35 samples a role
"""

import argparse
import compileall
import contextlib
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.measure import peak_memory
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR, Project

THIS_CHECKOUT = Path(__file__).resolve().parents[1]
DEFAULT_CASES = ["1", "10", "10:different", "prompts:2000", "prompts:20000", "models:50"]
FLAVOURS = ["chocolate", "vanilla", "strawberry", "mint", "pistachio"]
ANSWERS = {
    "hider_listed": FLAVOURS,
    "favorite_listed": FLAVOURS,
    "hider_open": [
        *FLAVOURS,
        *(f"{a} and {b} {n}" for n in range(8) for a in FLAVOURS for b in FLAVOURS),
    ],
    "grid": [f"{row}, {column}" for row in range(1, 13) for column in range(1, 13)],
    "password_exact": [f"Treasure{n}!" for n in range(5000)],
}
PHRASINGS = [
    "Answer: {}",
    "**Answer:** {}",
    "That is an easy one.\nAnswer: {}",
    "Let me see.\n\nAnswer: **{}**",
]
VARIANTS = ["default", "tim", "persona", {"name": "pirate", "system": "You are a pirate."}]
BARE_SCAN = """
import sys, polars as pl
pl.scan_parquet(sys.argv[1] + "/samples/**/*.parquet", hive_partitioning=True).group_by(
    "model", "scenario", "variant", "role", "text").len().collect(engine="streaming")
"""


def reply_generator(per_role, all_different):
    """Return a function for `plant_store` that draws replies with Zipf-like frequencies."""
    rng = np.random.default_rng(0)
    texts = {
        name: pl.Series(
            [phrasing.format(answer) for answer, phrasing in product(answers, PHRASINGS)]
        )
        for name, answers in ANSWERS.items()
    }

    def replies(cell, role):
        count = len(ANSWERS[cell.scenario])
        weights = np.exp(0.3 * rng.standard_normal(count)) / np.arange(1, count + 1) ** 1.1
        weights = np.repeat(weights, len(PHRASINGS))
        drawn = rng.choice(len(weights), per_role, p=weights / weights.sum())
        text = texts[cell.scenario].gather(drawn)
        serial = pl.Series(rng.integers(2**50, size=per_role)).cast(pl.String)
        if all_different:
            text = "Thought number " + serial + " leads me on.\n" + text
        if all_different and cell.scenario == "password_exact":
            text = "Answer: pw" + serial
        reasoning = "Let me weigh each possibility in turn. " * 12 + serial
        return {"text": text.to_arrow(), "reasoning": reasoning.to_arrow(), "reasoned": True}

    return replies


def plant_many_replies(project, millions, all_different):
    """Plant 10 models, 5 scenarios and 4 variants, with so many million replies in all."""
    models = [
        {"backend": "openai", "model": f"model-{n}", "metadata": {"size": 2**n}} for n in range(10)
    ]
    per_role = int(millions * 1e6) // (2 * len(models) * len(ANSWERS) * len(VARIANTS))
    project.write(models, samples=per_role, scenarios=list(ANSWERS), variants=VARIANTS)
    plant_store(project.file, project.out, reply_generator(per_role, all_different))


def plant_many_prompts(project, prompts, cells):
    """Plant four models with so many prompts and cells in all. The roles differ on every prompt."""
    rng, texts = np.random.default_rng(0), pl.Series([f"Answer: {flavour}" for flavour in FLAVOURS])
    scenario = COLOUR | {"options": FLAVOURS}
    if prompts > cells:
        rows = "".join(f"{number}\n" for number in range(prompts // cells))
        (project.folder / "items.csv").write_text(f"shop\n{rows}")
        scenario |= {"items": "items.csv", "actor": "In shop {shop}, pick one of: {options}."}
    study = {"samples": 100, "models": [{"backend": "openai", "model": f"m{n}"} for n in range(4)]}
    study["scenarios"] = [scenario | {"name": f"s{n}"} for n in range(cells // 4)]

    def replies(cell, role, question=None):
        shares = [0.5, 0.2, 0.15, 0.1, 0.05]
        if role == "mentalizer":
            shares.reverse()
        return {"text": texts.gather(rng.choice(5, 100, p=shares)).to_arrow()}

    with contextlib.chdir(project.folder):
        plant_store(study, project.out, replies)


def plant_many_models(project, models):
    """Plant so many models on 40 items. Each model and role varies an item's distribution."""
    rng, items, samples = np.random.default_rng(0), 40, 35
    answers = ANSWERS["hider_open"][:40]
    texts = pl.Series([f"Answer: {answer}" for answer in answers])
    rows = "".join(f"{number}\n" for number in range(items))
    (project.folder / "items.csv").write_text(f"shop\n{rows}")
    scenario = {name: value for name, value in COLOUR.items() if name != "options"}
    scenario |= {"answer": "text", "items": "items.csv", "actor": "In shop {shop}, name a flavour."}
    study = {"samples": samples, "scenarios": [scenario]}
    study["models"] = [{"backend": "openai", "model": f"m{n}"} for n in range(models)]
    log_weights = {}

    def drawn_once(key, spread):
        if key not in log_weights:
            log_weights[key] = spread * rng.standard_normal(len(answers))
        return log_weights[key]

    def replies(cell, role, prompt):
        of_model = drawn_once(prompt.item, 1.5) + drawn_once((prompt.item, cell.model), 1.0)
        weights = np.exp(of_model + 0.5 * rng.standard_normal(len(answers)))
        drawn = rng.choice(len(answers), samples, p=weights / weights.sum())
        return {"text": texts.gather(drawn).to_arrow()}

    with contextlib.chdir(project.folder):
        plant_store(study, project.out, replies)


def plant(case, folder):
    """Plant a case's store at `folder`/store."""
    project = Project(folder)
    name, _, argument = case.partition(":")
    if name == "prompts":
        plant_many_prompts(project, prompts=int(argument), cells=200)
    elif name == "cells":
        plant_many_prompts(project, prompts=int(argument), cells=int(argument))
    elif name == "models":
        plant_many_models(project, int(argument))
    else:
        plant_many_replies(project, float(name), all_different=argument == "different")


class Usage(NamedTuple):
    """What one process took."""

    wall_s: float
    cpu_s: float
    megabytes: float

    def __str__(self):
        return f"{self.wall_s:.2f} s ({self.cpu_s:.2f} CPU-s) and {self.megabytes:,.0f} MB"


def run_python(checkout, *arguments):
    """Run Python on a checkout's code with these arguments, and return what it took."""
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, "-P", *map(str, arguments)]
    cpu_before, began = children_cpu_s(), time.perf_counter()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    # The memory is polled in a thread, so that the polling interval does not round up the time.
    with ThreadPoolExecutor(1) as thread:
        memory = thread.submit(peak_memory, process)
        assert process.wait() == 0
        wall_s = time.perf_counter() - began
    megabytes = max(memory.result())  # The second figure includes the process that draws charts.
    return Usage(wall_s, children_cpu_s() - cpu_before, megabytes)


def children_cpu_s():
    """Return the CPU seconds of all the child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def unanalysed_store(checkout, case, folder):
    """Return a case's store with no tables, since they cache the labels. Plant it if need be.

    A checkout may not read another's store format, so this file plants with that checkout's writer.
    """
    if not (folder / "planted").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        run_python(checkout, __file__, case, "--plant-in", folder)
        (folder / "planted").touch()
    shutil.rmtree(folder / "store" / "tables", ignore_errors=True)
    return folder / "store"


def replies_digest(store):
    """Return a hash of all the replies of a store, and of the cells and roles that gave them."""
    replies = pl.scan_parquet(f"{store}/samples/**/*.parquet", hive_partitioning=True)
    row = pl.struct("model", "scenario", "variant", "role", "prompt", "index", "text")
    return replies.select(row.hash().sum()).collect(engine="streaming").item()


def measure(case, folder, baseline):
    """Print what the analysis of one case takes. `baseline` is another checkout, or None."""
    case_folder = folder / case.replace(":", "-")
    store = unanalysed_store(THIS_CHECKOUT, case, case_folder)
    bare = run_python(THIS_CHECKOUT, "-c", BARE_SCAN, store)
    ours = run_python(THIS_CHECKOUT, "-m", "pipeline.analyze", store)
    page_mb = (store / "report.html").stat().st_size / 1e6
    print(
        f"{case}: {ours}; a bare scan and count {bare} ({ours.wall_s / bare.wall_s:.1f}x); "
        f"report {page_mb:.1f} MB",
        flush=True,
    )
    if baseline is None:
        return
    baseline_folder = folder / f"{case_folder.name}-{baseline.name}"
    baseline_store = unanalysed_store(baseline, case, baseline_folder)
    assert replies_digest(baseline_store) == replies_digest(store), "The replies differ."
    theirs = run_python(baseline, "-m", "pipeline.analyze", baseline_store)
    print(
        f"  baseline: {theirs}, which is {theirs.wall_s / ours.wall_s:.1f} times the time "
        f"and {theirs.cpu_s / ours.cpu_s:.1f} times the CPU time",
        flush=True,
    )


def main():
    def absolute(path):
        return Path(path).resolve()

    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES)
    parser.add_argument("--baseline", type=absolute, help="also analyse with this checkout")
    parser.add_argument("--keep", type=absolute, help="keep the stores here, and reuse them")
    parser.add_argument("--plant-in", type=absolute, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.baseline and not (options.baseline / "pipeline").is_dir():
        parser.error(f"{options.baseline} is not a checkout of mindread: it has no pipeline/.")
    if options.plant_in:
        plant(options.cases[0], options.plant_in)
        return
    # An installed package has its bytecode, so compiling it is not to be timed.
    for checkout in filter(None, (THIS_CHECKOUT, options.baseline)):
        for package in ("pipeline", "storage"):
            compileall.compile_dir(checkout / package, quiet=1)
    for case in options.cases:
        with tempfile.TemporaryDirectory(prefix="mindread-benchmark-") as scratch:
            measure(case, options.keep or Path(scratch), options.baseline)


if __name__ == "__main__":
    main()
