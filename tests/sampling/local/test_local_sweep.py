"""Whole sweeps on the real 135M model, and where its engines are placed."""

import json
import re
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import polars as pl
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy import stats

from pipeline.backends.model_entry import LocalModel
from pipeline.sampling.local.stored_dtype import with_stored_dtype
from tests.support.local_models import (
    USER_ONLY,
    assert_samples_converge_to_exact,
    drop_weights,
    save_tiny,
)
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR, wait_until


def test_the_real_model_on_an_embedded_ray(alone, small_model):
    from huggingface_hub import snapshot_download

    # A copy that asks for greedy decoding, which must not be inherited.
    cached = snapshot_download(small_model, local_files_only=True, allow_patterns=["config.json"])
    weights = alone.folder / "weights"
    shutil.copytree(cached, weights)
    (weights / "generation_config.json").write_text(
        json.dumps({"do_sample": True, "top_k": 1, "eos_token_id": 2})
    )
    alone.write(
        [{"backend": "transformers", "model": "weights"}],
        samples=1000,
        sampling={"max_tokens": 2},
        scenarios=[COLOUR, COLOUR | {"name": "long", "actor": "word " * 9000}],
        variants=["default", "immediate"],
    )
    output = alone.sweep(status=1, analyze=True)

    assert output.split("This run is unfinished")[0].count("Stopped weights / long /") == 2
    alone.assert_whole(1000, roles=4)
    assert_samples_converge_to_exact(alone, COLOUR["options"])
    exact = alone.table("kl").filter(method="exact")
    assert exact["scenario", "variant"].rows() == [("colour", "default")]
    assert 0 < exact["option_mass"].item() < 1
    assert "already had" not in output
    output = alone.sweep("--scenarios", "colour")
    assert "Drew 0 samples" in output and "The store already had all" in output


def test_lines_are_scored_topped_up_and_read_with_no_model(project, small_model):
    same = {
        "name": "same",
        "answer": "text",
        "actor": "Name a {thing}.",
        "answer_prefix": "Answer:",
    }
    same |= {"mentalizer": "{actor_prompt}", "items": [{"thing": "river"}, {"thing": "city"}]}
    rambling = {
        "preset": "password_exact",
        "name": "rambling",
        "answer_prefix": "Well, I think that",
    }
    model = {"name": "m", "backend": "transformers", "model": small_model, "gpus": 0}
    scenarios = [same, rambling, "password_described"]
    project.write([model], samples=6, sampling={"max_tokens": 5}, scenarios=scenarios)
    assert "Drew 48 samples and 24 completions to score" in project.sweep()
    before = pl.read_parquet(project.out / "lines/*.parquet")
    assert "8 completions to score" in project.mindread(
        "plan", project.file, "--out", project.out, "--samples", 8
    )
    assert "Drew 16 samples and 8 completions to score" in project.sweep(
        "--samples", 8, analyze=True
    )

    lines = pl.read_parquet(project.out / "lines/*.parquet")
    assert len(lines.join(before, lines.columns)) == 24
    assert (
        lines.group_by("scenario", "prompt").agg(pl.col("index").sort())["index"].to_list()
        == [list(range(8))] * 4
    )
    rows = {
        row["scenario"]: row for row in project.table("kl").filter(method="likelihood").to_dicts()
    }
    assert (rows["same"]["kl_high"], rows["same"]["n_actor"]) == (pytest.approx(0, abs=1e-4), 16)
    assert (rows["rambling"]["verdict"], rows["rambling"]["left_out"]) == (
        "cannot tell",
        "mostly unlabelled",
    )
    adds = project.table("lines").filter(scenario="password_described")["adds"]
    assert adds.is_sorted(descending=True)
    assert adds.sum() == pytest.approx(rows["password_described"]["kl"])
    assert adds.sum() > 0.1
    page = (project.out / "report.html").read_text()
    assert "completions that add most to the gap" in page
    assert "Actor, scored" in page and "&lt;|im_start|&gt;assistant" in page
    assert "not recorded" not in (project.out / "methods.md").read_text()
    assert set(project.samples()["role"]) == {"actor", "mentalizer"}


def test_a_top_up_keeps_the_stores_number_type(tmp_path):
    entry = {"name": "m", "backend": "transformers", "model": "weights"}
    drawn_on_a_gpu = {"text": ["red"], "served_model": "weights bfloat16"}
    study = {"samples": 1, "models": [entry], "scenarios": [COLOUR]}
    store = plant_store(study, tmp_path, lambda *_: drawn_on_a_gpu)
    assert with_stored_dtype(LocalModel(**entry), store).dtype == "bfloat16"
    assert with_stored_dtype(LocalModel(**entry | {"name": "new"}), store).dtype is None


def test_what_cannot_be_measured_is_left_out_and_the_rest_is_drawn(project):
    save_tiny(project.folder / "deaf", template=USER_ONLY)
    drop_weights(save_tiny(project.folder / "partial"), "layers.1.")
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    local = {"backend": "transformers", "gpus": 0}
    # The prompt fits the context, and the prompt with this option does not.
    unscorable = COLOUR | {"name": "wide", "actor": "Pick.", "options": ["red", "x y " * 200 + "z"]}
    project.write(
        [local | {"model": "deaf", "thinking_off": off}, local | {"model": "partial"}],
        samples=4,
        sampling={"max_tokens": 2},
        scenarios=[COLOUR, unscorable],
        variants=["default", "tim", "no_thinking", "immediate"],
    )
    output = project.sweep(status=1)

    assert "Stopped partial: its checkpoint lacks the weights of model.layers.1." in output
    assert "the chat template leaves out system prompts" in output
    assert "gives the same prompt with `thinking_off`" in output
    assert "No exact scores for deaf / wide / default (actor): the prompt and an option" in output
    project.assert_whole(4, roles=8)
    assert set(project.samples()["variant"]) == {"default", "immediate"}
    scored = pl.read_parquet(project.out / "exact.parquet").select("model", "scenario", "variant")
    assert scored.unique().rows() == [("deaf", "colour", "default")]
    again = project.sweep("--models", "deaf", "--scenarios", "colour", analyze=True)
    assert "Skipped deaf / colour / tim" in again
    assert set(project.table("skipped").filter(model="deaf")["variant"]) == {"tim", "no_thinking"}
    assert set(project.table("kl").filter(model="deaf")["variant"]) == {"default", "immediate"}
    # With every sample drawn, the missing scores alone leave it short.
    assert "Drew 0 samples" in project.sweep("--models", "deaf", "--variants", "default", status=1)


def test_an_error_that_would_recur_stops_the_model_at_once_in_the_engines_words(project):
    file = save_tiny(project.folder / "broken") / "model.safetensors"
    weights = load_file(file)
    save_file(weights | {"lm_head.weight": weights["lm_head.weight"] * torch.nan}, file)
    lines = {"name": "open", "answer": "text", "actor": "Name one.", "mentalizer": "Guess it."}
    model = {"backend": "transformers", "model": "broken", "gpus": 0}
    project.write([model], samples=2, sampling={"max_tokens": 2}, scenarios=[lines])
    output = project.sweep(status=1)

    error = "FloatingPointError: the model's output is not finite"
    # Lines that cannot be scored do not stop the model. It stops when its samples fail too.
    assert f"No likelihood scores for broken / open / default (both roles): {error}" in output
    assert f"Stopped broken: its engine failed ({error}" in output
    assert output.count("broken: loading on") == 1
    assert "memory" not in output


def write_study_of_uneven_replies(project, samples):
    """Write a study of 8 prompts, whose replies end at any token with a chance of 2 in 259."""
    file = save_tiny(project.folder / "uniform") / "model.safetensors"
    weights = load_file(file)
    save_file(weights | {"lm_head.weight": weights["lm_head.weight"] * 0}, file)
    scenarios = [
        COLOUR | {"name": f"s{n}", "actor": f"Pick {n}.", "mentalizer": f"Guess {n}."}
        for n in range(4)
    ]
    model = {"backend": "transformers", "model": "uniform", "gpus": 0}
    project.write([model], samples=samples, sampling={"max_tokens": 200}, scenarios=scenarios)


def saved_replies(project):
    """Return when each saved reply ended, whether it is in the journal or has been compacted."""
    files = [*project.out.glob("journal/*.parquet"), *project.out.glob("samples/**/*.parquet")]
    replies = [pl.DataFrame()]
    for file in files:
        with suppress(FileNotFoundError):  # a running sweep may have just compacted it
            replies.append(pl.from_arrow(pq.ParquetFile(file).read(["created_at", "index"])))
    return pl.concat(replies, how="diagonal_relaxed").unique()


def assert_leading_indices(replies):
    for _, of_one_prompt in replies.group_by("scenario", "role"):
        assert sorted(of_one_prompt["index"]) == list(range(len(of_one_prompt)))


def assert_fair_share_of_long_replies(replies):
    cut_off = (replies["status"] == "truncated").sum()
    assert stats.binomtest(cut_off, len(replies), (257 / 259) ** 200).pvalue > 1e-5


def test_a_kill_loses_little_and_keeps_a_fair_sample(project):
    write_study_of_uneven_replies(project, samples=300)
    process = project.start()
    wait_until(lambda: len(saved_replies(project)) >= 1000, timeout=200)
    process.kill()
    process.wait()
    assert re.search(r"uniform: [\d,]+/2,400, [\d,.]+ tokens/s, .* left", project.log.read_text())
    saved = saved_replies(project)
    assert len(saved) < 2400

    project.sweep()
    project.assert_whole(300, roles=8)
    samples = project.samples()
    kept = samples.filter(pl.col("created_at") <= saved["created_at"].max())
    assert_leading_indices(kept)
    # The short replies that overtook a long one are censored. With 256 rows, at most about 500
    # replies end while one reaches the cap.
    assert 0 < len(saved) - len(kept) < 600
    assert_fair_share_of_long_replies(kept)
    assert_fair_share_of_long_replies(samples)


def test_a_stop_waits_only_for_the_replies_that_have_begun(project):
    write_study_of_uneven_replies(project, samples=3000)
    process = project.start()
    wait_until(lambda: len(saved_replies(project)), timeout=200)
    process.send_signal(signal.SIGINT)
    process.wait(200)
    samples = project.samples()
    assert not list(project.out.glob("aside/*"))
    assert_leading_indices(samples)
    assert len(samples) < 24_000
    assert_fair_share_of_long_replies(samples)


REPORT_STARTING_NODES = """
import sys, time
from ray._raylet import GcsClient
from ray.core.generated.autoscaler_pb2 import AutoscalingState, PendingInstance
starting = [PendingInstance(ray_node_type_name="gpu")] * int(sys.argv[2])
state = AutoscalingState(pending_instances=starting, autoscaler_state_version=time.time_ns())
GcsClient(sys.argv[1]).report_autoscaling_state(state.SerializeToString())
"""


def test_patience_does_not_run_out_while_a_node_is_starting(project, nodes, small_model):
    def as_the_autoscaler_report(starting):
        command = [sys.executable, "-c", REPORT_STARTING_NODES, nodes.address, str(starting)]
        subprocess.run(command, env=project.environment, check=True)

    project.write([{"backend": "vllm", "model": small_model, "gpus": 4, "patience_s": 2}])
    as_the_autoscaler_report(starting=1)
    try:
        process = project.start()
        wait_until(lambda: process.poll() or "the cluster starts a node" in project.log.read_text())
        assert process.poll() is None, project.log.read_text()
    finally:
        as_the_autoscaler_report(starting=0)
    assert "no node offered 4 GPU(s) within 2 s" in project.finish(process, status=1)


def test_a_need_that_this_machine_cannot_meet_is_an_error_at_once(alone, small_model):
    alone.write([{"backend": "transformers", "model": small_model, "memory_gb": 100_000}])
    assert "which this machine does not have" in alone.sweep(status=2)


def test_on_a_cluster_models_take_turns_and_failures_stay_their_own(project, nodes, small_model):
    local = {"backend": "transformers", "model": small_model}  # each takes the one logical GPU
    models = [
        local | {"name": "first"},
        local | {"name": "second"},
        {"name": "greedy", "backend": "vllm", "model": small_model, "gpus": 4, "patience_s": 4},
        {"name": "bare", "backend": "vllm", "model": small_model, "gpus": 0},
    ]
    project.write(models, samples=12, sampling={"max_tokens": 6}, scenarios=["hider_open"])
    output = project.sweep(status=1)

    assert "first: loading on 1 GPU(s)" in output
    if not (torch.cuda.is_available() or torch.backends.mps.is_available()):
        assert "first: the torch on the worker's node cannot use a GPU" in output
    assert "greedy: waiting up to 4 s for a node with 4 GPU(s)" in output
    assert "Stopped greedy: no node offered 4 GPU(s)" in output
    assert "Stopped bare: on the worker's node, the vllm backend needs" in output
    project.assert_whole(12, roles=4)
    by_model = project.samples().sort("role", "index").partition_by("model")
    earlier, later = sorted(by_model, key=lambda rows: rows["created_at"].min())
    assert earlier["created_at"].max() < later["created_at"].min()
    assert earlier["text"].to_list() != later["text"].to_list()
    assert "@" in earlier["served_model"][0]
    wait_until(lambda: not nodes.actors("LocalWorker"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_an_engine_that_runs_out_of_memory_is_replaced(project, nodes, small_model):
    model = {"backend": "transformers", "model": small_model, "gpus": 0, "replicas": 2}
    variants = [{"name": f"v{n}", "system": f"You are number {n}."} for n in range(4)]
    variants = [v | {"sampling": {"temperature": 1 + n / 100}} for n, v in enumerate(variants)]
    project.write(
        [model], samples=16, sampling={"max_tokens": 6}, scenarios=["hider_open"], variants=variants
    )
    process = project.start()
    wait_until(lambda: list(project.out.glob("journal/*")))
    engines = nodes.actors("LocalWorker")
    assert len(engines) == 2
    engines[0].rlimit(resource.RLIMIT_AS, (1 << 20, 1 << 20))
    engines[1].kill()  # as the kernel's out-of-memory killer would
    output = project.finish(process)

    assert "an engine was lost" in output
    project.assert_whole(16, roles=8)
    assert project.samples().select(pl.col("text").n_unique()).item() > 64
