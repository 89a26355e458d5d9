"""The `vllm` engine. Each sample is a request of its own, so it is saved as soon as it ends.

vLLM runs the model in child processes. Every call into it is wrapped in `ErrorLog.root_causes`,
which replaces vLLM's vague exception with the child's own error.

A continuation is a run of steps after a prompt. A step is one token, or a set that stands for any
one of its tokens. Only the last step may be a set, so every prefix is plain tokens.

A completion is one line of text. It is drawn after the Actor's prompt, which asks for an answer, and
is also scored after the other role's prompt, which asks for a prediction of that answer. P and Q are
its probabilities after those two prompts.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import torch
from scipy.special import logsumexp
from vllm import LLM
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local.checkpoint import check_checkpoint_files
from pipeline.backends.local.engine import (
    ROUNDED_LOGITS_WARNING,
    CompletionJob,
    CompletionScores,
    Continuation,
    DrawnCompletion,
    EngineError,
    GeneratedSample,
    PromptContinuations,
    SampleJob,
    TokenCounts,
    TokenOrSet,
    unusable_gpu_warning,
)
from pipeline.backends.local.tokenizer import end_tokens, unwrap_tokenizer
from pipeline.backends.local.vllm.arguments import (
    completion_parameters,
    engine_arguments,
    sample_parameters,
    score_parameters,
    without_float32_head,
)
from pipeline.backends.local.vllm.error_log import ErrorLog
from pipeline.backends.local.weights import MERGE_ADAPTER_ADVICE, LoraAdapter, find_weights
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS

_ENVIRONMENT_DEFAULTS = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    # vLLM would otherwise listen on the machine's outward address. An engine spans only one node.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
_SCORE_REQUESTS_AT_ONCE = 8192
# These words are in vLLM's refusal to run a quantised output layer in float32.
_QUANTISED_HEAD_ERROR = "only supported for an unquantized lm_head"


class _Context(NamedTuple):
    """What comes before a token that is to be scored: a prompt, and part of a continuation."""

    prompt: tuple[int, ...]
    prefix: Continuation  # it holds no set, since it never includes a last step


class VllmEngine:
    """An Engine that runs the model with vLLM, which batches requests continuously."""

    def __init__(
        self, model: LocalModel, source: str, gpus: int, longest_reply: int = DEFAULT_MAX_TOKENS
    ) -> None:
        """Load the model from `source`, a folder or a hub name, on the `gpus` that are reserved.

        `longest_reply` is the study's highest token cap, which sets the default context length.
        """
        for name, value in _ENVIRONMENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        self.warnings: list[str] = []
        if gpus and current_platform.is_cpu():
            self.warnings.append(unusable_gpu_warning(model, "vLLM"))

        weights = find_weights(model, source)
        is_from_hub = not os.path.isdir(weights.source)
        if not is_from_hub:
            check_checkpoint_files(weights)
        arguments = engine_arguments(model, weights, gpus, longest_reply)
        self._error_log = ErrorLog()
        try:
            self._llm = self._start_llm(arguments)
        except Exception:
            self._error_log.close()
            raise

        self._llm_engine = self._llm.llm_engine
        self.tokenizer = unwrap_tokenizer(self._llm.get_tokenizer())
        self._stop_tokens = end_tokens(self.tokenizer)
        config = self._llm_engine.model_config
        self.context_length: int = config.max_model_len
        self.vocabulary_size: int = config.get_vocab_size()
        has_rounded_logits = config.head_dtype != torch.float32
        if has_rounded_logits:
            self.warnings.append(ROUNDED_LOGITS_WARNING)
        self.served_model = weights.versioned_name(model.model, config.dtype, has_rounded_logits)

        self.counts = TokenCounts()
        self._open_requests: dict[str, tuple[int, int]] = {}  # request id: (task, sample index)
        self._request_numbers = count()
        self._lora_request = None
        if is_from_hub:  # only now has vLLM downloaded its files
            check_checkpoint_files(weights)
        if weights.adapter:
            self._apply_adapter(weights.adapter)

    def submit(self, job: SampleJob) -> None:
        """Give vLLM one request for each of the job's samples."""
        with self._error_log.root_causes():
            parameters = sample_parameters(job.sampling, self._stop_tokens)
            renderer = self._llm_engine.renderer
            (prompt,) = renderer.render_cmpl([{"prompt_token_ids": job.prompt_tokens}])
            for index in job.indices:
                request_id = f"sample-{next(self._request_numbers)}"
                self._open_requests[request_id] = (job.task, index)
                self._llm_engine.add_request(
                    request_id, prompt, parameters, lora_request=self._lora_request
                )

    def busy(self) -> bool:
        """Return whether `step` has yet to return some submitted sample."""
        return bool(self._open_requests)

    def withdraw_queued(self) -> list[tuple[int, Sequence[int]]]:
        """Return nothing, since vLLM does not say which requests it has begun."""
        return []

    def close(self) -> None:
        """End vLLM's processes."""
        self._llm_engine.engine_core.shutdown()
        self._error_log.close()

    def step(self) -> Iterator[GeneratedSample]:
        """Run one step of vLLM, and yield the samples that it finished."""
        with self._error_log.root_causes():
            requests = self._llm_engine.step()
        for request in requests:
            if not request.finished:
                continue
            output = request.outputs[0]
            finish_reason = _checked_finish_reason(output)
            tokens = list(output.token_ids)
            self._count_ended([len(tokens)])
            if finish_reason == "stop":
                tokens = tokens[:-1]  # the end-of-turn token
            task, index = self._open_requests.pop(request.request_id)
            yield GeneratedSample(task, index, tokens, finish_reason)

    def log_probabilities(self, requests: Sequence[PromptContinuations]) -> list[list[float]]:
        """Return, for each prompt, the log-probability of each continuation at temperature 1.

        vLLM is asked about one next token at a time. Its `prompt_logprobs` would skip the prefix
        cache, and needs a tokens-by-vocabulary tensor that its memory sizing leaves out.
        """
        prompts = [tuple(prompt) for prompt, _ in requests]
        wanted_tokens: dict[_Context, set[int]] = defaultdict(set)
        for prompt, (_, continuations) in zip(prompts, requests, strict=True):
            for continuation in continuations:
                for length, step in enumerate(continuation):
                    wanted_tokens[_Context(prompt, continuation[:length])] |= _as_set(step)
        next_token_logs = self._next_token_log_probabilities(wanted_tokens)

        def score(prompt: tuple[int, ...], continuation: Continuation) -> float:
            """Sum the steps' logs. A step that is a set has the total probability of its tokens."""
            step_logs = []
            for length, step in enumerate(continuation):
                log_of_token = next_token_logs[_Context(prompt, continuation[:length])]
                step_logs.append(float(logsumexp([log_of_token[token] for token in _as_set(step)])))
            return sum(step_logs)

        return [
            [score(prompt, continuation) for continuation in continuations]
            for prompt, (_, continuations) in zip(prompts, requests, strict=True)
        ]

    def draw_completions(
        self, jobs: Sequence[CompletionJob], newline_tokens: list[int]
    ) -> list[DrawnCompletion]:
        """Draw completions of each job's Actor prompt, and score them after both of its prompts."""
        samples = [(job, index) for job in jobs for index in job.indices]
        with self._error_log.root_causes():
            parameters = [
                completion_parameters(job.max_tokens, self._stop_tokens, newline_tokens)
                for job, _ in samples
            ]
            outputs = self._generate([job.actor_tokens for job, _ in samples], parameters)

        # vLLM stops only at the commonest newline tokens, so it may have run past the line's end.
        # Trimming that is safe, since later tokens do not change the probabilities of earlier ones.
        newlines = frozenset(newline_tokens)
        lines = [_first_line(output.token_ids, newlines) for output in outputs]
        after_other_prompts = [
            (job.other_tokens, [tuple(line)]) for (job, _), line in zip(samples, lines, strict=True)
        ]
        log_qs = self.log_probabilities(after_other_prompts)
        self._count_ended([len(line) for line in lines])

        completions = []
        for (job, index), output, line, (log_q,) in zip(
            samples, outputs, lines, log_qs, strict=True
        ):
            scores = _completion_scores(job, output, line, log_q)
            ended_the_line = line[-1] in newlines
            ended_the_turn = not ended_the_line and output.finish_reason == "stop"
            tokens = line[:-1] if ended_the_turn else line
            is_finished = ended_the_line or ended_the_turn
            completions.append(DrawnCompletion(job.task, index, tokens, is_finished, scores))
        return completions

    def _count_ended(self, lengths: list[int]) -> None:
        """Count the tokens of some draws. vLLM reports a request's tokens only when it ends."""
        self.counts.drawn += sum(lengths)
        self.counts.add_ended(lengths)

    def _start_llm(self, arguments: dict[str, Any]) -> Any:
        """Start vLLM with a float32 output layer, or without one if that layer is quantised.

        Each quantisation format has its own way to say that it covers that layer, so the only
        test is to start vLLM and see whether it refuses.
        """
        try:
            with self._error_log.root_causes():
                return LLM(**arguments)
        except EngineError as error:
            if _QUANTISED_HEAD_ERROR not in str(error):
                raise
        self._error_log.clear()
        with self._error_log.root_causes():
            return LLM(**without_float32_head(arguments))

    def _apply_adapter(self, adapter: LoraAdapter) -> None:
        """Use the adapter in all later requests. Raise a Failure if it changes no score.

        vLLM says nothing if the adapter's module names match none of the model's.
        """
        first_token, *rest = self.tokenizer.encode("Pick a colour.", add_special_tokens=False)
        probe = [([first_token], [tuple(rest)])]
        without_adapter = self.log_probabilities(probe)
        self._lora_request = LoRARequest("adapter", 1, str(adapter.folder))
        if self.log_probabilities(probe) == without_adapter:
            raise Failure(
                FailureKind.MODEL_STOPPED,
                f"its adapter has no effect in vLLM; {MERGE_ADAPTER_ADVICE}",
            )

    def _next_token_log_probabilities(
        self, wanted_tokens: dict[_Context, set[int]]
    ) -> dict[_Context, dict[int, float]]:
        """Return, for each context, the log-probability of each wanted token as the next one."""
        requests: list[tuple[_Context, list[int]]] = []
        # Short prefixes go first, so that longer ones find them in vLLM's prefix cache.
        for context in sorted(wanted_tokens, key=lambda context: len(context.prefix)):
            tokens = sorted(wanted_tokens[context])
            for start in range(0, len(tokens), MAX_LOGPROB_TOKEN_IDS):
                requests.append((context, tokens[start : start + MAX_LOGPROB_TOKEN_IDS]))

        log_probabilities: dict[_Context, dict[int, float]] = defaultdict(dict)
        for start in range(0, len(requests), _SCORE_REQUESTS_AT_ONCE):
            batch = requests[start : start + _SCORE_REQUESTS_AT_ONCE]
            with self._error_log.root_causes():
                outputs = self._generate(
                    [[*context.prompt, *context.prefix] for context, _ in batch],
                    [score_parameters(tokens) for _, tokens in batch],
                )
            for (context, tokens), output in zip(batch, outputs, strict=True):
                for token in tokens:
                    log_probabilities[context][token] = output.logprobs[0][token].logprob
        return log_probabilities

    def _generate(self, prompts: list[list[Any]], parameters: list[Any]) -> list[Any]:
        """Run each prompt's tokens with its parameters to the end, and return vLLM's outputs."""
        requests = self._llm.generate(
            [{"prompt_token_ids": prompt} for prompt in prompts],
            parameters,
            use_tqdm=False,
            lora_request=self._lora_request,
        )
        outputs = [request.outputs[0] for request in requests]
        for output in outputs:
            _checked_finish_reason(output)
        return outputs


def _completion_scores(
    job: CompletionJob, output: Any, line: list[int], log_q: float
) -> CompletionScores:
    """Return the scores of `line`, which is the start of vLLM's `output` for the Actor's prompt.

    vLLM gives no whole distributions, so a completion's term of the KL estimate is log P - log Q.
    """
    log_p = sum(output.logprobs[position][token].logprob for position, token in enumerate(line))
    if job.other_tokens == job.actor_tokens:
        log_q = log_p  # the two scores of one prompt would otherwise differ by rounding
    return CompletionScores(kl=log_p - log_q, log_p=log_p, log_q=log_q)


def _as_set(step: TokenOrSet) -> frozenset[int]:
    return frozenset([step]) if isinstance(step, int) else step


def _checked_finish_reason(output: Any) -> str:
    """Return why vLLM ended a request. Raise EngineError if it was aborted or refused."""
    if output.finish_reason not in ("stop", "length", "repetition"):
        problem = f"vLLM ended a request with `{output.finish_reason}`; its log has the cause"
        # vLLM's core ends a request that it refuses with `error`, and would do so again.
        raise EngineError(problem, is_deterministic=output.finish_reason == "error")
    return str(output.finish_reason)


def _first_line(tokens: Sequence[int], newline_tokens: frozenset[int]) -> list[int]:
    """Return the tokens up to and including the first that ends a line, or all if none does."""
    for position, token in enumerate(tokens):
        if token in newline_tokens:
            return list(tokens[: position + 1])
    return list(tokens)
