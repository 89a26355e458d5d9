"""Loading a model and its tokenizer with transformers: all of the weights, or an error."""

import importlib.util
from typing import Any

import torch
import transformers

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.checkpoint import refuse_missing
from pipeline.backends.local.weights import MERGE_IT, Adapter, Weights
from pipeline.backends.model_entry import LocalModel

# The arguments of `from_pretrained` that say which files to take, and whether to run their code.
_FOR_THE_TOKENIZER_TOO = {
    "cache_dir",
    "code_revision",
    "gguf_file",
    "local_files_only",
    "subfolder",
    "token",
    "trust_remote_code",
}
_NO_REMOTE_CODE = {"trust_remote_code": False}  # left unset, transformers asks on the terminal


def load_tokenizer(model: LocalModel, weights: Weights) -> Any:
    source, revision = weights.tokenizer
    arguments = _file_arguments(model)
    return _from_pretrained(transformers.AutoTokenizer, source, revision=revision, **arguments)


def load_network(model: LocalModel, weights: Weights, dtype: str) -> Any:
    _check_kernels(model, weights)
    network, report = _from_pretrained(
        transformers.AutoModelForCausalLM,
        weights.source,
        revision=weights.revision,
        dtype=dtype,
        **model.engine | {"output_loading_info": True},
    )
    refuse_missing([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])])
    return _with_adapter(network, weights.adapter) if weights.adapter else network


def use_float32_head(network: Any) -> bool:
    """Make the output layer compute in float32. Return False if it is quantised, and so cannot.

    In bfloat16, a logit of 16 or more is rounded to the nearest 0.125.
    """
    head = network.get_output_embeddings()
    if head is None or _is_quantised(head):
        return False
    for layer in head.modules():  # a LoRA on the head has several
        for name, weight in list(layer.named_parameters(recurse=False)):
            # A new parameter, since the input embeddings may share the old one.
            setattr(layer, name, torch.nn.Parameter(weight.float(), requires_grad=False))
    head.register_forward_pre_hook(lambda _, inputs: (inputs[0].float(), *inputs[1:]))
    return True


def _is_quantised(layer: Any) -> bool:
    # Quantisers keep weights in buffers, in tensor subclasses, or in types of under 16 bits.
    plain_types = (torch.float32, torch.bfloat16, torch.float16)
    return bool(list(layer.buffers())) or any(
        type(weight) is not torch.nn.Parameter or weight.dtype not in plain_types
        for weight in layer.parameters()
    )


def _check_kernels(model: LocalModel, weights: Weights) -> None:
    """Refuse MXFP4 weights that transformers would expand, as gpt-oss-20b's from 13 GB to 42 GB."""
    if transformers.utils.is_kernels_available() or "quantization_config" in model.engine:
        return
    config = _from_pretrained(
        transformers.AutoConfig, weights.source, revision=weights.revision, **_file_arguments(model)
    )
    quantisation = getattr(config, "quantization_config", None) or {}
    if quantisation.get("quant_method") == "mxfp4" and not quantisation.get("dequantize"):
        raise Failure(
            Kind.MODEL_STOPPED,
            "without the `kernels` package, its MXFP4 weights would take over three times the "
            'memory; use backend vllm, or run: pip install "transformers[kernels]"',
        )


def _file_arguments(model: LocalModel) -> dict[str, Any]:
    return {key: model.engine[key] for key in model.engine.keys() & _FOR_THE_TOKENIZER_TOO}


def _from_pretrained(auto_class: Any, source: str, **arguments: Any) -> Any:
    try:
        return auto_class.from_pretrained(source, **_NO_REMOTE_CODE | arguments)
    except ValueError as error:
        if "trust_remote_code" not in str(error) or arguments.get("trust_remote_code"):
            raise
        raise Failure(
            Kind.MODEL_STOPPED,
            "it needs to run code of its own; if you trust that code, give this model "
            "`engine: {trust_remote_code: true}`",
        ) from error


def _with_adapter(network: Any, adapter: Adapter) -> Any:
    if not importlib.util.find_spec("peft"):
        raise Failure(Kind.MODEL_STOPPED, "a LoRA adapter needs peft; run: pip install peft")
    import peft

    tuned = peft.PeftModel(network, peft.PeftConfig.from_pretrained(str(adapter.folder)))
    try:
        report = tuned.load_adapter(str(adapter.folder), "default", torch_device="cpu")
    except RuntimeError as error:
        raise Failure(
            Kind.MODEL_STOPPED,
            f"its adapter does not fit its base model ({' '.join(str(error).split())[:300]}); "
            f"check `base_model_name_or_path`, or if it adds tokens, {MERGE_IT}",
        ) from error
    refuse_missing(report.missing_keys)
    if report.unexpected_keys:
        raise Failure(
            Kind.MODEL_STOPPED,
            f"its base model has no place for the adapter's {report.unexpected_keys[0]}; check "
            f"`base_model_name_or_path`, or {MERGE_IT}",
        )
    # Its layers stay in the model unmerged: in 16 bits, a merge rounds small changes away.
    return tuned.get_base_model()
