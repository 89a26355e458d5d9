"""2 million samples on three Ray nodes, with 10% server faults and a kill every 15 seconds.

The three answers are equally likely, and blue takes 25 times as long as the others.

python -m benchmarks.soak
"""

import os
import random
import signal
import time
from collections import Counter

import polars as pl

from benchmarks.fast_server import fast_server
from benchmarks.measure import scratch_project
from pipeline.text import spend_text
from storage.reader import Store
from storage.runs import total_spend
from tests.support.cluster import ray_cluster
from tests.support.sweeps import COLOUR

SAMPLES, KILL_EVERY_S, LONGEST_S = 2_000_000, 15, 3600
USD_PER_SAMPLE = 30 / 1e6
BUDGET = 5 * SAMPLES * USD_PER_SAMPLE
SCENARIOS = [COLOUR | {"name": f"colour{n}"} for n in range(5)]
PER_ROLE = SAMPLES // (2 * len(SCENARIOS))


class Job:
    """The sweep as a Ray job, submitted again whenever its driver is killed."""

    def __init__(self, nodes, project):
        from ray.job_submission import JobSubmissionClient

        self._client, self._project = JobSubmissionClient(nodes.dashboard), project
        self.submit()

    def submit(self):
        command = f"exec python -m pipeline.sweep {self._project.file} --out {self._project.out} --no-analyze"
        self._id = self._client.submit_job(entrypoint=command)

    def has_succeeded(self):
        status = self._client.get_job_status(self._id)
        assert status not in ("FAILED", "STOPPED"), self._client.get_job_logs(self._id)
        return status == "SUCCEEDED"

    def kill_and_resubmit(self):
        driver = self._client.get_job_info(self._id).driver_info
        if driver is not None:
            os.kill(int(driver.pid), signal.SIGKILL)
            self.submit()
        return driver is not None


def soak(nodes, project):
    rng, kills, victims = random.Random(0), Counter(), []
    workers = [nodes.add(num_cpus=1) for _ in range(2)]
    job, began = Job(nodes, project), time.time()
    next_kill_at = began + KILL_EVERY_S
    while not job.has_succeeded():
        assert time.time() - began < LONGEST_S
        time.sleep(1)
        if time.time() < next_kill_at:
            continue
        next_kill_at += KILL_EVERY_S
        victims = victims or rng.sample(["worker", "node", "driver"], 3)
        victim = victims.pop()
        if victim == "driver":
            kills[victim] += job.kill_and_resubmit()
        elif victim == "node":
            nodes.kill(workers.pop(rng.randrange(2)))
            workers.append(nodes.add(num_cpus=1))
            kills[victim] += 1
        elif actors := nodes.actors("HostedWorker"):
            rng.choice(actors).kill()
            kills[victim] += 1
    return kills, time.time() - began


def main():
    with (
        fast_server(faults=0.1, slow_blue=0.48) as server,
        scratch_project() as project,
        ray_cluster(project.folder, dashboard=True, num_cpus=1) as nodes,
    ):
        os.environ.update(nodes.environment)
        model = server.model(max_concurrency=1024, price={"input": 1, "output": 1})
        project.write(
            [model],
            samples=PER_ROLE,
            scenarios=SCENARIOS,
            budget_usd=BUDGET,
            sampling={"max_tokens": 16},
        )
        kills, seconds = soak(nodes, project)
        project.assert_whole(PER_ROLE, roles=2 * len(SCENARIOS))
        assert project.samples()["text"].n_unique() == SAMPLES
        blue = (
            project.samples()
            .group_by("scenario", "role")
            .agg(pl.col("text").str.contains("blue").mean())["text"]
        )
        aside = Store(project.out).replies_set_aside()
        stats, spend = (
            server.stats(),
            total_spend(Store(project.out).runs(), Store(project.out).catalog()),
        )
    twice, billed = stats["replies"] - SAMPLES, stats["replies"] * USD_PER_SAMPLE
    assert spend.confirmed <= billed <= spend.charged <= BUDGET
    print(
        f"{SAMPLES:,} samples in {seconds:.0f} s, none missing and none doubled; kills: {dict(kills)}"
    )
    print(
        f"{stats['requests']:,} calls, {stats['faults']:,} faults, "
        f"{twice:,} replies paid for twice ({twice / SAMPLES:.2%}), {aside:,} of them set aside"
    )
    print(f"the server billed ${billed:.2f}; the ledger has {spend_text(spend)}, of ${BUDGET:.0f}")
    print(
        f"blue: {blue.mean():.2%} where 33.33% is true; by prompt, {blue.min():.2%} to {blue.max():.2%}"
    )


if __name__ == "__main__":
    main()
