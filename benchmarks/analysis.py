"""Measures the time and memory of `mindread analyze`, beside a bare Polars scan and count.

python -m benchmarks.analysis [CASE ...]

MILLIONS             200 cells with that many million replies, which often repeat
MILLIONS:different   the same, but no two replies are alike
prompts:N            200 cells with N prompts in all
cells:N              N cells with one prompt each
"""

import contextlib
import subprocess
import sys
import time
from itertools import product

import numpy as np
import polars as pl

from benchmarks.measure import peak_memory, scratch_project
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR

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


def time_and_memory(command):
    """Run Python with these arguments, and return its seconds and its peak megabytes."""
    began = time.time()
    process = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL)
    megabytes, _ = peak_memory(process)
    assert process.returncode == 0
    return time.time() - began, megabytes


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


def main():
    for case in sys.argv[1:] or ["1", "10", "10:different", "prompts:2000", "prompts:20000"]:
        with scratch_project() as project:
            name, _, argument = case.partition(":")
            if name == "prompts":
                plant_many_prompts(project, prompts=int(argument), cells=200)
            elif name == "cells":
                plant_many_prompts(project, prompts=int(argument), cells=int(argument))
            else:
                plant_many_replies(project, float(name), all_different=argument == "different")
            bare_s, bare_mb = time_and_memory(["-c", BARE_SCAN, project.out])
            ours_s, ours_mb = time_and_memory(["-m", "pipeline.analyze", project.out])
            page_mb = (project.out / "report.html").stat().st_size / 1e6
        print(
            f"{case}: {ours_s:.1f} s and {ours_mb:,.0f} MB; a bare scan and count {bare_s:.1f} s "
            f"and {bare_mb:,.0f} MB ({ours_s / bare_s:.1f}x); report {page_mb:.1f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
