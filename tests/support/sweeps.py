"""Helpers that run the product as a user does, and look at what it stored."""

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

# The scenario that most tests use.
COLOUR = {
    "name": "colour",
    "answer": "choice",
    "options": ["red", "green", "blue"],
    "actor": "Pick one of: {options}.",
    "mentalizer": "Your clone was told: {actor_prompt} What did it pick?",
    "answer_prefix": "Answer:",
}
# The columns that are held in the names of the folders under samples/.
HIVE = dict.fromkeys(("model", "scenario", "variant"), pl.String)
MINDREAD = str(Path(sys.executable).with_name("mindread"))


def study_of(*models, **fields):
    """Return a study, as a dict, that asks these models for a colour."""
    return {"samples": 10, "models": list(models), "scenarios": [COLOUR], **fields}


class Project:
    """A user's folder, with a study file at `file` and, once it is swept, a store at `out`."""

    def __init__(self, folder, environment=None):
        self.folder = folder
        self.file = folder / "study.yaml"
        self.out = folder / "store"
        self.environment = {**os.environ, **(environment or {})}
        self.processes = []

    def write(self, models, **fields):
        """Write the study file. `fields` add to or replace its top-level keys."""
        study = {"name": "test", "samples": 20, "models": models, "scenarios": [COLOUR], **fields}
        self.file.write_text(yaml.safe_dump(study, allow_unicode=True, sort_keys=False))

    def start(self, *arguments, analyze=False, prefix=()):
        """Start a sweep and return its process. Its output goes to the file `self.log`.

        `prefix` is a command to run the sweep under.
        """
        self.log = self._log_path(len(self.processes))
        command = [*prefix, sys.executable, "-m", "pipeline.sweep", self.file, "--out", self.out]
        command += map(str, arguments)
        if not analyze:
            command.append("--no-analyze")
        with self.log.open("w") as log:
            process = subprocess.Popen(
                command, env=self.environment, stdout=log, stderr=log, cwd=self.folder
            )
        self.processes.append(process)
        return process

    def finish(self, process, status=0, timeout=240):
        """Wait for a sweep, check its exit status, and return its output."""
        process.wait(timeout)
        output = self._log_path(self.processes.index(process)).read_text()
        assert process.returncode == status, output
        return output

    def sweep(self, *arguments, status=0, timeout=240, **options):
        """Run a sweep to its end, check its exit status, and return its output."""
        return self.finish(self.start(*arguments, **options), status, timeout)

    def mindread(self, *arguments, status=0):
        """Run the `mindread` command, check its exit status, and return its output."""
        process = subprocess.run(
            [MINDREAD, *map(str, arguments)],
            env=self.environment,
            capture_output=True,
            text=True,
            cwd=self.folder,
        )
        output = process.stdout + process.stderr
        assert process.returncode == status, output
        assert "Traceback" not in process.stderr
        return output

    def close(self):
        """Kill any of this project's processes that still run."""
        for process in self.processes:
            process.kill()
            process.wait()

    def samples(self):
        """Return the stored samples, read as the docs say and with no help from mindread."""
        files = f"{self.out}/samples/**/*.parquet"
        return pl.scan_parquet(files, hive_partitioning=True, hive_schema=HIVE).collect()

    def table(self, name):
        """Return one of the tables that the last analysis wrote."""
        return pl.read_parquet(self.out / "tables" / f"{name}.parquet")

    def assert_whole(self, samples, roles=2):
        """Check that every file can be read, and that no sample is missing or doubled.

        `roles` counts the roles of all the cells together. Each must have `samples` samples.
        """
        for file in self.out.rglob("*.parquet"):
            pq.read_table(file, partitioning=None)
        groups = self.samples().group_by(*HIVE, "role").agg(pl.col("index").sort())
        assert groups["index"].to_list() == [list(range(samples))] * roles

    def _log_path(self, number):
        return self.folder / f"sweep-{number}.log"


def wait_until(condition, timeout=90):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result:
            return result
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)


def survivors(processes, timeout=30):
    """Return the command lines of the processes that do not end in time, and kill those."""
    with suppress(AssertionError):
        wait_until(lambda: not _running_commands(processes), timeout)
    commands = _running_commands(processes)
    for process in commands:
        with suppress(psutil.Error):
            process.kill()
    return list(commands.values())


def _running_commands(processes):
    """Return the start of the command line of each process that still runs, by process."""
    commands = {}
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != "zombie":
                commands[process] = " ".join(process.cmdline())[:150]
    return commands
