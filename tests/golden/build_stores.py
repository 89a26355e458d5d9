"""Rebuild the golden stores: `python -m tests.golden.build_stores [STORE ...]`.

The hosted models are a server on loopback. Replies arrive in a different order each time, so the
outputs of a rebuilt store must be recorded again with `python -m tests.golden.record`.
"""

import csv
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

import mindread
from tests.golden import planted
from tests.golden.outputs import HERE, STORES, write_archive
from tests.support.server import Server

CORRECTIONS = """scenario,text,label
colour,"Well, I would have to",blue
colour,<answer>red</answer>,
colour,\\boxed{green},red
colour,A reply that nobody gave,green
"""


def read_study(name, server):
    """Return a study file as a dict, and have the server answer for its hosted models."""
    text = (HERE / "studies" / f"{name}.yaml").read_text()
    study = yaml.safe_load(text.replace("SERVER", server.url))
    for model in study["models"]:
        server.model(model["name"], planted.HostedModels())
    return study


def sweep(study, store, **options):
    results = mindread.sweep(study, store, analyze=False, **options)
    print(f"{store.name}: complete={results.complete}", *results.problems, sep="\n  ")


def build_in_one_sweep(store, server):
    sweep(read_study(store.name, server), store)


def build_kinds(store, server):
    """Give one variant more samples than the others, so that effects have to thin it."""
    study = read_study("kinds", server)
    sweep(study, store, variants="default,no_thinking,rotated,immediate")
    sweep(study, store, variants="hot", scenarios="colour,river", samples=150)


def build_faults(store, server):
    """Sweep until the budget runs out, retire a variant and an item, and correct some labels."""
    study = read_study("faults", server)
    sweep(study, store)
    study["variants"].remove("tim")
    study["scenarios"][1]["items"].remove({"thing": "citty"})
    sweep(study, store)
    (store / "corrections.csv").write_text(CORRECTIONS)


def build_local(store, server):
    from tests.golden.local_stand_in import LocalModels

    study = read_study("local", server)
    with pytest.MonkeyPatch.context() as monkeypatch:
        models = LocalModels(monkeypatch)
        models.sweep(study, store)
        study["variants"] += ["rotated", {"name": "about_weak", "target": "weak"}]
        models.sweep(study, store, variants="rotated,about_weak", scenarios="colour")


def build_scores_only(store, server):
    from tests.golden.local_stand_in import LocalModels

    with pytest.MonkeyPatch.context() as monkeypatch:
        LocalModels(monkeypatch).sweep(read_study("scores_only", server), store)


def build_one_role(store, server):
    from tests.golden.local_stand_in import LocalModels

    def judge(prompt):
        reply = prompt.split("<reply>")[1].split("</reply>")[0]
        if "<question>" in prompt:  # the reader
            return (
                "Answer: red" if "think it over" in reply or "red" in reply else "NO SINGLE ANSWER"
            )
        return "Answer: yes" if "Answer:" in reply else "Answer: no"

    with pytest.MonkeyPatch.context() as monkeypatch:
        models = LocalModels(monkeypatch)
        models.judge = judge
        models.sweep(read_study("one_role", server), store)


def build_edges(store, server):
    """Give some cells many samples and some too few, and leave one target's Actor undrawn."""
    study = read_study("edges", server)
    sweep(study, store, variants="default,no_thinking,rotated,immediate", models="stubborn")
    sweep(study, store, variants="default", models="busy", scenarios="colour", samples=200)
    sweep(study, store, variants="memory,t05", models="stubborn", samples=1)
    sweep(study, store, variants="about_busy", models="stubborn", scenarios="colour,wide")


def build_imported(store, server):
    """Import people's ready labels and two models' replies beside one sampled model."""
    study = read_study("kinds", server)
    sweep(study, store, models="middle", scenarios="colour,river", variants="default")
    rng = random.Random(0)
    labels, replies = [], []
    for role, opening in (("actor", ""), ("mentalizer", "Guess your clone. ")):
        colour_prompt = f"{opening}Pick one of: red, green, blue."
        for _ in range(80 if role == "actor" else 45):
            label = planted.draw_answer("people", colour_prompt, rng)
            labels.append({"model": "people", "scenario": "colour", "role": role, "label": label})
        for model in ("weak", "strong"):
            for item in ("city", "bird", "fish", "tree", "tool"):
                messages = [{"content": f"{opening}Name a {item}."}]
                for status in rng.choices(["ok", "failed", "truncated"], [40, 1, 1], k=30):
                    row = {"model": model, "scenario": "things", "role": role, "item": item}
                    text = planted.reply_text(model, messages, rng)
                    replies.append(row | {"text": text, "status": status})
    one_role = [{"model": "lone", "scenario": "colour", "role": "actor", "label": "red"}] * 3
    for name, rows in (("poll.csv", labels), ("logs.csv", replies), ("lone.csv", one_role)):
        with open(name, "w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        mindread.import_file(name, store, analyze=False)


def copy_format_1(store, server):
    shutil.copytree(HERE.parent / "fixtures" / "format_1", store)


def copy_format_2(store, server):
    shutil.copytree(HERE.parent / "fixtures" / "format_2" / "store", store)


BUILDERS = {
    "kinds": build_kinds,
    "games": build_in_one_sweep,
    "prompts": build_in_one_sweep,
    "experiments": build_in_one_sweep,
    "programs": build_in_one_sweep,
    "precision": build_in_one_sweep,
    "faults": build_faults,
    "local": build_local,
    "scores_only": build_scores_only,
    "one_role": build_one_role,
    "edges": build_edges,
    "imported": build_imported,
    "format_1": copy_format_1,
    "format_2": copy_format_2,
}


def pack(store):
    """Write the store's files to its archive, without its locks."""
    files = {
        path.relative_to(store).as_posix(): path.read_bytes()
        for path in store.rglob("*")
        if path.is_file() and path.relative_to(store).parts[0] != "locks"
    }
    write_archive(STORES / f"{store.name}.tar.xz", files)


def main(names):
    os.environ.pop("RAY_ADDRESS", None)
    server = Server()
    try:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            for name in names or BUILDERS:
                store = Path(folder) / name
                BUILDERS[name](store, server)
                pack(store)
    finally:
        server.close()


if __name__ == "__main__":
    main(sys.argv[1:])
