"""Real processes die, and nothing is lost or doubled."""

import io
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from storage import StoreError
from storage.files import Files
from storage.lock import S3Lease
from storage.reader import Store
from tests.support.cluster import ray_cluster
from tests.support.server import numbered
from tests.support.stores import read_back
from tests.support.sweeps import COLOUR, Project, wait_until


def stored(out):
    return [row[-1] for row in read_back(Store(out))]


def after_more_calls(server, count):
    target = len(server.calls["m"]) + count
    wait_until(lambda: len(server.calls["m"]) >= target)


def test_lost_workers_and_nodes_are_replaced_and_new_nodes_are_used(project, server, nodes):
    project.write([server.model("m", numbered(0.02), requests_per_minute=12_000)], samples=2500)
    process = project.start()
    after_more_calls(server, 100)
    (worker,) = nodes.actors("HostedWorker")  # none on the head, or on the node with a GPU
    worker.kill()
    late = nodes.add(num_cpus=1)
    wait_until(lambda: nodes.actors("HostedWorker", late))
    after_more_calls(server, 600)
    nodes.kill(late)
    output = project.finish(process)

    project.assert_whole(2500)
    assert project.samples()["text"].n_unique() == 5000
    assert output.count("An API worker was lost") >= 2


def test_a_killed_driver_loses_little_leaves_no_orphan_and_resumes(project, server):
    model = server.model("m", numbered(0.02), requests_per_minute=12_000)
    # The sweep goes on while `status` starts, so it must not run out of work on a slow machine.
    project.write([model], samples=100_000)
    for calls in (random.Random(0).randrange(50, 400), 1300):
        before, answered = len(stored(project.out)), len(server.answered)
        process = project.start()
        after_more_calls(server, calls)
        assert "samples done" in project.mindread("status", project.out)
        process.kill()
        killed_at = time.time()
        process.wait()
        older = sum(at < killed_at - 5 for at in server.answered[answered:])
        assert len(stored(project.out)) - before >= older
        wait_until(lambda: time.time() - server.calls["m"][-1].at > 1)
        assert server.calls["m"][-1].at < killed_at + 6
    assert "report.html" in project.mindread("analyze", project.out)
    samples = len(server.calls["m"])  # for each role, which is more than either has drawn
    project.write([model], samples=samples)
    project.sweep()
    project.assert_whole(samples)
    assert project.samples()["text"].n_unique() == 2 * samples


def test_a_stalled_driver_stops_the_calls_and_keeps_the_lock(project, server):
    project.write([server.model("m", numbered(0.5), max_concurrency=4)], samples=100_000)
    process = project.start()
    after_more_calls(server, 8)
    process.send_signal(signal.SIGSTOP)
    stalled_at = time.time()
    assert "in use by another sweep" in project.sweep(status=2)
    wait_until(lambda: time.time() - server.calls["m"][-1].at > 1.5)
    assert server.calls["m"][-1].at < stalled_at + 5.5


def test_sigterm_saves_what_has_arrived_and_exits(alone, server):
    alone.write([server.model("m", numbered(0.05), requests_per_minute=12_000)], samples=100_000)
    process = alone.start()
    after_more_calls(server, 200)
    answered = len(server.answered)
    process.send_signal(signal.SIGTERM)
    output = alone.finish(process, status=1, timeout=15)
    assert len(stored(alone.out)) >= answered
    assert str(alone.out) in output.splitlines()[-1]


def test_a_full_disk_stops_the_calls_and_loses_no_reply(project, server, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if sys.platform != "linux" or subprocess.call(
        ["mount", "-t", "tmpfs", "-o", "size=5m", "none", disk]
    ):
        pytest.skip("mounting a small disk needs root on Linux")
    try:
        project.out = disk / "store"
        model = server.model("m", lambda call: os.urandom(3000).hex(), requests_per_minute=12_000)
        project.write([model], samples=500)
        output = project.sweep(status=1)
        assert "No space left" in output
        assert "Traceback" not in output
        assert len(stored(project.out)) == len(server.calls["m"]) < 1000
        subprocess.check_call(["mount", "-o", "remount,size=64m", disk])
        project.sweep()
        project.assert_whole(500)
        assert len(server.calls["m"]) == 1000
    finally:
        project.close()
        subprocess.check_call(["umount", disk])


def test_s3_refuses_a_second_sweep_and_resumes_after_a_kill(bucket, project, server):
    model = server.model("m", numbered(), requests_per_minute=3000, price={"input": 1, "output": 1})
    project.write([model | {"name": "a/b"}], samples=100_000)
    project.out = f"{bucket}/a study"
    process = project.start("--budget", "none")
    after_more_calls(server, 100)
    assert "in use by another sweep" in project.sweep(status=2)
    process.kill()
    process.wait()
    samples = len(server.calls["m"])
    output = project.sweep("--samples", samples, analyze=True)

    texts = stored(project.out)
    assert len(texts) == len(set(texts)) == 2 * samples
    assert output.splitlines()[-1].endswith("a study/report.html")
    assert Store(project.out).files.list("journal") == {}
    assert f"{2 * samples:,} samples done, 0 missing" in project.mindread("status", project.out)


def test_an_interrupted_write_to_s3_leaves_the_old_object(bucket):
    class Interrupted(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise KeyboardInterrupt
            return super().read(2)

    files = Store(bucket).files
    files.write("store.json", b"whole")
    with pytest.raises(KeyboardInterrupt):
        files.copy_in("store.json", Interrupted(b"never finished"))
    assert (files.read("store.json"), files.list(".scratch")) == (b"whole", {})


def test_a_ray_that_does_not_start_is_an_error_and_no_traceback(alone, server):
    alone.write([server.model("m", numbered())])
    alone.environment["RAY_TMPDIR"] = str(alone.folder / ("long" * 30))  # too long for its sockets
    output = alone.sweep(status=1)
    assert "error: Ray did not start" in output
    assert "Traceback" not in output


def test_a_lease_that_cannot_be_renewed_forbids_writing(bucket):
    lease = S3Lease(Files(bucket), duration_s=4)
    time.sleep(4)
    lease.check()
    lease._released.set()  # as if its process had stalled
    successor = S3Lease(Files(bucket), duration_s=4)
    with pytest.raises(StoreError, match="could not be renewed"):
        lease.check()
    successor.release()


def ray_job(project, nodes, *arguments):
    command = [
        Path(sys.executable).with_name("ray"),
        "job",
        arguments[0],
        "--address",
        nodes.dashboard,
    ]
    environment = {k: v for k, v in project.environment.items() if k != "RAY_ADDRESS"}
    done = subprocess.run(
        [*command, *arguments[1:]],
        env=environment,
        cwd=project.folder,
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def head(tmp_path_factory, monkeypatch):
    """One that takes jobs. It gives a stopped job longer than Ray's 3 s, as the machine is busy."""
    monkeypatch.setenv("RAY_JOB_STOP_WAIT_TIME_S", "15")
    with ray_cluster(tmp_path_factory.mktemp("home"), dashboard=True, num_cpus=1) as nodes:
        yield nodes


@pytest.mark.slow
def test_a_ray_job_keeps_results_and_keys_out_of_ray_and_resumes(tmp_path, server, head):
    project, nodes = Project(tmp_path, head.environment), head
    key = "sk-from-a-file-0123456789"
    folder = nodes.home / ".config/mindread/keys"
    folder.mkdir(parents=True)
    (folder / "JOB_KEY").write_text(f"{key}\n")
    model = server.model("m", numbered(), requests_per_minute=3000, api_key_env="JOB_KEY")
    (project.folder / "things.csv").write_text("thing\na colour\n")
    with_items = COLOUR | {"items": "things.csv", "actor": "Pick {thing}: {options}."}
    project.write([model], samples=200, scenarios=[with_items])
    project.out = nodes.home / "results"
    job = [
        "--working-dir",
        ".",
        "--",
        "python",
        "-m",
        "pipeline.sweep",
        "study.yaml",
        "--out",
        "results",
    ]

    ray_job(
        project, nodes, "submit", "--no-wait", "--submission-id", "first", *job, "--samples", "9999"
    )
    after_more_calls(server, 20)
    ray_job(project, nodes, "stop", "first")
    assert "Interrupted" in ray_job(project, nodes, "logs", "first")
    drawn = len(stored(project.out))
    log = ray_job(project, nodes, "submit", *job, "--samples", str(drawn))

    project.assert_whole(drawn)
    assert len(server.calls["m"]) == 2 * drawn
    assert f"results go to {project.out}" in log
    assert f"Results are in {project.out}" in log
    assert server.calls["m"][0].headers["Authorization"] == f"Bearer {key}"
    assert key not in log + ray_job(project, nodes, "list")
