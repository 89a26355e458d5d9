"""The `transformers` engine, which runs a model in this process, on a CPU or one GPU.

A job asks for some samples of one prompt. Most architectures run on a paged KV cache, where the
samples of many jobs share a batch. The others use their own cache, one job at a time. Either way, a
sample is returned as soon as it ends. If memory runs out, the engine halves its KV-cache budget and
goes on from the tokens that it has drawn.

The engine also draws completions: single lines that follow the Actor's prompt, which asks for an
answer. Each is also scored after the other role's prompt, which asks for a prediction of that answer.
"""

import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import torch
import transformers

from pipeline.backends.local.engine import (
    NEUTRAL_SAMPLING,
    ROUNDED_LOGITS_WARNING,
    CompletionJob,
    DrawnCompletion,
    GeneratedSample,
    PromptContinuations,
    SampleJob,
    TokenCounts,
    unusable_gpu_warning,
)
from pipeline.backends.local.tokenizer import end_tokens
from pipeline.backends.local.transformers.continuous_scheduler import ContinuousScheduler
from pipeline.backends.local.transformers.draws import Draw, EndedSample
from pipeline.backends.local.transformers.kv_budget import (
    available_cache_bytes,
    measure_native_budget,
    measure_paged_budget,
)
from pipeline.backends.local.transformers.loading import (
    choose_device,
    default_dtype,
    load_network,
    load_tokenizer,
    use_float32_head,
)
from pipeline.backends.local.transformers.native_scheduler import NativeScheduler
from pipeline.backends.local.transformers.packed_linear import pack_linear_layers
from pipeline.backends.local.transformers.paged_cache import CacheFullError, PagedCache
from pipeline.backends.local.transformers.paged_network import (
    PagedNetwork,
    PagingUnsupportedError,
    enable_paged_attention,
)
from pipeline.backends.local.transformers.scoring import PagedScorer, score_natively
from pipeline.backends.local.turns import has_stop_text
from pipeline.backends.local.weights import find_weights
from pipeline.backends.model_entry import LocalModel

_UNLIMITED_CONTEXT = 1 << 20  # for a model that states no limit, such as a recurrent one

_Result = TypeVar("_Result")


class TransformersEngine:
    """An Engine that runs the model in this process with Hugging Face transformers."""

    def __init__(self, model: LocalModel, source: str, gpus: int, threads: int) -> None:
        """Load the model from `source`, a folder or a hub name.

        `gpus` is how many GPUs are reserved for it, and `threads` how many CPU threads it may use.
        """
        transformers.logging.disable_progress_bar()
        torch.set_num_threads(threads)
        self.warnings: list[str] = []
        device = choose_device(model, gpus)
        if gpus and device == "cpu":
            self.warnings.append(unusable_gpu_warning(model, "torch"))

        weights = find_weights(model, source)
        self.tokenizer = load_tokenizer(model, weights)
        network = load_network(model, weights, model.dtype or default_dtype(device))
        self._network = network.to(device).eval()
        dtype = network.dtype
        has_rounded_logits = False
        if dtype != torch.float32:
            # This converts the output layer to float32 in place, unless that layer is quantised.
            has_rounded_logits = not use_float32_head(self._network)
        if has_rounded_logits:
            self.warnings.append(ROUNDED_LOGITS_WARNING)
        pack_linear_layers(self._network)
        self._is_paged = True
        try:
            enable_paged_attention(self._network)
        except PagingUnsupportedError as reason:
            self._is_paged = False
            self.warnings.append(f"it runs one prompt at a time, which is slower, because {reason}")

        config = self._network.config.get_text_config()
        self.context_length: int = getattr(config, "max_position_embeddings", _UNLIMITED_CONTEXT)
        self.vocabulary_size: int = config.vocab_size
        self.served_model = weights.versioned_name(model.model, dtype, has_rounded_logits)
        self._stop_tokens = frozenset(self._configured_end_tokens() + end_tokens(self.tokenizer))

        self.counts = TokenCounts()
        measure_budget = measure_paged_budget if self._is_paged else measure_native_budget
        self._budget = measure_budget(self._network, available_cache_bytes(device, model.replicas))
        self._generator = torch.Generator().manual_seed(secrets.randbits(63))
        self._reset()

    def submit(self, job: SampleJob) -> None:
        """Queue a job. Its samples come out of later calls of `step`."""
        stop_texts = job.sampling.get("stop", ())
        stop_check = partial(has_stop_text, self.tokenizer, stop_texts=stop_texts)
        self._scheduler.submit(
            Draw(
                job.task,
                job.indices,
                prompts=[job.prompt_tokens],
                sampling=job.sampling,
                max_tokens=job.sampling["max_tokens"],
                stop_tokens=self._stop_tokens,
                has_stop_text=stop_check if stop_texts else None,
            )
        )

    def busy(self) -> bool:
        """Return whether `step` has yet to return some submitted sample."""
        return self._scheduler.busy()

    def withdraw_queued(self) -> list[tuple[int, Sequence[int]]]:
        """Drop the jobs that have not begun, and return the task and the indices of each."""
        return [(draw.task, draw.indices) for draw in self._scheduler.withdraw_queued()]

    def close(self) -> None:
        """Do nothing, since this engine starts no process."""

    def step(self) -> list[GeneratedSample]:
        """Decode one step, and return the samples that it ends."""
        samples = []
        for task, index, sequence in self._step_scheduler():
            if sequence.is_stopped:  # its last token is the end-of-turn token
                samples.append(GeneratedSample(task, index, sequence.tokens[:-1], "stop"))
            else:
                samples.append(GeneratedSample(task, index, sequence.tokens, "length"))
        return samples

    def draw_completions(
        self, jobs: Sequence[CompletionJob], newline_tokens: list[int]
    ) -> list[DrawnCompletion]:
        """Draw completions of each job's Actor prompt, and score them after both of its prompts."""
        stop_tokens = self._stop_tokens.union(newline_tokens)
        for job in jobs:
            prompts = [job.actor_tokens]
            if job.other_tokens != job.actor_tokens:  # or its two scores would differ by rounding
                prompts.append(job.other_tokens)
            self._scheduler.submit(
                Draw(
                    job.task,
                    job.indices,
                    prompts,
                    NEUTRAL_SAMPLING,
                    job.max_tokens,
                    stop_tokens,
                    is_scored=True,
                )
            )
        ended: list[EndedSample] = []
        try:
            while self._scheduler.busy():
                ended += self._step_scheduler()
        except Exception:
            self._reset()  # the caller may go on to other work
            raise

        completions = []
        # They are put in the order of their indices, since they ended in the order of their lengths.
        for task, index, (tokens, is_stopped, scores) in sorted(ended):
            if tokens[-1] in self._stop_tokens:  # an end-of-turn token goes, and a newline stays
                tokens = tokens[:-1]
            completions.append(DrawnCompletion(task, index, tokens, is_stopped, scores))
        return completions

    def log_probabilities(self, requests: Sequence[PromptContinuations]) -> list[list[float]]:
        """Return, for each prompt, the log-probability of each continuation at temperature 1."""

        def score() -> list[list[float]]:
            if self._is_paged:
                return PagedScorer(self._paged).score(requests)
            return [
                score_natively(self._network, request, self._budget, self.counts)
                for request in requests
            ]

        try:
            return self._run_within_memory(score)
        except Exception:
            self._reset()  # the cache may hold prompts that were never run
            raise

    def _configured_end_tokens(self) -> list[int]:
        """Return the end tokens of the model's generation config, which has none, one or a list."""
        configured = self._network.generation_config.eos_token_id
        if not isinstance(configured, list):
            configured = [configured]
        return [token for token in configured if token is not None]

    def _reset(self) -> None:
        """Start with an empty cache, and with no jobs."""
        self._paged = self._new_paged_network()
        self._scheduler: ContinuousScheduler | NativeScheduler
        if self._is_paged:
            self._scheduler = ContinuousScheduler(
                self._paged, self._budget.max_rows, self._generator, self.counts
            )
        else:
            self._scheduler = NativeScheduler(
                self._network, self._budget, self._generator, self.counts
            )

    def _new_paged_network(self) -> PagedNetwork:
        """Return the model with an empty paged cache, which takes no memory until it is used."""
        return PagedNetwork(self._network, PagedCache(self._budget.max_tokens), self.counts)

    def _step_scheduler(self) -> list[EndedSample]:
        ended = self._run_within_memory(self._scheduler.step)
        self.counts.add_ended([len(sample.sequence.tokens) for sample in ended])
        return ended

    @torch.inference_mode()
    def _run_within_memory(self, work: Callable[[], _Result]) -> _Result:
        """Return the result of `work`, retrying it with a smaller budget while memory runs out."""
        while True:
            try:
                return work()
            except CacheFullError:
                raise torch.OutOfMemoryError(
                    f"there is memory for only {self._budget.max_tokens:,} cached tokens, which is "
                    "too few for one prompt and its reply"
                ) from None
            except torch.OutOfMemoryError:
                if self._budget.max_rows == 1:
                    raise
            self._budget = self._budget.halved()
            self._paged = self._new_paged_network()
            if isinstance(self._scheduler, ContinuousScheduler):
                self._scheduler.restart(self._paged, self._budget.max_rows)
            else:
                self._scheduler.restart(self._budget)
