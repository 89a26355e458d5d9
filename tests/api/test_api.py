"""`import mindread`, as a program or a notebook uses it."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter

import polars as pl
import psutil
import pytest

import mindread
from storage.reader import Store
from tests.support.server import numbered, planted
from tests.support.stores import plant_store, read_back
from tests.support.sweeps import COLOUR, survivors, wait_until


def study_of(*models, **fields):
    return {"samples": 10, "models": list(models), "scenarios": [COLOUR], **fields}


def run_script(project, code, study):
    (script := project.folder / "script.py").write_text(f"STUDY = {study!r}\n{code}")
    options = {"env": project.environment, "cwd": project.folder, "text": True}
    process = subprocess.Popen(
        [sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )
    project.processes.append(process)
    return process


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
    assert "Drew 0 samples" in capfd.readouterr().out


def test_samples_are_lazy_and_have_their_labels(tmp_path):
    columns = {"text": ["Answer: red", "Hm.", "blue"], "reasoning": ["a", "b", "c"]}
    study = study_of({"backend": "openai", "model": "m"}, samples=4)
    plant_store(study, tmp_path, lambda *_: columns)
    with pytest.raises(mindread.InputError, match="lacks tables"):
        mindread.load(tmp_path)
    results = mindread.analyze(tmp_path)
    samples = results.samples()

    assert not results.complete
    assert isinstance(samples, pl.LazyFrame)
    actor = samples.filter(role="actor").select("text", "reasoning", "label", "reason")
    assert actor.collect().rows() == [
        ("Answer: red", "a", "red", None),
        ("Hm.", "b", None, "no answer"),
        ("blue", "c", "blue", None),
    ]
    assert samples.filter(reasoning="c").select("label").collect().rows() == [("blue",)] * 2
    assert samples.select(pl.len()).collect().item() == len(samples.collect()) == 6
    assert len(samples.head(4).collect()) == 4
    with pytest.raises(mindread.InputError, match="did you mean `summary`"):
        results.table("sumary")


def test_a_reply_drawn_again_never_gets_the_label_of_the_one_before(tmp_path):
    study = study_of({"backend": "openai", "model": "m"}, samples=1)
    plant_store(study, tmp_path, lambda *_: {"text": ["red"], "created_at": 1})
    results = mindread.analyze(tmp_path)
    min(tmp_path.glob("samples/**/actor-*")).unlink()
    plant_store(study, tmp_path, lambda *_: {"text": ["blue"], "created_at": 2})
    assert results.samples().select("text", "label").collect().rows() == [("red", "red")]


def test_bad_input_raises_and_never_exits(tmp_path):
    model = {"backend": "openai", "model": "m"}
    (tmp_path / "file").touch()
    mistakes = {
        r"models\[0\].modle: unknown key": (study_of(model | {"modle": 1}), tmp_path),
        "no API key in OPENAI_API_KEY": (study_of(model), tmp_path),
        "no such study file": ("essai", tmp_path),
        "Give the study a `name`": (study_of(model), None),
        "is a file": (study_of(model | {"base_url": "http://127.0.0.1:1"}), tmp_path / "file"),
    }
    for message, (study, out) in mistakes.items():
        with pytest.raises(mindread.InputError, match=message):
            mindread.sweep(study, out=out)
    with pytest.raises(mindread.InputError, match="not a mindread store"):
        mindread.analyze(tmp_path)


def test_read_answers():
    read = mindread.read_answers(["Answer: 2", "I pick 1.", None], answer="choice", options=[1, 2])
    assert read.rows() == [("2", None, "mark"), ("1", None, "decision"), (None, "empty", None)]
    assert mindread.read_answers([], answer="text").columns == ["label", "reason", "rule"]
    with pytest.raises(mindread.InputError, match="two or more options"):
        mindread.read_answers(["red"], answer="choice")
    with pytest.raises(mindread.InputError, match="a list of strings"):
        mindread.read_answers("red", answer="text")


def test_compare_reads_counts():
    actor, guess = {"red": 90, "green": 10, None: 3}, {"red": 10, "green": 90, "blue": 0}
    row = mindread.compare(actor, guess)
    assert row == mindread.compare(*(Counter(side).elements() for side in (actor, guess)))
    assert (row.kl, row.n_actor) == (pytest.approx(1.74, abs=0.01), 103)
    with pytest.raises(mindread.InputError, match="not a share"):
        mindread.compare({"red": 0.9, "green": 0.1}, guess)
    assert mindread.compare(actor.items(), guess.items()) == row
    table = pl.Series(["red"]).value_counts()
    for counts in (table, table["count"], Counter(guess).most_common()):
        with pytest.raises(mindread.InputError, match="look like counts"):
            mindread.compare(counts, guess)
    assert mindread.compare([(1, 2), (3, 4)], [(1, 2)]).n_actor == 2  # cells of a grid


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
