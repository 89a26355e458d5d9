"""Measures the time and peak memory of import, merge, show, drop and restore, at several sizes.

python -m benchmarks.curation [ROWS ...]
"""

import subprocess
import sys
import time

import numpy as np

from benchmarks.measure import peak_memory, scratch_project
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR, MINDREAD

DEFAULT_SIZES = [250_000, 1_000_000]
MODEL = {"backend": "openai", "model": "m", "base_url": "http://127.0.0.1:9/v1"}
# They run in this order, each on the store that the one before it left.
COMMANDS = [
    "merge a b --out all --no-analyze",
    "show all --label red",
    "import rows.csv --out all --no-analyze",
    "drop all --models m --no-analyze",
    "restore all --no-analyze",
]


def make_replies(count, seed):
    """Return replies that are all different, and about 200 bytes each."""
    replies = []
    for number in np.random.default_rng(seed).integers(1 << 60, size=count).tolist():
        filler = f"{number:x} " * 12
        replies.append(f"{filler}\nAnswer: {COLOUR['options'][number % 3]}")
    return replies


def write_inputs(folder, rows):
    """Write the stores `a` and `b`, with `rows` replies between them, and a CSV of as many."""
    study = {"name": "s", "samples": rows // 2, "models": [MODEL], "scenarios": [COLOUR]}
    per_role = rows // 4  # There are two stores, each with two roles.
    plant_store(study, folder / "a", lambda *_: make_replies(per_role, seed=0))
    plant_store(study, folder / "b", lambda *_: make_replies(per_role, seed=1))
    with (folder / "rows.csv").open("w") as sheet:
        sheet.write("model,scenario,role,text\n")
        sheet.writelines(f'tool,colour,actor,"{text}"\n' for text in make_replies(rows, seed=2))


def measure(rows):
    """Run each command on inputs of this size, and print its time and peak memory."""
    with scratch_project() as project:
        write_inputs(project.folder, rows)
        for command in COMMANDS:
            arguments = command.split()
            started = time.monotonic()
            process = subprocess.Popen(
                [MINDREAD, *arguments], cwd=project.folder, stdout=subprocess.DEVNULL
            )
            megabytes, _ = peak_memory(process)
            assert process.returncode == 0
            seconds = time.monotonic() - started
            print(f"{rows:>9,} rows  {arguments[0]:8} {seconds:5.1f} s  {megabytes:4.0f} MB")


if __name__ == "__main__":
    for size in sys.argv[1:] or DEFAULT_SIZES:
        measure(int(size))
