"""The `vllm` engine: one request a sample, so that each is saved as soon as it ends."""

import os
import secrets
from collections.abc import Iterator
from itertools import count
from typing import Any, get_args

from vllm import LLM, SamplingParams
from vllm.config.lora import LoRAConfig, MaxLoRARanks
from vllm.lora.peft_helper import PEFTHelper
from vllm.lora.request import LoRARequest
from vllm.sampling_params import RequestOutputKind

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.checkpoint import check_files
from pipeline.backends.local.engine import Generated, Job
from pipeline.backends.local.tokenizer import end_tokens, unwrapped
from pipeline.backends.local.weights import MERGE_IT, Adapter, Weights, find_weights
from pipeline.study.model import LocalModel


class VllmEngine:
    def __init__(self, model: LocalModel, source: str, gpus: int) -> None:
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
        # vLLM would otherwise listen on the machine's outward address. An engine spans one node.
        os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        weights = find_weights(model, source)
        if on_disk := os.path.isdir(weights.source):
            check_files(weights)
        arguments = {
            "tensor_parallel_size": max(1, gpus),
            "enable_prefix_caching": True,
            "use_tqdm_on_load": False,
            **({"distributed_executor_backend": "mp"} if gpus > 1 else {}),
            **_lora_arguments(weights),
            **model.engine,
        }
        self._llm = LLM(
            weights.source,
            revision=weights.revision,
            dtype=model.dtype or "auto",
            seed=secrets.randbits(31),  # its default is 0 in every process
            **arguments,
        )
        self._engine = self._llm.llm_engine
        self.tokenizer = unwrapped(self._llm.get_tokenizer())
        self._stop_tokens = end_tokens(self.tokenizer)
        self.context_length: int = self._engine.model_config.max_model_len
        self.served_model = weights.versioned_name(model.model, self._engine.model_config.dtype)
        self._requests: dict[str, tuple[int, int]] = {}
        self._ids = count()
        self._lora = None
        if not on_disk:
            check_files(weights)
        if weights.adapter:
            self._apply(weights.adapter)

    def submit(self, job: Job) -> None:
        # Explicit parameters inherit nothing from the model's generation config but its stops.
        parameters = SamplingParams(
            **job.sampling,
            stop_token_ids=self._stop_tokens,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        (prompt,) = self._engine.renderer.render_cmpl([{"prompt_token_ids": job.tokens}])
        for index in job.indices:
            request = f"sample-{next(self._ids)}"
            self._requests[request] = (job.task, index)
            self._engine.add_request(request, prompt, parameters, lora_request=self._lora)

    def busy(self) -> bool:
        return bool(self._requests)

    def unreleased(self) -> int:
        return 0

    def close(self) -> None:
        self._engine.engine_core.shutdown()

    def step(self) -> Iterator[Generated]:
        for output in self._engine.step():
            if not output.finished:
                continue
            tokens, finish = list(output.outputs[0].token_ids), output.outputs[0].finish_reason
            if finish not in ("stop", "length", "repetition"):
                raise RuntimeError(f"vLLM ended a request with `{finish}`")
            tokens = tokens[:-1] if finish == "stop" else tokens
            yield Generated(*self._requests.pop(output.request_id), tokens, finish)

    def log_probabilities(self, context: list[int], endings: list[list[int]]) -> list[float]:
        # One next token at a time. `prompt_logprobs` would skip the prefix cache, and needs a
        # tokens-by-vocabulary tensor that vLLM's memory sizing leaves out.
        steps = list({tuple(e[: n + 1]) for e in endings for n in range(len(e))})
        outputs = self._llm.generate(
            [{"prompt_token_ids": [*context, *step[:-1]]} for step in steps],
            [
                SamplingParams(max_tokens=1, logprob_token_ids=[step[-1]], detokenize=False)
                for step in steps
            ],
            use_tqdm=False,
            lora_request=self._lora,
        )
        logs = {
            step: output.outputs[0].logprobs[0][step[-1]].logprob
            for step, output in zip(steps, outputs, strict=True)
        }
        return [sum(logs[tuple(e[: n + 1])] for n in range(len(e))) for e in endings]

    def _apply(self, adapter: Adapter) -> None:
        # vLLM says nothing if the adapter's module names match none of the model's.
        token, *ending = self.tokenizer.encode("Pick a colour.", add_special_tokens=False)
        without = self.log_probabilities([token], [ending])
        self._lora = LoRARequest("adapter", 1, str(adapter.folder))
        if self.log_probabilities([token], [ending]) == without:
            raise Failure(Kind.MODEL_STOPPED, f"its adapter has no effect in vLLM; {MERGE_IT}")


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
