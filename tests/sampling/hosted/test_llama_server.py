"""A real llama.cpp server, with its own sampler defaults left on. `.ci/run` installs it."""

import json
import os
import shutil
import urllib.request

import polars as pl
import pytest
from scipy import stats

from tests.support.llama_server import llama_server

pytestmark = pytest.mark.skipif(
    not shutil.which("llama-server") and not os.environ.get("CI"),
    reason="needs llama-server on PATH",
)

# The model's first word, which takes many values, so that any cut to the distribution shows.
# Both roles have one prompt, which the server then has in its cache.
WORD = {"name": "word", "answer": "text", "actor": "Say a word.", "mentalizer": "{actor_prompt}"}
OPTIONS = ["The", "I", "A", "Here"]


@pytest.fixture(scope="module")
def weights(small_model, tmp_path_factory):
    from huggingface_hub import snapshot_download

    from tests.support.gguf_model import write_gguf

    folder = snapshot_download(small_model, local_files_only=True, allow_patterns=["config.json"])
    write_gguf(folder, file := tmp_path_factory.mktemp("gguf") / "SmolLM2-135M-Instruct-F32.gguf")
    yield file
    file.unlink()


def first_words(samples, model):
    texts = samples.filter(model=model)["text"]
    return [(texts == option).sum() for option in OPTIONS] + [(~texts.is_in(OPTIONS)).sum()]


def test_its_shares_agree_with_the_transformers_engine(alone, small_model, weights):
    with llama_server(weights, "-c", "2048", "-t", "1", "--repeat-penalty", "1.3") as url:
        served = {"backend": "openai", "model": small_model, "base_url": f"{url}/v1"}
        its_own = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
        models = [
            served | {"name": "served", "samples_per_request": 16},  # over its four slots
            served | {"name": "streamed", "stream": True},
            served | {"name": "messages", "backend": "anthropic", "base_url": url},
            served | {"name": "another", "model": "qwen3-8b"},
        ]
        alone.write(models, samples=150, sampling={"max_tokens": 1}, scenarios=[WORD])
        output = alone.sweep(status=1, timeout=600)
        slots = [
            slot["params"]
            for slot in json.load(urllib.request.urlopen(f"{url}/slots"))
            if "params" in slot
        ]
        control = served | {"name": "its own defaults", "extra": its_own, "samples_per_request": 4}
        alone.write([control], samples=150, sampling={"max_tokens": 1}, scenarios=[WORD])
        alone.sweep(timeout=600)
    engine = {
        "name": "engine",
        "backend": "transformers",
        "model": small_model,
        "likelihood": False,
    }
    alone.write([engine], samples=5000, sampling={"max_tokens": 1}, scenarios=[WORD])
    alone.sweep()

    assert f"Stopped another: the server ran `{weights.name}`" in output
    whole = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1}
    assert slots
    assert all(slot.items() >= whole.items() for slot in slots)
    samples = alone.samples()
    assert (
        samples.filter(pl.col("model") != "engine").group_by("model").len()["len"].to_list()
        == [300] * 4
    )

    def agreement(model):
        return stats.chi2_contingency(
            [first_words(samples, one) for one in (model, "engine")]
        ).pvalue

    assert min(map(agreement, ("served", "streamed", "messages"))) > 1e-5
    assert agreement("its own defaults") < 1e-5
