"""Real vLLM, in an actor and as a server. `make test-vllm` builds the environment for these."""

import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
import pytest

from tests.support.cluster import free_port
from tests.support.sweeps import COLOUR, Project, survivors, wait_until
from tests.test_local_sweep import assert_samples_converge_to_exact

pytestmark = pytest.mark.vllm

ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
}
ENGINE = {"enforce_eager": True, "max_model_len": 512, "block_size": 32}


def vllm_model(name):
    return {"name": "m", "backend": "vllm", "model": name, "dtype": "bfloat16", "engine": ENGINE}


def test_in_process_samples_and_scores_agree_with_transformers(alone, small_model):
    alone.environment |= ENVIRONMENT
    study = {"samples": 80, "sampling": {"max_tokens": 3}, "variants": ["default", "immediate"]}
    too_long = COLOUR | {"name": "long", "actor": "word " * 600}
    alone.write([vllm_model(small_model)], scenarios=[COLOUR, too_long], **study)
    output = alone.sweep(status=1, analyze=True, timeout=900)
    assert output.count("Stopped m / long /") == 2
    alone.assert_whole(80, roles=4)
    assert_samples_converge_to_exact(alone, COLOUR["options"])
    assert not any("<|im_end|>" in text for text in alone.samples()["text"])

    (folder := alone.folder / "other").mkdir()
    other = Project(folder, ENVIRONMENT)
    other.write([{"name": "m", "backend": "transformers", "model": small_model}], **study)
    other.sweep("--samples", 1, analyze=True)
    ours, theirs = (
        pl.read_parquet(p.out / "exact.parquet").sort("role", "option") for p in (alone, other)
    )
    assert ours["probability"].to_list() == pytest.approx(theirs["probability"].to_list(), rel=0.2)


def test_a_restart_has_its_own_random_stream_and_a_killed_driver_leaves_no_engine(
    alone, small_model
):
    alone.environment |= ENVIRONMENT
    alone.write(
        [vllm_model(small_model)], samples=6, sampling={"max_tokens": 6}, scenarios=["hider_open"]
    )
    alone.sweep(timeout=900)
    process = alone.start("--samples", 200)
    wait_until(lambda: list(alone.out.glob("journal/*")), 600)
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    # Ray's own two agents take a minute to notice.
    assert [command for command in survivors(descendants) if "Agent" not in command] == []
    first = alone.samples().filter(pl.col("index") < 6)["text"]
    again = pl.read_parquet(alone.out / "journal/*.parquet")["text"]
    assert first.n_unique() > 6
    assert set(again) - set(first)


def test_through_vllm_serve(alone, small_model):
    base_url = f"http://127.0.0.1:{(port := free_port())}/v1"
    command = [Path(sys.executable).with_name("vllm"), "serve", small_model, "--host", "127.0.0.1"]
    command += [
        "--port",
        str(port),
        "--dtype",
        "bfloat16",
        "--enforce-eager",
        "--max-model-len",
        "128",
    ]
    command += ["--block-size", "32", "--override-generation-config", '{"top_k": 1}']
    server = subprocess.Popen(command, env=os.environ | ENVIRONMENT, start_new_session=True)

    def is_up():
        assert server.poll() is None
        with suppress(OSError):
            return urllib.request.urlopen(f"{base_url}/models", timeout=2)

    try:
        wait_until(is_up, 600)
        served = {"backend": "openai", "model": small_model, "base_url": base_url, "seed": False}
        models = [
            served | {"name": "capped", "samples_per_request": 4, "sampling": {"max_tokens": 8}},
            served | {"name": "default cap", "samples_per_request": 4},
        ]
        alone.write(models, samples=8)
        alone.sweep(analyze=True, timeout=900)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    alone.assert_whole(8, roles=4)
    assert alone.samples().filter(model="capped")["text"].n_unique() > 6
    assert alone.table("kl")["served_model"].to_list() == [small_model] * 2
