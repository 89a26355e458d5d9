"""Load a model and its tokenizer with transformers, and choose the model's device and dtype.

A model loads with all of its weights, or not at all. In this package, `model` is a study's entry for
a model, whose `engine` field holds arguments for `from_pretrained`. `network` is the torch module.
"""

import importlib.util
from typing import Any

import torch
import transformers

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local.checkpoint import refuse_missing_weights
from pipeline.backends.local.weights import MERGE_ADAPTER_ADVICE, LoraAdapter, ModelWeights
from pipeline.backends.model_entry import LocalModel

# The arguments of `from_pretrained` that say which files to take, and whether to run their code.
# They apply to the tokenizer and the configuration too.
_FILE_ARGUMENTS = {
    "cache_dir",
    "code_revision",
    "gguf_file",
    "local_files_only",
    "subfolder",
    "token",
    "trust_remote_code",
}
_UNQUANTISED_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_MAX_CAUSE_CHARACTERS = 300


def choose_device(model: LocalModel, reserved_gpus: int) -> str:
    """Return `cuda` if a usable GPU is reserved, else an Apple GPU (`mps`), else `cpu`.

    An Apple GPU needs no reservation, so it is used unless the study says `gpus: 0`.
    """
    if reserved_gpus and torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available() and model.gpus != 0:
        return "mps"
    return "cpu"


def default_dtype(device: str) -> str:
    """Return the dtype for a model on this device, if its study names none."""
    if device == "cpu":
        return "float32"  # most CPUs only emulate 16-bit arithmetic, at a fraction of the speed
    if device == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return "float16"
    return "bfloat16"


def load_tokenizer(model: LocalModel, weights: ModelWeights) -> Any:
    """Return the model's tokenizer, or its adapter's if that has one."""
    source, revision = weights.tokenizer_location()
    return _from_pretrained(
        transformers.AutoTokenizer, source, revision=revision, **_file_arguments(model)
    )


def load_network(model: LocalModel, weights: ModelWeights, dtype: str) -> Any:
    """Return the torch module with any adapter applied. Raise a Failure if it lacks weights."""
    _check_mxfp4_kernels(model, weights)
    network, report = _from_pretrained(
        transformers.AutoModelForCausalLM,
        weights.source,
        revision=weights.revision,
        dtype=dtype,
        **(model.engine | {"output_loading_info": True}),
    )
    wrongly_shaped = [name for name, *_ in report["mismatched_keys"]]
    refuse_missing_weights([*report["missing_keys"], *wrongly_shaped])
    if weights.adapter:
        return _apply_adapter(network, weights.adapter)
    return network


def use_float32_head(network: Any) -> bool:
    """Make the output layer compute in float32. Return False if it is quantised, and so cannot.

    In bfloat16, a logit of 16 or more is rounded to the nearest 0.125.
    """
    head = network.get_output_embeddings()
    if head is None or _is_quantised(head):
        return False
    for layer in head.modules():  # an output layer with a LoRA adapter has several modules
        for name, weight in list(layer.named_parameters(recurse=False)):
            # This makes a new parameter, since the input embeddings may share the old one.
            setattr(layer, name, torch.nn.Parameter(weight.float(), requires_grad=False))
    head.register_forward_pre_hook(lambda _, inputs: (inputs[0].float(), *inputs[1:]))
    return True


def _is_quantised(layer: Any) -> bool:
    """Return whether a layer keeps weights in buffers, tensor subclasses or types under 16 bits."""
    if list(layer.buffers()):
        return True
    return any(
        type(weight) is not torch.nn.Parameter or weight.dtype not in _UNQUANTISED_DTYPES
        for weight in layer.parameters()
    )


def _check_mxfp4_kernels(model: LocalModel, weights: ModelWeights) -> None:
    """Refuse MXFP4 weights if transformers lacks their kernels, and so would dequantise them.

    That takes gpt-oss-20b from 13 GB to 42 GB.
    """
    if transformers.utils.is_kernels_available() or "quantization_config" in model.engine:
        return
    config = _from_pretrained(
        transformers.AutoConfig, weights.source, revision=weights.revision, **_file_arguments(model)
    )
    quantisation = getattr(config, "quantization_config", None) or {}
    if quantisation.get("quant_method") == "mxfp4" and not quantisation.get("dequantize"):
        raise Failure(
            FailureKind.MODEL_STOPPED,
            "without the `kernels` package, its MXFP4 weights would take over three times the "
            'memory; use backend vllm, or run: pip install "transformers[kernels]"',
        )


def _file_arguments(model: LocalModel) -> dict[str, Any]:
    return {key: value for key, value in model.engine.items() if key in _FILE_ARGUMENTS}


def _from_pretrained(auto_class: Any, source: str, **arguments: Any) -> Any:
    """Call `from_pretrained`, running no code that comes with the model unless the study allows it."""
    # Left unset, `trust_remote_code` would make transformers ask on the terminal.
    arguments.setdefault("trust_remote_code", False)
    try:
        return auto_class.from_pretrained(source, **arguments)
    except ValueError as error:
        if "trust_remote_code" not in str(error) or arguments["trust_remote_code"]:
            raise
        raise Failure(
            FailureKind.MODEL_STOPPED,
            "it needs to run code of its own; if you trust that code, give this model "
            "`engine: {trust_remote_code: true}`",
        ) from error


def _apply_adapter(network: Any, adapter: LoraAdapter) -> Any:
    """Return the network with the adapter's layers in it. Raise a Failure unless all of them fit."""
    if not importlib.util.find_spec("peft"):
        raise Failure(FailureKind.MODEL_STOPPED, "a LoRA adapter needs peft; run: pip install peft")
    import peft

    peft_model = peft.PeftModel(network, peft.PeftConfig.from_pretrained(str(adapter.folder)))
    try:
        report = peft_model.load_adapter(str(adapter.folder), "default", torch_device="cpu")
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:_MAX_CAUSE_CHARACTERS]
        raise Failure(
            FailureKind.MODEL_STOPPED,
            f"its adapter does not fit its base model ({cause}); "
            f"check `base_model_name_or_path`, or if it adds tokens, {MERGE_ADAPTER_ADVICE}",
        ) from error
    refuse_missing_weights(report.missing_keys)
    if report.unexpected_keys:
        raise Failure(
            FailureKind.MODEL_STOPPED,
            f"its base model has no place for the adapter's {report.unexpected_keys[0]}; check "
            f"`base_model_name_or_path`, or {MERGE_ADAPTER_ADVICE}",
        )
    # The adapter's layers stay in the model unmerged: in 16 bits, a merge rounds small changes away.
    return peft_model.get_base_model()
