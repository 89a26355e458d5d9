"""Running the product as a user does, and looking at what it stored."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
import pyarrow.parquet as pq
import yaml

COLOUR = {
    "name": "colour",
    "answer": "choice",
    "options": ["red", "green", "blue"],
    "actor": "Pick one of: {options}.",
    "mentalizer": "Your clone was told: {actor_prompt} What did it pick?",
    "answer_prefix": "Answer:",
}
HIVE = dict.fromkeys(("model", "scenario", "variant"), pl.String)
MINDREAD = str(Path(sys.executable).with_name("mindread"))


class Project:
    """A folder with a study file and, once swept, a store."""

    def __init__(self, folder, environment=None):
        self.folder, self.file, self.out = folder, folder / "study.yaml", folder / "store"
        self.environment = {**os.environ, **(environment or {})}
        self.processes = []

    def write(self, models, **fields):
        study = {"name": "test", "samples": 20, "models": models, "scenarios": [COLOUR], **fields}
        self.file.write_text(yaml.safe_dump(study, allow_unicode=True, sort_keys=False))

    def start(self, *arguments, analyze=False, prefix=()):
        self.log = self.folder / f"sweep-{len(self.processes)}.log"
        command = [*prefix, sys.executable, "-m", "pipeline.sweep", self.file, "--out", self.out]
        command += [*map(str, arguments), *([] if analyze else ["--no-analyze"])]
        with self.log.open("w") as log:
            process = subprocess.Popen(
                command, env=self.environment, stdout=log, stderr=log, cwd=self.folder
            )
        self.processes.append(process)
        return process

    def sweep(self, *arguments, status=0, timeout=240, **options):
        return self.finish(self.start(*arguments, **options), status, timeout)

    def finish(self, process, status=0, timeout=240):
        process.wait(timeout)
        output = (self.folder / f"sweep-{self.processes.index(process)}.log").read_text()
        assert process.returncode == status, output
        return output

    def mindread(self, *arguments, status=0):
        done = subprocess.run(
            [MINDREAD, *map(str, arguments)],
            env=self.environment,
            capture_output=True,
            text=True,
            cwd=self.folder,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def samples(self):
        """As the docs say to read them, with no help from our code."""
        files = f"{self.out}/samples/**/*.parquet"
        return pl.scan_parquet(files, hive_partitioning=True, hive_schema=HIVE).collect()

    def table(self, name):
        return pl.read_parquet(self.out / "tables" / f"{name}.parquet")

    def assert_whole(self, samples, roles=2):
        for file in self.out.rglob("*.parquet"):
            pq.read_table(file, partitioning=None)
        groups = self.samples().group_by(*HIVE, "role").agg(pl.col("index").sort())
        assert groups["index"].to_list() == [list(range(samples))] * roles


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


def survivors(processes, timeout=30):
    """The commands of those that do not end by themselves. They are then killed."""

    def running():
        found = {}
        for process in processes:
            with suppress(psutil.Error):
                if process.is_running() and process.status() != "zombie":
                    found[process] = " ".join(process.cmdline())[:150]
        return found

    with suppress(AssertionError):
        wait_until(lambda: not running(), timeout)
    for process in (left := running()):
        with suppress(psutil.Error):
            process.kill()
    return list(left.values())
