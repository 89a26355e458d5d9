"""Small model folders, tokenizers and chat templates, made as people's tools make them."""

import json
import shutil
from datetime import datetime

import torch
import transformers
from safetensors.torch import load_file, save_file
from scipy import stats
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from pipeline.backends.local import exact
from pipeline.backends.protocol import Query
from storage.prompts import first_turn

TODAY = datetime(2026, 1, 2)
HELLO = Query(first_turn(None, "Hi"), "", {}, {})

TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
OPENING = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
CHATML = "{% for m in messages %}" + TURN + "{% endfor %}" + OPENING
USER_ONLY = "{% for m in messages if m.role == 'user' %}" + TURN + "{% endfor %}" + OPENING

# The configuration of a tiny model that goes with `byte_tokenizer`.
TOKENS = {"vocab_size": 259, "eos_token_id": 0, "bos_token_id": None, "pad_token_id": None}
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.2,
}


def each_turn(turn):
    """Return a chat template that renders `turn` for each message `m`."""
    return "{% for m in messages %}" + turn + "{% endfor %}"


def option_probabilities(engine, context, options, prefix, kind="choice"):
    """Return the exact method's probability of each option after a rendered prompt."""
    listed = exact.encode_options(engine, context, options, prefix, kind)
    (logs,) = engine.log_probabilities([(listed.prompt_tokens, listed.continuations)])
    return exact.sum_by_option(listed, logs)


def byte_tokenizer(template=CHATML):
    """Return a tokenizer with three special tokens, numbered 0 to 2, and one for each byte."""
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    pieces = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    bytewise = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, []))
    bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = decoders.ByteLevel()
    bytewise.add_special_tokens(specials)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytewise, eos_token="<|endoftext|>", chat_template=template
    )


def save_tiny(folder, template=CHATML, config=None):
    """Save a model with random weights, and return its folder.

    As in many fine-tunes, only its chat template names the end token `<|im_end|>`.
    """
    torch.manual_seed(1)
    config = config or transformers.LlamaConfig(**SIZES, **TOKENS)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    byte_tokenizer(template).save_pretrained(folder)
    return folder


def save_lora(base, adapter, merged, rank=4, size=0.3):
    """Save an adapter in PEFT's format, and the same model merged, computed without PEFT."""
    torch.manual_seed(2)
    weights = load_file(base / "model.safetensors")
    factors = {}
    for name in [name for name in weights if name.endswith(("q_proj.weight", "v_proj.weight"))]:
        outputs, inputs = weights[name].shape
        a = size * torch.randn(rank, inputs)
        b = size * torch.randn(outputs, rank)
        module = f"base_model.model.{name.removesuffix('.weight')}"
        factors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
        weights[name] = weights[name].float() + 2 * b @ a
    shutil.copytree(base, merged)
    save_file(weights, merged / "model.safetensors", {"format": "pt"})
    adapter.mkdir()
    save_file(factors, adapter / "adapter_model.safetensors", {"format": "pt"})
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": rank, "lora_alpha": 2 * rank}
    config |= {"target_modules": ["q_proj", "v_proj"], "base_model_name_or_path": str(base)}
    (adapter / "adapter_config.json").write_text(json.dumps(config))


def drop_weights(folder, part):
    """Remove from a saved model every weight whose name contains `part`."""
    (file,) = folder.glob("*.safetensors")
    kept = {name: value.clone() for name, value in load_file(file).items() if part not in name}
    save_file(kept, file, {"format": "pt"})


def edit_json(file, **changes):
    """Set some top-level keys of a JSON file."""
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def assert_samples_converge_to_exact(project, options):
    """Assert that pre-filled replies which begin with an option have the exact method's shares."""
    spellings = "|".join(f"{option}|{option.capitalize()}" for option in options)
    replies = project.samples().filter(variant="immediate", role="actor", scenario="colour")["text"]
    chosen = replies.str.extract(rf"^ ({spellings})").str.to_lowercase().drop_nulls()
    counts = dict(chosen.value_counts().rows())
    shares = project.table("distributions").filter(method="exact", role="actor", scenario="colour")
    seen = [counts.get(label, 0) for label in shares["label"]]
    assert sum(seen) > 30
    assert stats.chisquare(seen, shares["probability"].to_numpy() * sum(seen)).pvalue > 1e-5
