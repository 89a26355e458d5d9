"""Model folders as people have them, loaded by the transformers engine."""

import pytest
import torch
import transformers

from pipeline.backends.failure import Failure
from pipeline.backends.local import chat
from pipeline.backends.local.checkpoint import check_checkpoint_files
from pipeline.backends.local.engine import ROUNDED_LOGITS_WARNING
from pipeline.backends.local.transformers import loading
from pipeline.backends.local.transformers.loading import use_float32_head
from pipeline.backends.local.weights import ModelWeights
from tests.support.local_models import (
    CHATML,
    HELLO,
    SIZES,
    TODAY,
    TOKENS,
    byte_tokenizer,
    edit_json,
    save_lora,
    save_tiny,
)
from tests.support.tiny_networks import draw_samples, load_engine

pytestmark = pytest.mark.slow


CONTEXT = [5, 6, 7, 8]
CONTINUATIONS = [[9, 10, 11], [12, 13], [14]]


@torch.inference_mode()
def plain_log_probabilities(folder):
    """Return the continuations' scores by plain forward passes, for comparing with `==`."""
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    totals = []
    for continuation in CONTINUATIONS:
        ids = torch.tensor([*CONTEXT, *continuation])
        logs = network(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
        totals.append(logs[-len(continuation) :].sum().item())
    return pytest.approx(totals, abs=1e-4)


def log_probabilities(engine, continuations):
    return engine.log_probabilities([(CONTEXT, list(map(tuple, continuations)))])[0]


def gemma_4():
    """Return Gemma 4 as published: a text model within a multimodal one, and layers that share keys."""
    text = SIZES | TOKENS | {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "pad_token_id": 0}
    text |= {"layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": 3}
    text |= {"head_dim": 8, "global_head_dim": 16}
    text |= {"vocab_size_per_layer_input": 259, "hidden_size_per_layer_input": 8}
    return transformers.Gemma4Config(text_config=text)


RECURRENT = {"hidden_size": 16, "num_hidden_layers": 2, **TOKENS}
ARCHITECTURE_CONFIGS = {
    "gemma4": gemma_4,
    "mamba": lambda: transformers.MambaConfig(**RECURRENT, initializer_range=0.5),
    "rwkv": lambda: transformers.RwkvConfig(**RECURRENT),
    "mixtral": lambda: transformers.MixtralConfig(**SIZES, **TOKENS, num_local_experts=2),
    "tied": lambda: transformers.LlamaConfig(**SIZES, **TOKENS, tie_word_embeddings=True),
}


@pytest.mark.parametrize("architecture", ARCHITECTURE_CONFIGS)
def test_other_architectures_load_score_and_sample(tmp_path, architecture):
    engine = load_engine(save_tiny(tmp_path, config=ARCHITECTURE_CONFIGS[architecture]()))
    assert log_probabilities(engine, CONTINUATIONS) == plain_log_probabilities(tmp_path)
    assert len(draw_samples(engine, CONTEXT, count=5, max_tokens=3)) == 5
    check_checkpoint_files(
        ModelWeights(str(tmp_path), None)
    )  # nor does vLLM's check take it for incomplete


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
        load_engine(folder)
    assert not ran.exists()
    engine = load_engine(folder, engine={"trust_remote_code": True})
    assert chat.render_prompt(engine, HELLO, TODAY).text == "<|im_start|>Hi<|im_end|>"


@pytest.fixture
def lora(tmp_path):
    save_lora(save_tiny(tmp_path / "base"), tmp_path / "lora", tmp_path / "merged")
    return tmp_path / "lora"


def test_a_lora_folder_is_its_base_model_with_the_adapter(lora):
    engine = load_engine(lora)
    scores = log_probabilities(engine, CONTINUATIONS)
    assert scores == plain_log_probabilities(lora.with_name("merged"))
    assert scores != plain_log_probabilities(lora.with_name("base"))
    assert engine.served_model == "lora on base float32"

    byte_tokenizer("Tuned: " + CHATML).save_pretrained(lora)
    edit_json(lora / "adapter_config.json", base_model_name_or_path="./base")
    assert chat.render_prompt(load_engine(lora), HELLO, TODAY).text.startswith("Tuned: ")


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
        load_engine(lora)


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

    engine = load_engine(tmp_path, dtype="bfloat16")
    first, second = log_probabilities(engine, [[9], [10]])
    assert second - first == pytest.approx(1 / 16, abs=1e-4)
    assert (engine.served_model, engine.warnings) == (f"{tmp_path.name} bfloat16", [])


@pytest.mark.parametrize("architecture", ARCHITECTURE_CONFIGS)
def test_other_architectures_take_a_float32_head(tmp_path, architecture):
    folder = save_tiny(tmp_path, config=ARCHITECTURE_CONFIGS[architecture]())
    engine = load_engine(folder, dtype="bfloat16")
    expected = plain_log_probabilities(folder).expected
    assert log_probabilities(engine, CONTINUATIONS) == pytest.approx(expected, rel=0.05)
    is_paged = architecture in ("mixtral", "tied")
    assert len(engine.warnings) == (0 if is_paged else 1)
    assert all("one prompt at a time" in warning for warning in engine.warnings)


def test_a_lora_on_the_head_runs_in_float32_too(tmp_path):
    import peft

    base = transformers.AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path / "base"))
    config = peft.LoraConfig(target_modules=["lm_head"], init_lora_weights=False, lora_alpha=32)
    peft.get_peft_model(base, config).save_pretrained(
        tmp_path / "lora", save_embedding_layers=False
    )
    engine = load_engine(tmp_path / "lora", dtype="bfloat16")
    assert engine._network(torch.tensor([CONTEXT])).logits.dtype == torch.float32
    expected = log_probabilities(load_engine(tmp_path / "lora"), CONTINUATIONS)
    assert log_probabilities(engine, CONTINUATIONS) == pytest.approx(expected, rel=0.02)
    assert plain_log_probabilities(tmp_path / "base").expected != pytest.approx(expected, rel=0.02)


def test_a_quantised_head_is_left_alone_and_reported(tmp_path, monkeypatch):
    network = transformers.AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path))
    network.lm_head.weight = torch.nn.Parameter(network.lm_head.weight.to(torch.float8_e4m3fn))
    assert not use_float32_head(network)
    assert network.lm_head.weight.dtype == torch.float8_e4m3fn

    monkeypatch.setattr(loading, "_is_quantised", lambda head: True)
    engine = load_engine(tmp_path, dtype="bfloat16")
    assert engine.served_model.endswith(" (16-bit logits) bfloat16")
    assert engine.warnings == [ROUNDED_LOGITS_WARNING]


def test_mxfp4_weights_are_not_expanded_for_lack_of_kernels(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.utils, "is_kernels_available", lambda: False)
    assert load_engine(save_tiny(tmp_path)).warnings == []
    edit_json(tmp_path / "config.json", quantization_config={"quant_method": "mxfp4"})
    with pytest.raises(Failure, match=r"pip install \"transformers\[kernels\]\""):
        load_engine(tmp_path)
