"""Build every argument that the `vllm` engine passes to vLLM: for its start, and for each request.

tests/backends/local/test_vllm_arguments.py runs them through the newest vLLM that pyproject.toml
allows. The "head" is the model's output layer.
"""

import dataclasses
import secrets
from typing import Any, get_args

from vllm import EngineArgs, SamplingParams
from vllm.config import ModelConfig
from vllm.config.lora import LoRAConfig, MaxLoRARanks
from vllm.lora.peft_helper import PEFTHelper
from vllm.sampling_params import RequestOutputKind

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local.engine import NEUTRAL_SAMPLING
from pipeline.backends.local.weights import MERGE_ADAPTER_ADVICE, ModelWeights
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS

_PROMPT_ALLOWANCE = 4096  # the default context has this many tokens besides the longest reply's
# vLLM refuses over 128 stop tokens, and counts them again after it has added the model's own. This
# limit leaves room for those.
_MAX_STOP_TOKENS = 96


def engine_arguments(
    model: LocalModel, weights: ModelWeights, gpus: int, longest_reply: int
) -> dict[str, Any]:
    """Return the arguments of `vllm.LLM`. The model's `engine` field overrides the defaults.

    `gpus` is how many GPUs are reserved for this copy of the model. `longest_reply` is the study's
    highest token cap, which sets the default context length.
    """
    if model.engine.get("watermark_config") is not None:
        raise Failure(
            FailureKind.MODEL_STOPPED,
            "a watermark would change its distribution; remove `watermark_config` from `engine`",
        )
    arguments: dict[str, Any] = {
        "model": weights.source,
        "revision": weights.revision,
        "dtype": model.dtype or "auto",
        "seed": secrets.randbits(31),  # vLLM's default is 0 in every process
        "tensor_parallel_size": max(1, gpus),
        "enable_prefix_caching": True,
        "use_tqdm_on_load": False,
    }
    if gpus > 1:
        arguments["distributed_executor_backend"] = "mp"
    arguments |= _lora_arguments(weights)
    arguments |= model.engine

    # The head runs in float32. In bfloat16, a logit of 16 or more is rounded to the nearest 0.125.
    overrides: dict[str, Any] = {"head_dtype": "float32"} | (arguments.get("hf_overrides") or {})
    arguments["hf_overrides"] = overrides  # the same dict, so the change below reaches it too
    config = _model_config(arguments)
    is_multimodal = config.hf_text_config is getattr(config.hf_config, "text_config", None)
    if is_multimodal:  # vLLM builds its language model from the nested config alone
        text_overrides = overrides.get("text_config", {})
        overrides["text_config"] = {"head_dtype": overrides["head_dtype"]} | text_overrides

    if arguments.get("max_model_len") is None:
        # vLLM's default is the model's whole context, whose cache may not fit. Its `auto` takes
        # what fits, so where replies are cut off would depend on the GPU and on what else uses it.
        wanted_length = max(longest_reply, DEFAULT_MAX_TOKENS) + _PROMPT_ALLOWANCE
        arguments["max_model_len"] = min(wanted_length, config.max_model_len)
    return arguments


def without_float32_head(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of the arguments of `vllm.LLM` that leaves the head in the model's own dtype."""
    overrides = arguments["hf_overrides"] | {"head_dtype": "model"}
    if "text_config" in overrides:
        overrides["text_config"] = overrides["text_config"] | {"head_dtype": "model"}
    return arguments | {"hf_overrides": overrides}


def sample_parameters(sampling: dict[str, Any], end_tokens: list[int]) -> Any:
    """Return the parameters of a request for one sample, which is reported only when it ends."""
    if "stop" in sampling:
        # vLLM finds stop texts only if it decodes, and one of them may be a special token.
        sampling = sampling | {
            "stop": list(sampling["stop"]),
            "detokenize": True,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
        }
    return _sampling_params(
        **sampling, stop_token_ids=end_tokens, output_kind=RequestOutputKind.FINAL_ONLY
    )


def completion_parameters(max_tokens: int, end_tokens: list[int], newline_tokens: list[int]) -> Any:
    """Return the parameters of a request for one line of text, with each token's log-probability.

    It stops only at the commonest newline tokens, so the caller must trim the text at any other.
    """
    # A vocabulary has up to thousands of newline tokens, and the common ones have the lowest ids.
    stop_tokens = [*end_tokens, *sorted(newline_tokens)][:_MAX_STOP_TOKENS]
    # To vLLM, `logprobs=0` means each drawn token's own log-probability and no others.
    return _sampling_params(
        **NEUTRAL_SAMPLING, max_tokens=max_tokens, stop_token_ids=stop_tokens, logprobs=0
    )


def score_parameters(tokens: list[int]) -> Any:
    """Return parameters that ask for the log-probability of each token as the next one."""
    return _sampling_params(**NEUTRAL_SAMPLING, max_tokens=1, logprob_token_ids=tokens)


def _sampling_params(**fields: Any) -> Any:
    """Return vLLM's parameters for a request that gives tokens only, with no watermark."""
    # Explicit parameters inherit nothing from the model's generation config but its end tokens.
    fields.setdefault("detokenize", False)
    return SamplingParams(**fields, watermarking=False)


def _model_config(arguments: dict[str, Any]) -> Any:
    """Return the model's config as vLLM would make it. Its context allows for rope scaling."""
    model_fields = _field_names(EngineArgs) & _field_names(ModelConfig)
    model_arguments = {name: value for name, value in arguments.items() if name in model_fields}
    return EngineArgs(**model_arguments).create_model_config()


def _field_names(config_class: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(config_class)}


def _lora_arguments(weights: ModelWeights) -> dict[str, Any]:
    """Return the arguments that an adapter needs, if there is one. Raise a Failure if it cannot run."""
    adapter = weights.adapter
    if adapter is None:
        return {}
    allowed_ranks = get_args(MaxLoRARanks)  # in rising order
    max_rank = next((rank for rank in allowed_ranks if rank >= adapter.max_rank), allowed_ranks[-1])
    try:
        # vLLM itself validates the adapter only at the first request, and then crashes.
        adapter_config = PEFTHelper.from_local_dir(str(adapter.folder), None)
        adapter_config.validate_legal(LoRAConfig(max_lora_rank=max_rank))
    except ValueError as error:
        raise Failure(
            FailureKind.MODEL_STOPPED,
            f"vLLM cannot run its adapter ({error}); use backend transformers, or "
            f"{MERGE_ADAPTER_ADVICE}",
        ) from error
    tokenizer_source, _ = weights.tokenizer_location()
    return {"enable_lora": True, "max_lora_rank": max_rank, "tokenizer": tokenizer_source}
