"""The `vllm` engine: one request a sample, so that each is saved as soon as it ends."""

import os
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, get_args

from scipy.special import logsumexp
from vllm import LLM, SamplingParams
from vllm.config.lora import LoRAConfig, MaxLoRARanks
from vllm.lora.peft_helper import PEFTHelper
from vllm.lora.request import LoRARequest
from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS, RequestOutputKind

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.checkpoint import check_files
from pipeline.backends.local.engine import Ending, Generated, Job, Line, LineJob, LineScores, Step
from pipeline.backends.local.tokenizer import end_tokens, unwrapped
from pipeline.backends.local.weights import MERGE_IT, Adapter, Weights, find_weights
from pipeline.study.model import LocalModel

_REQUESTS_AT_ONCE = 8192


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
        self.vocabulary_size: int = self._engine.model_config.get_vocab_size()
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
            tokens = list(output.outputs[0].token_ids)
            finish = output.outputs[0].finish_reason
            if finish not in ("stop", "length", "repetition"):
                raise RuntimeError(f"vLLM ended a request with `{finish}`")
            tokens = tokens[:-1] if finish == "stop" else tokens
            yield Generated(*self._requests.pop(output.request_id), tokens, finish)

    def log_probabilities(
        self, asked: Sequence[tuple[list[int], Sequence[Ending]]]
    ) -> list[list[float]]:
        # One next token at a time. `prompt_logprobs` would skip the prefix cache, and needs a
        # tokens-by-vocabulary tensor that vLLM's memory sizing leaves out.
        wanted: dict[tuple[tuple[int, ...], Ending], set[int]] = defaultdict(set)
        contexts = [tuple(context) for context, _ in asked]
        for context, (_, endings) in zip(contexts, asked, strict=True):
            for ending in endings:
                for length, step in enumerate(ending):
                    wanted[context, ending[:length]] |= _any_of(step)
        logs = self._next_logs(wanted)

        def total(context: tuple[int, ...], ending: Ending) -> float:
            steps = ((logs[context, ending[:n]], _any_of(step)) for n, step in enumerate(ending))
            return sum(float(logsumexp([own[token] for token in tokens])) for own, tokens in steps)

        return [
            [total(context, ending) for ending in endings]
            for context, (_, endings) in zip(contexts, asked, strict=True)
        ]

    def draw_lines(self, jobs: Sequence[LineJob], line_ends: list[int]) -> list[Line]:
        """It gives no whole distributions, so a line's part of kl is ln P - ln Q."""
        places = [(job, index) for job in jobs for index in job.indices]
        stops = self._stop_tokens + line_ends
        outputs = self._generate(
            [job.tokens for job, _ in places],
            [
                SamplingParams(
                    max_tokens=job.max_tokens, stop_token_ids=stops, logprobs=0, detokenize=False
                )
                for job, _ in places
            ],
        )
        asked = [
            (job.other, [tuple(output.token_ids)])
            for (job, _), output in zip(places, outputs, strict=True)
        ]
        lines = []
        for (job, index), output, (log_q,) in zip(
            places, outputs, self.log_probabilities(asked), strict=True
        ):
            tokens, is_whole = list(output.token_ids), output.finish_reason == "stop"
            log_p = sum(
                own[token].logprob for token, own in zip(tokens, output.logprobs, strict=True)
            )
            log_q = log_p if job.other == job.tokens else log_q  # they would differ by rounding
            text = tokens[:-1] if is_whole and tokens[-1] not in line_ends else tokens
            lines.append(
                Line(job.task, index, text, is_whole, LineScores(log_p - log_q, log_p, log_q))
            )
        return lines

    def _next_logs(self, wanted: dict[Any, set[int]]) -> dict[Any, dict[int, float]]:
        """Of some tokens after each context and path."""
        requests = [
            (node, sorted(tokens)[start : start + MAX_LOGPROB_TOKEN_IDS])
            for node, tokens in sorted(wanted.items(), key=lambda entry: len(entry[0][1]))
            for start in range(0, len(tokens), MAX_LOGPROB_TOKEN_IDS)
        ]
        logs: dict[Any, dict[int, float]] = defaultdict(dict)
        for first in range(0, len(requests), _REQUESTS_AT_ONCE):
            batch = requests[first : first + _REQUESTS_AT_ONCE]
            outputs = self._generate(
                [[*context, *path] for (context, path), _ in batch],
                [
                    SamplingParams(max_tokens=1, logprob_token_ids=ids, detokenize=False)
                    for _, ids in batch
                ],
            )
            for (node, ids), output in zip(batch, outputs, strict=True):
                logs[node] |= {token: output.logprobs[0][token].logprob for token in ids}
        return logs

    def _generate(self, prompts: list[list[int]], parameters: list[Any]) -> list[Any]:
        tokens = [{"prompt_token_ids": prompt} for prompt in prompts]
        outputs = self._llm.generate(tokens, parameters, use_tqdm=False, lora_request=self._lora)
        return [output.outputs[0] for output in outputs]

    def _apply(self, adapter: Adapter) -> None:
        # vLLM says nothing if the adapter's module names match none of the model's.
        token, *ending = self.tokenizer.encode("Pick a colour.", add_special_tokens=False)
        without = self.log_probabilities([([token], [tuple(ending)])])
        self._lora = LoRARequest("adapter", 1, str(adapter.folder))
        if self.log_probabilities([([token], [tuple(ending)])]) == without:
            raise Failure(Kind.MODEL_STOPPED, f"its adapter has no effect in vLLM; {MERGE_IT}")


def _any_of(step: Step) -> frozenset[int]:
    return frozenset([step]) if isinstance(step, int) else step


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
