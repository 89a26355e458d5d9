"""Our arguments, validated by the newest vLLM that pyproject.toml allows. No GPU is needed.

`make test-vllm-arguments` runs these on that version's official wheel. The other vLLM tests run a
model, but on a CPU build that is several versions older.
"""

import json
import tomllib
from types import SimpleNamespace

import pytest
import torch
import transformers

from pipeline.backends.failure import Failure
from pipeline.backends.local import chat, exact
from pipeline.backends.local.engine import (
    ROUNDED_LOGITS_WARNING,
    CompletionJob,
    SampleJob,
    is_deterministic,
)
from pipeline.backends.local.likelihood import draw_scored_completions, make_completion_job
from pipeline.backends.local.tokenizer import newline_tokens
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.model_facts import bundled_files
from pipeline.sampling.queue import Task
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from tests.support.local_models import TODAY, save_lora, save_tiny
from tests.support.paths import ROOT
from tests.support.vllm_without_gpu import ScriptedCore, pretend_to_have_a_gpu

pytestmark = pytest.mark.vllm

LLAMA = "meta-llama/Llama-3.1-8B-Instruct"
# The hub's own files may be gated or out of reach. These stand in for each model's config.json,
# with what vLLM validates arguments against. Every model gets SmolLM2's tokenizer.
CONFIGS = {
    "Qwen/Qwen2.5-0.5B-Instruct": {
        "architectures": ["Qwen2ForCausalLM"],
        "model_type": "qwen2",
        "vocab_size": 151_936,
        "max_position_embeddings": 32_768,
    },
    "Qwen/Qwen3-8B": {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "vocab_size": 151_936,
        "max_position_embeddings": 40_960,
    },
    LLAMA: {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": 128_256,
        "max_position_embeddings": 131_072,
    },
    "openai/gpt-oss-20b": {
        "architectures": ["GptOssForCausalLM"],
        "model_type": "gpt_oss",
        "vocab_size": 201_088,
        "max_position_embeddings": 131_072,
        "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]},
    },
}


@pytest.fixture(scope="module", autouse=True)
def gpu():
    pretend_to_have_a_gpu()


@pytest.fixture
def load(monkeypatch, tmp_path, small_model):
    """Return a function that starts a VllmEngine, and gives it with its scripted core."""
    from vllm.v1.engine.core_client import EngineCoreClient

    from pipeline.backends.local.vllm.engine import VllmEngine

    monkeypatch.setattr(EngineCoreClient, "make_client", ScriptedCore)
    engines = []

    def start(model=None, config=None, source=None, gpus=1, longest_reply=16, **engine):
        model = model or LocalModel(backend="vllm", model=LLAMA, engine=engine)
        assert model.model in CONFIGS, f"add {model.model} to CONFIGS"
        if source is None:
            source = tmp_path / f"model{len(engines)}"
            tokenizer = transformers.AutoTokenizer.from_pretrained(small_model)
            tokenizer.model_max_length = 1 << 20
            tokenizer.save_pretrained(source)
            config = CONFIGS[model.model] | {"dtype": "bfloat16"} | (config or {})
            (source / "config.json").write_text(json.dumps(config))
            # vLLM adds these to a request's stop tokens. Llama and gpt-oss have three.
            (source / "generation_config.json").write_text('{"eos_token_id": [2, 3, 4]}')
        engines.append(VllmEngine(model, str(source), gpus, longest_reply))
        return engines[-1], engines[-1]._llm_engine.engine_core

    yield start
    for engine in engines:
        engine.close()


def bundled_vllm_cells():
    """Return the vLLM cells of each bundled study, and of each preset on every bundled scenario."""
    presets = {"name": "all", "samples": 1, "scenarios": list(bundled_files("scenarios"))}
    presets["models"] = list(bundled_files("models"))
    studies = [presets, *bundled_files("studies"), ROOT / "jobs/starter.yaml"]
    cells = (cell for study in studies for cell in make_plan(load_study(study)).cells)
    return [cell for cell in cells if cell.model.backend == "vllm"]


def draw(engine, context):
    engine.submit(SampleJob(0, [0], context.tokens, context.sampling))
    return list(engine.step())


def test_this_is_the_newest_vllm_that_pyproject_allows():
    import vllm

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (requirement,) = project["optional-dependencies"]["vllm"]
    # A bound such as `<0.37` would allow releases that do not exist yet, and so were not checked.
    assert requirement.endswith(f",<={vllm.__version__}")


def test_vllm_accepts_every_bundled_preset_and_study(load):
    engines = {}
    scored = set()
    methods = set()
    for cell in bundled_vllm_cells():
        entry = cell.model.model_dump_json()
        if entry not in engines:
            engines[entry] = load(cell.model, gpus=cell.model.gpus or 1)
        engine, _ = engines[entry]
        task = Task(0, cell, cell.prompts[0], step=1, planned=1)
        assert len(draw(engine, chat.render_prompt(engine, task.query, TODAY))) == 1

        # A variant changes the prompt of a score, but not its arguments.
        scoring = (entry, cell.scenario.name, task.query.max_tokens)
        if cell.method is None or scoring in scored:
            continue
        scored.add(scoring)
        methods.add(cell.method)
        context = chat.render_prompt(engine, task.exact_query, TODAY, answer_now=True)
        if cell.method == "likelihood":
            assert (
                len(
                    draw_scored_completions(engine, [make_completion_job(0, [0], context, context)])
                )
                == 1
            )
        else:
            prefill, kind = task.exact_query.prefill, cell.scenario.answer
            listing = exact.encode_options(engine, context, task.options, prefill, kind)
            (logs,) = engine.log_probabilities([(listing.prompt_tokens, listing.continuations)])
            assert len(logs) == len(listing.continuations)

    assert methods == {"exact", "likelihood"}
    assert {json.loads(entry)["model"] for entry in engines} == CONFIGS.keys()
    for engine, core in engines.values():
        assert len(newline_tokens(engine)) > 128  # vLLM's limit on stop tokens
        assert core.config.model_config.head_dtype == torch.float32
        assert engine.warnings == []


def test_a_line_ends_at_a_newline_token_that_vllm_was_not_told_of(load):
    engine, core = load()
    ends = newline_tokens(engine)
    word, end_of_turn = 1000, engine.tokenizer.eos_token_id

    def line_of(*reply):
        core.reply = list(reply)
        (line,) = engine.draw_completions(
            [CompletionJob(0, [0], [5, 6], [7, 8], max_tokens=4)], ends
        )
        return line.tokens, line.is_finished, line.scores.log_p, line.scores.log_q

    for end in (ends[0], ends[-1]):
        assert line_of(word, end, word, word) == ([word, end], True, -2, -2)
        assert line_of(word, end, word, end_of_turn) == ([word, end], True, -2, -2)
        assert line_of(word, word, word, end) == ([word, word, word, end], True, -4, -4)
    assert ends[0] in core.received[0].stop_token_ids
    assert ends[-1] not in core.received[0].stop_token_ids
    assert line_of(word, end_of_turn) == ([word], True, -2, -2)
    assert line_of(*[word] * 5) == ([word] * 4, False, -4, -4)


@pytest.mark.parametrize(
    ("given", "context_length"),
    [
        ({}, 20_480),
        ({"config": {"max_position_embeddings": 8192}}, 8192),
        ({"hf_overrides": {"max_position_embeddings": 4096}}, 4096),
        ({"longest_reply": 32_768}, 36_864),
        ({"max_model_len": 100_000}, 100_000),
    ],
)
def test_the_default_context_holds_the_longest_reply_within_the_models_own(
    load, given, context_length
):
    engine, core = load(**given)
    assert engine.context_length == context_length
    assert core.config.model_config.head_dtype == torch.float32


def test_an_adapter_and_several_gpus(load, tmp_path):
    from pipeline.backends.local.vllm.arguments import engine_arguments
    from pipeline.backends.local.weights import find_weights

    _, core = load(gpus=4)
    assert core.config.parallel_config.tensor_parallel_size == 4

    lora = tmp_path / "lora"
    save_lora(save_tiny(tmp_path / "base"), lora, tmp_path / "merged", rank=24)
    # vLLM accepts the adapter's requests. The scripted model then ignores the adapter.
    with pytest.raises(Failure, match="its adapter has no effect"):
        load(source=lora)
    model = LocalModel(backend="vllm", model="m")
    arguments = engine_arguments(model, find_weights(model, str(lora)), 1, 16)
    assert (arguments["max_lora_rank"], arguments["max_model_len"]) == (32, 256)


def test_a_quantised_head_runs_in_the_models_type_and_says_so(load, monkeypatch):
    from vllm.model_executor.layers.logits_processor import LogitsProcessor
    from vllm.v1.engine.core_client import EngineCoreClient

    def core_with_a_quantised_head(vllm_config, **_):
        processor = SimpleNamespace(head_dtype=vllm_config.model_config.head_dtype)
        head = SimpleNamespace(quant_method=SimpleNamespace(apply=lambda *_, bias: None))
        LogitsProcessor._apply_head(processor, head, torch.zeros(1, dtype=torch.bfloat16), None)
        return ScriptedCore(vllm_config)

    monkeypatch.setattr(EngineCoreClient, "make_client", core_with_a_quantised_head)
    engine, _ = load()
    assert engine.served_model == f"{LLAMA} (16-bit logits) bfloat16"
    assert engine.warnings == [ROUNDED_LOGITS_WARNING]


def test_a_multimodal_checkpoints_language_model_gets_a_float32_head(tmp_path):
    from vllm.config import ModelConfig

    from pipeline.backends.local.vllm.arguments import engine_arguments
    from pipeline.backends.local.weights import ModelWeights

    # The multimodal model's config, with the text-only class: the other one needs torchvision.
    gemma = transformers.Gemma3Config(architectures=["Gemma3ForCausalLM"], dtype="bfloat16")
    gemma.save_pretrained(tmp_path)
    model = LocalModel(backend="vllm", model="m")
    arguments = engine_arguments(model, ModelWeights(str(tmp_path), None), 1, 16)
    config = ModelConfig(str(tmp_path), hf_overrides=arguments["hf_overrides"])
    assert config.hf_text_config.head_dtype == "float32"


def test_a_study_may_choose_its_own_head_type(load):
    engine, core = load(hf_overrides={"head_dtype": "model"})
    assert core.config.model_config.head_dtype == torch.bfloat16
    assert engine.warnings == [ROUNDED_LOGITS_WARNING]


def test_nothing_is_watermarked(load):
    from pipeline.backends.local.vllm import arguments

    # With `enforce`, vLLM would overrule the requests.
    with pytest.raises(Failure, match="remove `watermark_config`"):
        load(watermark_config={"key": 1, "enforce": True})
    requests = [
        arguments.sample_parameters({"max_tokens": 1}, [2]),
        arguments.completion_parameters(1, [2], [3]),
        arguments.score_parameters([3]),
    ]
    assert [request.watermarking for request in requests] == [False] * 3


def test_a_request_that_vllm_refuses_is_a_deterministic_error_in_its_words(load):
    engine, _ = load()
    with pytest.raises(Exception, match=r"VLLMValidationError: top_p must be in") as raised:
        engine.submit(SampleJob(0, [0], [5], {"max_tokens": 1, "top_p": 2}))
    assert is_deterministic(raised.value)
