"""Loading a model and its tokenizer with transformers: all of the weights, or an error."""

import importlib.util
from typing import Any

import transformers

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.checkpoint import refuse_missing
from pipeline.backends.local.weights import MERGE_IT, Adapter, Weights
from pipeline.study.model import LocalModel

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
    arguments = {key: model.engine[key] for key in model.engine.keys() & _FOR_THE_TOKENIZER_TOO}
    return _from_pretrained(transformers.AutoTokenizer, source, revision=revision, **arguments)


def load_network(model: LocalModel, weights: Weights, dtype: str) -> Any:
    network, report = _from_pretrained(
        transformers.AutoModelForCausalLM,
        weights.source,
        revision=weights.revision,
        dtype=dtype,
        **model.engine | {"output_loading_info": True},
    )
    refuse_missing([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])])
    return _with_adapter(network, weights.adapter) if weights.adapter else network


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
