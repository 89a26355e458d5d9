"""A sweep from a program or a notebook, which must leave its caller's process alone."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

import mindread
from storage.reader import Store
from tests.support.server import numbered, planted
from tests.support.stores import read_back
from tests.support.sweeps import study_of, survivors, wait_until


def run_script(project, code, study):
    (script := project.folder / "script.py").write_text(f"STUDY = {study!r}\n{code}")
    options = {"env": project.environment, "cwd": project.folder, "text": True}
    process = subprocess.Popen(
        [sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )
    project.processes.append(process)
    return process


@pytest.mark.slow
def test_two_sweeps_in_one_process_leave_it_as_it_was(tmp_path, server, capfd):
    study = study_of(server.model("m", planted(["red"], ["red", "blue"])))
    bystander = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)

    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return dict(os.environ), handlers, list(sys.path), os.getcwd(), sys.excepthook

    before, events = state(), []
    first = mindread.sweep(study, out=tmp_path, analyze=False, on_event=events.append)
    results = mindread.sweep(study, out=tmp_path, samples=20)

    assert state() == before
    assert capfd.readouterr() == ("", "")
    assert bystander.poll() is None
    bystander.communicate(b"\n")
    assert mindread.events.Progress({"m": 20}) in events
    assert (first.complete, results.complete, len(server.calls["m"])) == (True, True, 40)
    assert results.table("kl")["n_actor", "hit_rate"].rows() == [(20, 0.5)]
    assert results.report == tmp_path / "report.html"
    assert results.report.exists()
    assert mindread.load(tmp_path).table("kl").equals(results.table("kl"))

    mindread.sweep(study, out=tmp_path, verbose=True)
    printed = capfd.readouterr().out
    assert "Drew 0 samples" in printed
    assert printed.endswith(f"Results are in {tmp_path} and the report is {results.report}\n")


def test_it_uses_a_ray_that_is_running_and_leaves_it_running(project, server):
    code = """
import os, ray, mindread
ray.init()
del os.environ["RAY_ADDRESS"]
for samples in (5, 10):
    assert mindread.sweep(STUDY, "store", samples=samples, analyze=False).complete
job = ray.get_runtime_context().get_job_id()
ours = [actor for actor in ray._private.state.actors().values() if actor["JobID"] == job]
assert len(ours) >= 2 and ray.get(ray.remote(lambda: 7).remote()) == 7
"""
    process = run_script(project, code, study_of(server.model("m", numbered())))
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    project.assert_whole(10)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_sweep_ends_with_its_caller_and_keeps_its_replies(project, server, number):
    model = server.model("m", numbered(1), requests_per_minute=6000)
    code = "import mindread; mindread.sweep(STUDY, 'store', samples=100_000)"
    process = run_script(project, code, study_of(model))
    wait_until(lambda: len(server.answered) > 50)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    output = process.communicate(timeout=60)[0]

    assert survivors(children) == []
    assert ("KeyboardInterrupt" in output) == (number == signal.SIGINT)
    assert len(read_back(Store(project.out))) == len(server.answered)


def test_in_a_real_jupyter_kernel(alone, server):
    from jupyter_client.manager import start_new_kernel

    study = study_of(server.model("m", planted(["red"], ["red"])))
    manager, kernel = start_new_kernel(cwd=str(alone.folder), env=alone.environment)
    outputs = []
    try:
        for cell in (
            f"import mindread; results = mindread.sweep({json.dumps(study)}, out='store')",
            "import asyncio; await asyncio.sleep(0); results.table('kl')['n_actor'].item()",
        ):
            reply = kernel.execute_interactive(cell, output_hook=outputs.append, timeout=180)
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    shown = [one["content"] for one in outputs if one["msg_type"] in ("stream", "execute_result")]
    assert [content.get("data") for content in shown] == [{"text/plain": "10"}]


def test_a_users_own_pipeline_and_storage_are_never_run(alone, server):
    (alone.folder / "storage").mkdir()
    for name in ("pipeline.py", "storage/__init__.py"):
        (alone.folder / name).write_text(f"open({str(alone.folder / 'ran')!r}, 'w')")
    alone.write([server.model("m", numbered())])
    alone.environment["PYTHONPATH"] = str(alone.folder)  # as under `ray job submit --working-dir`
    alone.mindread("sweep", "study.yaml", "--out", alone.out, "--no-analyze")
    output = run_script(alone, "import mindread", {}).communicate()[0]
    del alone.environment["PYTHONPATH"]
    alone.mindread("sweep", "study.yaml", "--out", alone.out, "--no-analyze", "--samples", 21)

    alone.assert_whole(21)
    assert f"{alone.folder}/pipeline.py hides mindread's own `pipeline`" in output
    assert not (alone.folder / "ran").exists()
