"""Every argument that the `vllm` engine passes to vLLM.

tests/backends/local/test_vllm_arguments.py runs them through the newest vLLM that pyproject.toml allows.
"""

import dataclasses
import secrets
from typing import Any, get_args

from vllm import EngineArgs, SamplingParams
from vllm.config import ModelConfig
from vllm.config.lora import LoRAConfig, MaxLoRARanks
from vllm.lora.peft_helper import PEFTHelper
from vllm.sampling_params import RequestOutputKind

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.engine import WHOLE_DISTRIBUTION
from pipeline.backends.local.weights import MERGE_IT, Weights
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS

_PROMPT_ALLOWANCE = 4096  # tokens of the default context, beside those of the longest reply
# vLLM refuses over 128 stop tokens. It counts them again after it has added the model's own.
_MOST_STOP_TOKENS = 96


def engine_arguments(
    model: LocalModel, weights: Weights, gpus: int, longest_reply: int
) -> dict[str, Any]:
    """Return the arguments of `vllm.LLM`. The model's `engine` field overrides the defaults."""
    if model.engine.get("watermark_config") is not None:
        raise Failure(
            Kind.MODEL_STOPPED,
            "a watermark would change its distribution; remove `watermark_config` from `engine`",
        )
    arguments: dict[str, Any] = {
        "model": weights.source,
        "revision": weights.revision,
        "dtype": model.dtype or "auto",
        "seed": secrets.randbits(31),  # its default is 0 in every process
        "tensor_parallel_size": max(1, gpus),
        "enable_prefix_caching": True,
        "use_tqdm_on_load": False,
    }
    if gpus > 1:
        arguments["distributed_executor_backend"] = "mp"
    arguments |= _lora_arguments(weights) | model.engine
    # In bfloat16, a logit of 16 or more is rounded to the nearest 0.125.
    overrides: dict[str, Any] = {"head_dtype": "float32"} | (arguments.get("hf_overrides") or {})
    arguments["hf_overrides"] = overrides
    config = _model_config(arguments)
    # vLLM builds a multimodal checkpoint's language model from its nested config alone.
    if config.hf_text_config is getattr(config.hf_config, "text_config", None):
        nested = {"head_dtype": overrides["head_dtype"]} | overrides.get("text_config", {})
        overrides["text_config"] = nested
    if arguments.get("max_model_len") is None:
        # vLLM's default is the model's whole context, whose cache may not fit. Its `auto` takes
        # what fits, so where replies are cut off would depend on the GPU and on what else uses it.
        wanted = max(longest_reply, DEFAULT_MAX_TOKENS) + _PROMPT_ALLOWANCE
        arguments["max_model_len"] = min(wanted, config.max_model_len)
    return arguments


def with_the_models_own_head(arguments: dict[str, Any]) -> dict[str, Any]:
    overrides = arguments["hf_overrides"] | {"head_dtype": "model"}
    if "text_config" in overrides:
        overrides["text_config"] = overrides["text_config"] | {"head_dtype": "model"}
    return arguments | {"hf_overrides": overrides}


def sample_parameters(sampling: dict[str, Any], end_tokens: list[int]) -> Any:
    return _parameters(
        **sampling, stop_token_ids=end_tokens, output_kind=RequestOutputKind.FINAL_ONLY
    )


def line_parameters(max_tokens: int, end_tokens: list[int], line_ends: list[int]) -> Any:
    """Return parameters that stop at the commonest line ends. The caller must cut at the others."""
    # A vocabulary has up to thousands of them, and the common ones have the lowest ids.
    stop_tokens = [*end_tokens, *sorted(line_ends)][:_MOST_STOP_TOKENS]
    return _parameters(
        **WHOLE_DISTRIBUTION, max_tokens=max_tokens, stop_token_ids=stop_tokens, logprobs=0
    )


def score_parameters(tokens: list[int]) -> Any:
    """Return parameters that ask for the log-probability of each token as the next one."""
    return _parameters(**WHOLE_DISTRIBUTION, max_tokens=1, logprob_token_ids=tokens)


def _parameters(**fields: Any) -> Any:
    # Explicit parameters inherit nothing from the model's generation config but its end tokens.
    return SamplingParams(**fields, detokenize=False, watermarking=False)


def _model_config(arguments: dict[str, Any]) -> Any:
    """Return the model as vLLM would configure it. Its context allows for rope scaling."""
    shared = _field_names(EngineArgs) & _field_names(ModelConfig)
    about_the_model = {name: value for name, value in arguments.items() if name in shared}
    return EngineArgs(**about_the_model).create_model_config()


def _field_names(config_class: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(config_class)}


def _lora_arguments(weights: Weights) -> dict[str, Any]:
    if (adapter := weights.adapter) is None:
        return {}
    allowed = get_args(MaxLoRARanks)
    rank = next((rank for rank in allowed if rank >= adapter.rank), allowed[-1])
    try:  # vLLM checks this only at the first request, and dies of it
        PEFTHelper.from_local_dir(str(adapter.folder), None).validate_legal(
            LoRAConfig(max_lora_rank=rank)
        )
    except ValueError as error:
        raise Failure(
            Kind.MODEL_STOPPED,
            f"vLLM cannot run its adapter ({error}); use backend transformers, or {MERGE_IT}",
        ) from error
    return {"enable_lora": True, "max_lora_rank": rank, "tokenizer": weights.tokenizer[0]}
