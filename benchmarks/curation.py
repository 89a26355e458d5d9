"""Time and peak memory of import, merge, show, drop and restore, at several sizes.

python -m benchmarks.curation [ROWS ...]
"""

import subprocess
import sys
import time

import numpy as np

from benchmarks.measure import peak_memory, scratch_project
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR, MINDREAD

MODEL = {"backend": "openai", "model": "m", "base_url": "http://127.0.0.1:9/v1"}


def replies(count, seed):
    """All different, and about 200 bytes each."""
    numbers = np.random.default_rng(seed).integers(1 << 60, size=count)
    return [f"{f'{n:x} ' * 12}\nAnswer: {COLOUR['options'][n % 3]}" for n in numbers.tolist()]


def measure(rows):
    with scratch_project() as project:
        folder = project.folder
        study = {"name": "s", "samples": rows // 2, "models": [MODEL], "scenarios": [COLOUR]}
        for seed, name in enumerate("ab"):
            plant_store(study, folder / name, lambda *_, seed=seed: replies(rows // 4, seed))
        with (folder / "rows.csv").open("w") as sheet:
            sheet.write("model,scenario,role,text\n")
            sheet.writelines(f'tool,colour,actor,"{text}"\n' for text in replies(rows, 2))
        commands = {
            "merge": "merge a b --out all --no-analyze",
            "show": "show all --label red",
            "import": "import rows.csv --out all --no-analyze",
            "drop": "drop all --models m --no-analyze",
            "restore": "restore all --no-analyze",
        }
        for name, command in commands.items():
            began = time.monotonic()
            process = subprocess.Popen(
                [MINDREAD, *command.split()], cwd=folder, stdout=subprocess.DEVNULL
            )
            memory, _ = peak_memory(process)
            assert process.returncode == 0
            print(f"{rows:>9,} rows  {name:8} {time.monotonic() - began:5.1f} s  {memory:4.0f} MB")


if __name__ == "__main__":
    for rows in map(int, sys.argv[1:] or [250_000, 1_000_000]):
        measure(rows)
