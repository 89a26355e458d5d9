"""The `vllm` engine: one request a sample, so that each is saved as soon as it ends."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import torch
from scipy.special import logsumexp
from vllm import LLM
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.checkpoint import check_files
from pipeline.backends.local.engine import (
    ROUNDED_LOGITS,
    Ending,
    Generated,
    Job,
    Line,
    LineJob,
    LineScores,
    Step,
    warn_of_unused_gpu,
)
from pipeline.backends.local.errors import EngineError
from pipeline.backends.local.tokenizer import end_tokens, unwrapped
from pipeline.backends.local.vllm_arguments import (
    engine_arguments,
    line_parameters,
    sample_parameters,
    score_parameters,
    with_the_models_own_head,
)
from pipeline.backends.local.vllm_errors import ErrorLog
from pipeline.backends.local.weights import MERGE_IT, Adapter, find_weights
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS

_REQUESTS_AT_ONCE = 8192
_QUANTISED_HEAD = "only supported for an unquantized lm_head"  # in vLLM's refusal of `head_dtype`


class VllmEngine:
    def __init__(
        self, model: LocalModel, source: str, gpus: int, longest_reply: int = DEFAULT_MAX_TOKENS
    ) -> None:
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
        # vLLM would otherwise listen on the machine's outward address. An engine spans one node.
        os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        self.warnings: list[str] = []
        if gpus and current_platform.is_cpu():
            self.warnings.append(warn_of_unused_gpu(model, "vLLM"))
        weights = find_weights(model, source)
        if on_disk := os.path.isdir(weights.source):
            check_files(weights)
        arguments = engine_arguments(model, weights, gpus, longest_reply)
        self._errors = ErrorLog()
        try:
            self._llm = self._start(arguments)
        except Exception:
            self._errors.close()
            raise
        self._engine = self._llm.llm_engine
        self.tokenizer = unwrapped(self._llm.get_tokenizer())
        self._stop_tokens = end_tokens(self.tokenizer)
        config = self._engine.model_config
        self.context_length: int = config.max_model_len
        self.vocabulary_size: int = config.get_vocab_size()
        has_rounded_logits = config.head_dtype != torch.float32
        if has_rounded_logits:
            self.warnings.append(ROUNDED_LOGITS)
        self.served_model = weights.versioned_name(model.model, config.dtype, has_rounded_logits)
        self._requests: dict[str, tuple[int, int]] = {}
        self._ids = count()
        self._lora = None
        if not on_disk:
            check_files(weights)
        if weights.adapter:
            self._apply(weights.adapter)

    def _start(self, arguments: dict[str, Any]) -> Any:
        try:
            with self._errors.root_causes():
                return LLM(**arguments)
        except EngineError as error:
            if _QUANTISED_HEAD not in str(error):
                raise
        # Each quantisation format has its own way to say that it covers the head, so vLLM decides.
        self._errors.clear()
        with self._errors.root_causes():
            return LLM(**with_the_models_own_head(arguments))

    def submit(self, job: Job) -> None:
        with self._errors.root_causes():
            parameters = sample_parameters(job.sampling, self._stop_tokens)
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
        self._errors.close()

    def step(self) -> Iterator[Generated]:
        with self._errors.root_causes():
            outputs = self._engine.step()
        for output in outputs:
            if not output.finished:
                continue
            tokens = list(output.outputs[0].token_ids)
            finish = _finish_reason(output.outputs[0])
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
        with self._errors.root_causes():
            outputs = self._generate(
                [job.tokens for job, _ in places],
                [
                    line_parameters(job.max_tokens, self._stop_tokens, line_ends)
                    for job, _ in places
                ],
            )
        # vLLM may have run past the line's end. What follows a token does not change its odds.
        ends = frozenset(line_ends)
        drawn = [_first_line(output.token_ids, ends) for output in outputs]
        asked = [
            (job.other, [tuple(tokens)]) for (job, _), tokens in zip(places, drawn, strict=True)
        ]
        lines = []
        for (job, index), output, tokens, (log_q,) in zip(
            places, outputs, drawn, self.log_probabilities(asked), strict=True
        ):
            log_p = sum(output.logprobs[n][token].logprob for n, token in enumerate(tokens))
            log_q = log_p if job.other == job.tokens else log_q  # they would differ by rounding
            ended_the_line = tokens[-1] in ends
            ended_the_turn = not ended_the_line and _finish_reason(output) == "stop"
            text = tokens[:-1] if ended_the_turn else tokens
            is_whole = ended_the_line or ended_the_turn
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
            with self._errors.root_causes():
                outputs = self._generate(
                    [[*context, *path] for (context, path), _ in batch],
                    [score_parameters(ids) for _, ids in batch],
                )
            for (node, ids), output in zip(batch, outputs, strict=True):
                logs[node] |= {token: output.logprobs[0][token].logprob for token in ids}
        return logs

    def _generate(self, prompts: list[list[int]], parameters: list[Any]) -> list[Any]:
        tokens = [{"prompt_token_ids": prompt} for prompt in prompts]
        outputs = self._llm.generate(tokens, parameters, use_tqdm=False, lora_request=self._lora)
        for output in outputs:
            _finish_reason(output.outputs[0])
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


def _finish_reason(output: Any) -> str:
    if output.finish_reason not in ("stop", "length", "repetition"):
        # Its core ends a request that it refuses with `error`, and would do so again.
        problem = f"vLLM ended a request with `{output.finish_reason}`; its log has the cause"
        raise EngineError(problem, is_deterministic=output.finish_reason == "error")
    return str(output.finish_reason)


def _first_line(tokens: Sequence[int], line_ends: frozenset[int]) -> list[int]:
    """Return the tokens up to and including the first that ends a line, or all if none does."""
    for position, token in enumerate(tokens):
        if token in line_ends:
            return list(tokens[: position + 1])
    return list(tokens)
