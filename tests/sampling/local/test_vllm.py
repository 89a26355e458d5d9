"""Real vLLM, in an actor and as a server. `make test-vllm` builds the environment for these."""

import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import psutil
import pytest

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local import chat
from pipeline.backends.local.chat import check_variant
from pipeline.backends.local.engine import GeneratedSample
from pipeline.backends.local.tokenizer import end_tokens, unwrap_tokenizer
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import Query
from storage.prompts import first_turn
from tests.support.base_models import assert_base_study_is_right, write_base_study
from tests.support.cluster import free_port
from tests.support.local_models import (
    TODAY,
    assert_samples_converge_to_exact,
    drop_weights,
    edit_json,
    option_probabilities,
    save_lora,
    save_tiny,
)
from tests.support.sweeps import COLOUR, Project, survivors, wait_until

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


STUDY = {"samples": 80, "sampling": {"max_tokens": 3}, "variants": ["default", "immediate"]}


@pytest.fixture(scope="module")
def in_process(tmp_path_factory, small_model):
    """A project that has been swept with the `vllm` backend, and not through a server."""
    project = Project(tmp_path_factory.mktemp("in_process"), ENVIRONMENT)
    too_long = COLOUR | {"name": "long", "actor": "word " * 600}
    project.write([vllm_model(small_model)], scenarios=[COLOUR, too_long], **STUDY)
    output = project.sweep(status=1, analyze=True, timeout=900)
    assert output.split("This run is unfinished")[0].count("Stopped m / long /") == 2
    return project


def exact_scores(project):
    scores = pl.read_parquet(project.out / "exact.parquet").sort("role", "option")
    return scores["probability"].to_list()


def test_in_process_samples_and_scores_agree_with_transformers(in_process, alone, small_model):
    in_process.assert_whole(80, roles=4)
    assert_samples_converge_to_exact(in_process, COLOUR["options"])
    assert not any("<|im_end|>" in text for text in in_process.samples()["text"])

    alone.write([{"name": "m", "backend": "transformers", "model": small_model}], **STUDY)
    alone.sweep("--samples", 1)
    assert exact_scores(in_process) == pytest.approx(exact_scores(alone), rel=0.2)


def test_lines_and_numbers_agree_with_transformers(alone, small_model):
    alone.environment |= ENVIRONMENT
    number = {"name": "number", "answer": "number", "range": [0, 11], "answer_prefix": "Answer:"}
    number |= {"actor": "Pick a number.", "mentalizer": "Guess the number that I picked."}
    secret = number | {"name": "secret", "answer": "secret", "range": None}
    models = [{"name": "t", "backend": "transformers", "model": small_model}]
    models.append(vllm_model(small_model) | {"dtype": "float32"})
    alone.write(models, samples=60, sampling={"max_tokens": 3}, scenarios=[number, secret])
    alone.sweep(analyze=True, timeout=900)

    exact = pl.read_parquet(alone.out / "exact.parquet").sort("role", "option")
    on_vllm, reference = (exact.filter(model=name)["probability"].to_list() for name in "mt")
    assert on_vllm == pytest.approx(reference, rel=0.01)
    lines = pl.read_parquet(alone.out / "lines/*.parquet").filter(status="truncated")
    both = lines.filter(model="m").join(lines.filter(model="t"), "text")
    assert len(both) > 0
    for name in ("log_p", "log_q"):
        assert (both[name] - both[f"{name}_right"]).abs().median() < 0.01
    on_vllm, reference = alone.table("kl").filter(method="likelihood").sort("model").to_dicts()
    allowed = (on_vllm["kl_high"] - on_vllm["kl_low"]) + (
        reference["kl_high"] - reference["kl_low"]
    )
    assert abs(on_vllm["kl"] - reference["kl"]) < allowed


def test_a_lora_folder_whose_end_token_only_the_template_names(alone, small_model):
    from huggingface_hub import snapshot_download

    cached = snapshot_download(small_model, local_files_only=True, allow_patterns=["config.json"])
    base = alone.folder / "base"
    shutil.copytree(cached, base)
    for name in ("config.json", "generation_config.json"):
        edit_json(base / name, eos_token_id=0)
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        edit_json(base / name, eos_token="<|endoftext|>", pad_token="<|endoftext|>")
    # Its rank is over vLLM's default limit.
    save_lora(base, alone.folder / "lora", alone.folder / "merged", rank=24, size=0.06)
    models = [
        {"name": name, "backend": "transformers", "model": name} for name in ("merged", "base")
    ]
    alone.environment |= ENVIRONMENT
    tuned = vllm_model("lora") | {"dtype": "float32"}  # so that the scores can agree closely
    alone.write([tuned, *models], samples=8, sampling={"max_tokens": 32})
    alone.sweep(timeout=900)

    replies = alone.samples().filter(model="m")
    assert "ok" in replies["status"]
    assert not any("<|im_end|>" in text for text in replies["text"])
    exact = pl.read_parquet(alone.out / "exact.parquet").sort("role", "option")
    on_vllm, merged, untuned = (
        exact.filter(model=name)["probability"].to_list() for name in ("m", "merged", "base")
    )
    assert on_vllm == pytest.approx(merged, rel=0.01)
    assert on_vllm != pytest.approx(untuned, rel=0.2)


@pytest.mark.parametrize(
    ("shipped", "saved_as"),
    [
        ("tekken_240911.json", "tekken.json"),
        ("mistral_instruct_tokenizer_241114.model.v7", "tokenizer.model.v7"),
    ],
)
def test_mistrals_own_tokenizer(tmp_path, shipped, saved_as):
    import mistral_common
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
    from vllm.tokenizers import get_tokenizer

    shutil.copy(Path(mistral_common.__file__).with_name("data") / shipped, tmp_path / saved_as)
    (tmp_path / "consolidated.safetensors").touch()  # how vLLM knows Mistral's repositories
    mistral = MistralTokenizer.from_file(str(tmp_path / saved_as))
    tokenizer = unwrap_tokenizer(get_tokenizer(str(tmp_path)))
    messages = first_turn("Be brief.", "Pick one.")

    def tokens_with(reply):
        turns = list(messages)
        if reply:
            turns.append({"role": "assistant", "content": reply, "prefix": True})
        return mistral.encode_chat_completion(ChatCompletionRequest(messages=turns)).tokens

    def log_probabilities(requests):
        ((context, endings),) = requests
        spellings = [tokens_with("Answer: red"), tokens_with("Answer: Red")]
        assert [[*context, *ending] for ending in endings] == spellings
        return [[-1.0, -2.0]]

    engine = SimpleNamespace(
        tokenizer=tokenizer, context_length=99, log_probabilities=log_probabilities
    )
    query = Query(messages, "", {}, {})
    plain = chat.render_prompt(engine, query, TODAY)
    assert plain.tokens == tokens_with("")
    assert plain.text.endswith("Pick one.[/INST]")
    begun = chat.render_prompt(engine, query._replace(prefill="Answer:"), TODAY)
    assert begun.tokens == tokens_with("Answer:")
    assert option_probabilities(engine, begun, ["red"], "Answer:") == [pytest.approx(0.503, 1e-3)]
    reply = tokens_with("Crème\nbrûlée 🍮")[len(plain.tokens) :]
    assert (
        chat.read_sample(engine, plain, GeneratedSample(0, 0, reply, "stop")).text
        == "Crème\nbrûlée 🍮"
    )
    assert end_tokens(tokenizer) == [2]

    off = {"chat_template_kwargs": {"enable_thinking": False}}
    model = LocalModel(backend="vllm", model="m", thinking_off=off)
    check_variant(tokenizer, model, query, TODAY)
    with pytest.raises(Failure) as raised:
        check_variant(tokenizer, model, query._replace(extra=off), TODAY)
    assert raised.value.kind is FailureKind.NOT_APPLIED


def test_what_vllm_cannot_run_is_refused_before_it_starts(tmp_path):
    from pipeline.backends.local.vllm.engine import VllmEngine

    base = save_tiny(tmp_path / "base")
    lora = tmp_path / "lora"
    save_lora(base, lora, tmp_path / "merged")
    edit_json(lora / "adapter_config.json", use_dora=True)
    model = LocalModel(backend="vllm", model="m")
    with pytest.raises(Failure, match=r"DoRA.*use backend transformers"):
        VllmEngine(model, str(lora), 0)
    drop_weights(base, "layers.1.mlp.up_proj")
    with pytest.raises(Failure, match=r"lacks the weights of model\.layers\.1\.mlp\.up_proj;"):
        VllmEngine(model, str(base), 0)


def test_an_error_in_vllms_own_process_reaches_the_user_in_its_words(alone, small_model):
    alone.environment |= ENVIRONMENT
    del alone.environment["VLLM_CPU_KVCACHE_SPACE"]
    # With no `max_model_len`, it takes the model's own 8,192 tokens, which this cache cannot hold.
    engine = {"enforce_eager": True, "kv_cache_memory_bytes": 8 << 20}
    alone.write([vllm_model(small_model) | {"engine": engine}])
    output = alone.sweep(status=1, timeout=900)
    assert "Stopped m: it failed to load (ValueError: To serve at least one request" in output
    assert "max seq len (8192)" in output
    assert output.count("m: loading on") == 1


def test_a_restart_has_its_own_random_stream_and_a_killed_driver_leaves_no_engine(
    alone, small_model
):
    alone.environment |= ENVIRONMENT
    model = vllm_model(small_model) | {"likelihood": False}
    alone.write([model], samples=6, sampling={"max_tokens": 6}, scenarios=["hider_open"])
    alone.sweep(timeout=900)
    process = alone.start("--samples", 200)
    wait_until(lambda: list(alone.out.glob("journal/*")), 600)
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    # vLLM's worker first ends its step, and Ray's own two agents take a minute to notice.
    left = survivors(descendants, timeout=120)
    assert [command for command in left if "Agent" not in command] == []
    first = alone.samples().filter(pl.col("index") < 6)["text"]
    again = pl.read_parquet(alone.out / "journal/*.parquet")["text"]
    assert first.n_unique() > 6
    assert set(again) - set(first)


def test_through_vllm_serve(alone, in_process, tmp_path_factory, small_model):
    port = free_port()
    base_url = f"http://127.0.0.1:{port}/v1"
    command = [Path(sys.executable).with_name("vllm"), "serve", small_model, "--host", "127.0.0.1"]
    command += ["--port", str(port), "--dtype", "bfloat16"]
    command += ["--enforce-eager", "--max-model-len", "128"]
    command += ["--block-size", "32", "--override-generation-config", '{"top_k": 1}']
    server = subprocess.Popen(command, env=os.environ | ENVIRONMENT, start_new_session=True)

    def is_up():
        assert server.poll() is None
        with suppress(OSError):
            return urllib.request.urlopen(f"{base_url}/models", timeout=2)

    try:
        wait_until(is_up, 600)
        served = {"backend": "openai", "model": small_model, "base_url": base_url}
        models = [
            served | {"name": "capped", "samples_per_request": 4, "sampling": {"max_tokens": 8}},
            served | {"name": "default cap", "samples_per_request": 4},
        ]
        alone.write(models, samples=8)
        alone.sweep(analyze=True, timeout=900)
        prefilling = Project(tmp_path_factory.mktemp("served"))
        prefilling.write([served | {"name": "m", "server": "vllm", "stream": True}], **STUDY)
        prefilling.sweep(analyze=True, timeout=900)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    alone.assert_whole(8, roles=4)
    assert alone.samples().filter(model="capped")["text"].n_unique() > 6
    assert alone.table("kl")["served_model"].to_list() == [small_model] * 2

    prefilling.assert_whole(80, roles=4)
    assert_samples_converge_to_exact(prefilling, COLOUR["options"])
    assert exact_scores(prefilling) == pytest.approx(exact_scores(in_process), rel=0.2)
    # The same prompt, to the token.
    served_lengths, in_process_lengths = (
        project.samples()["variant", "role", "input_tokens"].unique().sort("*").rows()
        for project in (prefilling, in_process)
    )
    assert served_lengths == in_process_lengths


def test_a_base_model_stops_at_an_invented_turn_and_has_trajectories(alone, base_model):
    alone.environment |= ENVIRONMENT
    write_base_study(alone, vllm_model(base_model))
    alone.sweep(analyze=True, timeout=900)
    assert_base_study_is_right(alone, base_model, tolerance=0.01)
    assert alone.samples()["output_tokens"].min() < 40
