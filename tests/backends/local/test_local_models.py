"""Model folders as people have them, loaded by the transformers engine."""

import math
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local import chat, loading
from pipeline.backends.local.checkpoint import check_files
from pipeline.backends.local.engine import ROUNDED_LOGITS, Job
from pipeline.backends.local.loading import use_float32_head
from pipeline.backends.local.tokenizer import end_tokens
from pipeline.backends.local.transformers import TransformersEngine
from pipeline.backends.local.variants import check_variant
from pipeline.backends.local.weights import Weights, weights_source
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import Query
from storage.schema import opening
from tests.support.local_models import (
    CHATML,
    OPENING,
    SIZES,
    TODAY,
    TOKENS,
    USER_ONLY,
    byte_tokenizer,
    drop_weights,
    edit_json,
    option_probabilities,
    save_lora,
    save_tiny,
)

CONTEXT, ENDINGS = [5, 6, 7, 8], [[9, 10, 11], [12, 13], [14]]
HELLO = Query(opening(None, "Hi"), "", {}, {})


def load(source, **fields):
    model = LocalModel(backend="transformers", model=source.name, gpus=0, **fields)
    return TransformersEngine(model, weights_source(model, source.parent), 0, 2)


@torch.inference_mode()
def plain_log_probabilities(folder):
    network, totals = transformers.AutoModelForCausalLM.from_pretrained(folder), []
    for ending in ENDINGS:
        ids = torch.tensor([*CONTEXT, *ending])
        logs = network(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
        totals.append(logs[-len(ending) :].sum().item())
    return pytest.approx(totals, abs=1e-4)


def log_probabilities(engine, endings):
    return engine.log_probabilities([(CONTEXT, list(map(tuple, endings)))])[0]


def draw(engine, count, max_tokens):
    sampling = {"max_tokens": max_tokens, "temperature": 1.0, "top_k": 0, "top_p": 1.0}
    engine.submit(Job(0, range(count), CONTEXT, sampling))
    replies = []
    while engine.busy():
        replies += engine.step()
    return replies


def gemma_4():
    """As it is published: a text model within a multimodal one, and layers that share keys."""
    text = SIZES | TOKENS | {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "pad_token_id": 0}
    text |= {"layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": 3}
    text |= {"head_dim": 8, "global_head_dim": 16}
    text |= {"vocab_size_per_layer_input": 259, "hidden_size_per_layer_input": 8}
    return transformers.Gemma4Config(text_config=text)


RECURRENT = {"hidden_size": 16, "num_hidden_layers": 2, **TOKENS}
CONFIGS = {
    "gemma4": gemma_4,
    "mamba": lambda: transformers.MambaConfig(**RECURRENT, initializer_range=0.5),
    "rwkv": lambda: transformers.RwkvConfig(**RECURRENT),
    "mixtral": lambda: transformers.MixtralConfig(**SIZES, **TOKENS, num_local_experts=2),
    "tied": lambda: transformers.LlamaConfig(**SIZES, **TOKENS, tie_word_embeddings=True),
}


@pytest.mark.parametrize("architecture", CONFIGS)
def test_other_architectures_load_score_and_sample(tmp_path, architecture):
    engine = load(save_tiny(tmp_path, config=CONFIGS[architecture]()))
    assert log_probabilities(engine, ENDINGS) == plain_log_probabilities(tmp_path)
    assert len(draw(engine, count=5, max_tokens=3)) == 5
    check_files(Weights(str(tmp_path), None))  # nor does vLLM's check take it for incomplete


@pytest.mark.parametrize("part", ["layers.1.", "layers.0.mlp.up_proj", "lm_head"])
def test_missing_weights_are_an_error(tmp_path, part):
    drop_weights(save_tiny(tmp_path), part)
    with pytest.raises(Failure, match=f"lacks the weights of .*{part}"):
        load(tmp_path)
    with pytest.raises(Failure, match=f"lacks the weights of .*{part}"):
        check_files(Weights(str(tmp_path), None))


def test_missing_weights_are_found_under_a_quantisers_names(tmp_path):
    file = save_tiny(tmp_path) / "model.safetensors"
    weights = load_file(file)
    save_file(
        {n.replace("proj.weight", "proj.qweight"): w.clone() for n, w in weights.items()}, file
    )
    check_files(Weights(str(tmp_path), None))
    drop_weights(tmp_path, "layers.1.self_attn")
    with pytest.raises(Failure, match=r"layers\.1\.self_attn\.k_proj and 3 more"):
        check_files(Weights(str(tmp_path), None))


CUSTOM_CODE = """
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

class OwnConfig(LlamaConfig):
    model_type = "own"

class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig

class OwnTokenizer(PreTrainedTokenizerFast):
    def apply_chat_template(self, messages, **options):
        return "".join(f"<|im_start|>{message['content']}<|im_end|>" for message in messages)
"""


def test_remote_code_runs_only_if_the_study_asks(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    folder, ran = save_tiny(tmp_path / "own", template=None), tmp_path / "ran"
    (folder / "own.py").write_text(f"{CUSTOM_CODE}\nopen({str(ran)!r}, 'w').close()")
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    edit_json(folder / "config.json", model_type="own", auto_map=classes)
    classes = {"AutoTokenizer": [None, "own.OwnTokenizer"]}
    edit_json(folder / "tokenizer_config.json", tokenizer_class="OwnTokenizer", auto_map=classes)

    with pytest.raises(Failure, match=r"engine: \{trust_remote_code: true\}"):
        load(folder)
    assert not ran.exists()
    engine = load(folder, engine={"trust_remote_code": True})
    assert chat.render(engine, HELLO, TODAY).text == "<|im_start|>Hi<|im_end|>"


def test_a_model_with_no_chat_template_is_stopped(tmp_path):
    with pytest.raises(Failure, match="no chat template") as raised:
        chat.render(load(save_tiny(tmp_path, template=None)), HELLO, TODAY)
    assert raised.value.kind is Kind.MODEL_STOPPED


def test_replies_stop_at_an_end_token_that_only_the_template_names(tmp_path):
    engine = load(save_tiny(tmp_path))
    first_token_ends = sum(map(math.exp, log_probabilities(engine, [[0], [2]])))
    replies = draw(engine, count=100_000, max_tokens=1)
    assert [2] not in [reply.tokens for reply in replies]
    stopped = sum(reply.finish_reason == "stop" for reply in replies)
    assert stopped == pytest.approx(100_000 * first_token_ends, abs=6 * stopped**0.5)


def each_turn(turn):
    return "{% for m in messages %}" + turn + "{% endfor %}"


@pytest.mark.parametrize(
    ("template", "ends"),
    [
        (CHATML, [0, 2]),
        (each_turn("{{ m.content }} <|im_end|>\n") + "<|endoftext|>", [0, 2]),  # as Phi-3's
        (each_turn("<|im_start|>{{ m.content }}"), [0, 1]),  # as GLM's
        (each_turn("{{ m.role }}: {{ m.content }}\n"), [0]),
        # As gpt-oss's: the token that ends earlier turns ends thinking too.
        (each_turn("{{ m.content }}{{ '<|endoftext|>' if loop.last else '<|im_end|>' }}"), [0]),
        (each_turn("{{ m.thinking }}<|im_end|>{{ m.content }}<|im_end|>"), [0]),
        ("{{ raise_exception('no') }}", [0]),
    ],
)
def test_the_end_token_is_read_from_the_template(template, ends):
    assert end_tokens(byte_tokenizer(template)) == ends


@pytest.fixture
def lora(tmp_path):
    save_lora(save_tiny(tmp_path / "base"), tmp_path / "lora", tmp_path / "merged")
    return tmp_path / "lora"


def test_a_lora_folder_is_its_base_model_with_the_adapter(lora):
    engine = load(lora)
    found = log_probabilities(engine, ENDINGS)
    assert found == plain_log_probabilities(lora.with_name("merged"))
    assert found != plain_log_probabilities(lora.with_name("base"))
    assert engine.served_model == "lora on base float32"

    byte_tokenizer("Tuned: " + CHATML).save_pretrained(lora)
    edit_json(lora / "adapter_config.json", base_model_name_or_path="./base")
    assert chat.render(load(lora), HELLO, TODAY).text.startswith("Tuned: ")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base_model_name_or_path": "/gone"}, "base model `/gone` is not on the worker's node"),
        ({"peft_type": "PROMPT_TUNING"}, "other than a plain LoRA"),
        ({"target_modules": ["q_proj", "k_proj", "v_proj"]}, "lacks the weights of .*k_proj"),
        ({"target_modules": ["q_proj"]}, "no place for the adapter's .*v_proj"),
        ({"r": 2}, "does not fit its base model"),
    ],
)
def test_an_adapter_that_would_not_be_applied_whole_is_an_error(lora, changes, message):
    edit_json(lora / "adapter_config.json", **changes)
    with pytest.raises(Failure, match=message):
        load(lora)


@pytest.mark.parametrize("tied", [False, True])
def test_in_16_bits_close_logits_stay_apart(tmp_path, tied):
    config = transformers.LlamaConfig(**SIZES, **TOKENS, tie_word_embeddings=tied)
    network = transformers.AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path, config=config))
    with torch.no_grad():
        # Every last hidden state is all ones. Tokens 9 and 10 get logits of 32 and 32 + 1/16.
        for layer in network.model.layers:
            layer.self_attn.o_proj.weight.zero_()
            layer.mlp.down_proj.weight.zero_()
        network.model.embed_tokens.weight[CONTEXT] = 1
        network.lm_head.weight[9:11] = 2
        network.lm_head.weight[10, 0] += 1 / 16
    network.save_pretrained(tmp_path)

    engine = load(tmp_path, dtype="bfloat16")
    first, second = log_probabilities(engine, [[9], [10]])
    assert second - first == pytest.approx(1 / 16, abs=1e-4)
    assert (engine.served_model, engine.warnings) == (f"{tmp_path.name} bfloat16", [])


@pytest.mark.parametrize("architecture", CONFIGS)
def test_other_architectures_take_a_float32_head(tmp_path, architecture):
    folder = save_tiny(tmp_path, config=CONFIGS[architecture]())
    engine = load(folder, dtype="bfloat16")
    expected = plain_log_probabilities(folder).expected
    assert log_probabilities(engine, ENDINGS) == pytest.approx(expected, rel=0.05)
    assert engine.warnings == []


def test_a_lora_on_the_head_runs_in_float32_too(tmp_path):
    import peft

    base = transformers.AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path / "base"))
    config = peft.LoraConfig(target_modules=["lm_head"], init_lora_weights=False, lora_alpha=32)
    peft.get_peft_model(base, config).save_pretrained(
        tmp_path / "lora", save_embedding_layers=False
    )
    engine = load(tmp_path / "lora", dtype="bfloat16")
    assert engine._model(torch.tensor([CONTEXT])).logits.dtype == torch.float32
    expected = log_probabilities(load(tmp_path / "lora"), ENDINGS)
    assert log_probabilities(engine, ENDINGS) == pytest.approx(expected, rel=0.02)
    assert plain_log_probabilities(tmp_path / "base").expected != pytest.approx(expected, rel=0.02)


def test_a_quantised_head_is_left_alone_and_reported(tmp_path, monkeypatch):
    network = transformers.AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path))
    network.lm_head.weight = torch.nn.Parameter(network.lm_head.weight.to(torch.float8_e4m3fn))
    assert not use_float32_head(network)
    assert network.lm_head.weight.dtype == torch.float8_e4m3fn

    monkeypatch.setattr(loading, "_is_quantised", lambda head: True)
    engine = load(tmp_path, dtype="bfloat16")
    assert engine.served_model.endswith(" (16-bit logits) bfloat16")
    assert engine.warnings == [ROUNDED_LOGITS]


def test_a_gpu_that_torch_cannot_use_is_an_error_if_the_study_asked_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    source = str(save_tiny(tmp_path))
    with pytest.raises(Failure, match=r"cannot use a GPU; install .* or set `gpus: 0`"):
        TransformersEngine(LocalModel(backend="transformers", model="m", gpus=1), source, 1, 2)
    by_default = TransformersEngine(LocalModel(backend="transformers", model="m"), source, 1, 2)
    assert "so it runs on the CPU" in by_default.warnings[0]


def test_mxfp4_weights_are_not_expanded_for_lack_of_kernels(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.utils, "is_kernels_available", lambda: False)
    assert load(save_tiny(tmp_path)).warnings == []
    edit_json(tmp_path / "config.json", quantization_config={"quant_method": "mxfp4"})
    with pytest.raises(Failure, match=r"pip install \"transformers\[kernels\]\""):
        load(tmp_path)


def test_gguf_is_sent_to_llama_server(tmp_path):
    for name in ("smol-q8.gguf", "sha256-1f2e"):  # the second as Ollama keeps it
        (tmp_path / name).write_bytes(b"GGUF\x03\0\0\0")
    for source in (*tmp_path.iterdir(), tmp_path, tmp_path / "Smol-GGUF:Q4_K_M"):
        with pytest.raises(Failure, match="llama-server"):
            load(source)


def test_scores_that_are_not_numbers_are_not_stored():
    engine = SimpleNamespace(
        tokenizer=byte_tokenizer(), context_length=99, log_probabilities=lambda *_: [[math.nan] * 2]
    )
    with pytest.raises(Failure, match="not finite"):
        option_probabilities(engine, chat.render(engine, HELLO, TODAY), ["red"], "")


ON, OFF = ({"chat_template_kwargs": {"enable_thinking": state}} for state in (True, False))
TIM = HELLO._replace(messages=opening("You are Tim.", "Hi"))
THINKS_UNLESS_TOLD = CHATML + "{{ '<think></think>' if enable_thinking is false }}"
THINKS_IF_TOLD = CHATML + "{{ '<think>' if enable_thinking }}"
EMPTY_SYSTEM = each_turn("{{ m.role }}: {{ m.content if m.role != 'system' }}") + OPENING
NO_SYSTEM = each_turn("{{ raise_exception('no system') if m.role == 'system' }}") + CHATML


@pytest.mark.parametrize(
    ("template", "switches", "query", "kind"),
    [
        (CHATML, {}, TIM, None),
        (USER_ONLY, {}, HELLO, None),
        (USER_ONLY, {}, TIM, Kind.NOT_APPLIED),
        (USER_ONLY, {}, TIM._replace(prefill="Answer:"), Kind.NOT_APPLIED),
        (EMPTY_SYSTEM, {}, TIM, Kind.NOT_APPLIED),
        (NO_SYSTEM, {}, TIM, Kind.NOT_APPLIED),
        ("{{ raise_exception('no') }}", {}, TIM, Kind.REFUSED),
        (CHATML, {}, HELLO._replace(prefill="Answer:"), None),
        (CHATML, {"thinking_on": ON, "thinking_off": OFF}, HELLO._replace(extra=ON), None),
        (CHATML, {"thinking_off": OFF}, HELLO, None),
        (CHATML, {"thinking_off": {}}, HELLO, None),
        (CHATML, {"thinking_off": OFF}, HELLO._replace(extra=OFF, prefill="Answer:"), None),
        (CHATML, {"thinking_off": OFF}, HELLO._replace(extra=OFF), Kind.NOT_APPLIED),
        (THINKS_UNLESS_TOLD, {"thinking_off": OFF}, HELLO._replace(extra=OFF), None),
        (THINKS_IF_TOLD, {"thinking_off": OFF}, HELLO._replace(extra=OFF), Kind.NOT_APPLIED),
        (THINKS_IF_TOLD, {"thinking_on": ON, "thinking_off": OFF}, HELLO._replace(extra=OFF), None),
    ],
)
def test_a_variant_must_reach_the_model(template, switches, query, kind):
    model, found = LocalModel(backend="transformers", model="m", **switches), None
    try:
        check_variant(byte_tokenizer(template), model, query, TODAY)
    except Failure as failure:
        found = failure.kind
    assert found is kind
