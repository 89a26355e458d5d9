"""Measure peak memory with replies of 40 KB, at 10,000 and at 100,000 of them.

python -m benchmarks.long_replies [reasoning] [text]

The long part is either the reasoning, or the reply's own text, which analysis must read.
"""

import subprocess
import sys
import time
from typing import NamedTuple

from benchmarks.fast_server import fast_server
from benchmarks.measure import peak_memory, scratch_project
from storage.reader import Store

FEW_REPLIES = 10_000
MANY_REPLIES = 100_000
REPLY_BYTES = 40_000
TOP_UP_SAMPLES = 10  # of each role, which the first sweep leaves for a second


class StageCost(NamedTuple):
    """The peak memory and the time of one command."""

    process_mb: float
    with_children_mb: float
    seconds: float


def measure_process(process):
    """Wait for a process to succeed, and return its cost."""
    began = time.time()
    process_mb, with_children_mb = peak_memory(process)
    assert process.returncode == 0
    return StageCost(process_mb, with_children_mb, time.time() - began)


def measure_stages(replies, long_text):
    """Return the cost of a sweep, of a small top-up, and of the analysis, by the stage's name."""
    samples_per_role = replies // 2
    costs = {}
    with (
        fast_server(long_bytes=REPLY_BYTES, long_text=long_text) as server,
        scratch_project() as project,
    ):
        project.write([server.model(max_concurrency=256)], samples=samples_per_role)
        first_sweep = project.start("--samples", samples_per_role - TOP_UP_SAMPLES)
        costs["sweep"] = measure_process(first_sweep)
        costs["top-up"] = measure_process(project.start())
        command = [sys.executable, "-m", "pipeline.analyze", project.out]
        costs["analysis"] = measure_process(subprocess.Popen(command, stdout=subprocess.DEVNULL))

        valid_counts = project.table("kl")["valid_actor", "valid_mentalizer"].row(0)
        assert valid_counts == (samples_per_role, samples_per_role)
        assert not Store(project.out).files.list("journal")
    return costs


def describe_growth(few_mb, many_mb):
    return f"{few_mb:,.0f} and {many_mb:,.0f} MB ({many_mb / few_mb:.2f}x)"


def main():
    for long_part in sys.argv[1:] or ["reasoning", "text"]:
        costs_of_few = measure_stages(FEW_REPLIES, long_text=long_part == "text")
        costs_of_many = measure_stages(MANY_REPLIES, long_text=long_part == "text")
        for stage, few in costs_of_few.items():
            many = costs_of_many[stage]
            alone = describe_growth(few.process_mb, many.process_mb)
            with_ray = describe_growth(few.with_children_mb, many.with_children_mb)
            print(
                f"long {long_part}, {stage}: {alone}; with Ray's processes {with_ray}; "
                f"the larger took {many.seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
