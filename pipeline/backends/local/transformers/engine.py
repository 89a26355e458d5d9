"""The `transformers` engine, which runs one batch of jobs at a time on a CPU or one GPU.

A job asks for some samples of one prompt. The engine prefills a batch's prompts, and a
`PrefixTreeScheduler` then decodes all their samples. If memory runs out, the engine halves its
KV-cache budget and starts the batch again.

The engine also draws completions: single lines that follow the Actor's prompt, which asks for an
answer. Each is also scored after the other role's prompt, which asks for a prediction of that answer.
"""

import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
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
    unusable_gpu_warning,
)
from pipeline.backends.local.tokenizer import end_tokens
from pipeline.backends.local.transformers.kv_budget import available_cache_bytes, measure_budget
from pipeline.backends.local.transformers.loading import (
    choose_device,
    default_dtype,
    load_network,
    load_tokenizer,
    use_float32_head,
)
from pipeline.backends.local.transformers.packed_linear import pack_linear_layers
from pipeline.backends.local.transformers.scheduler import FinishedSequence, PrefixTreeScheduler
from pipeline.backends.local.transformers.scoring import score_continuations
from pipeline.backends.local.transformers.sequences import Prefill, prefill_native
from pipeline.backends.local.transformers.shared_prefix import enable_shared_prefix, prefill_shared
from pipeline.backends.local.weights import find_weights
from pipeline.backends.model_entry import LocalModel

_UNLIMITED_CONTEXT = 1 << 20  # for a model that states no limit, such as a recurrent one

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


@dataclass
class _RunningBatch:
    """The jobs that are being sampled now."""

    jobs: list[SampleJob]
    scheduler: PrefixTreeScheduler
    steps: Iterator[None]  # the scheduler's `run()`, which does one step for each `next`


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
        # If the architecture allows, this replaces its attention, so that a batch can hold several
        # prompts. Otherwise each batch has one.
        self._shares_prefixes = enable_shared_prefix(self._network)

        config = self._network.config.get_text_config()
        self.context_length: int = getattr(config, "max_position_embeddings", _UNLIMITED_CONTEXT)
        self.vocabulary_size: int = config.vocab_size
        self.served_model = weights.versioned_name(model.model, dtype, has_rounded_logits)
        self._stop_tokens = self._configured_end_tokens() + end_tokens(self.tokenizer)

        self._budget = measure_budget(self._network, available_cache_bytes(device))
        self._generator = torch.Generator().manual_seed(secrets.randbits(63))
        self._jobs: deque[SampleJob] = deque()  # the running batch's jobs stay at its front
        self._running: _RunningBatch | None = None

    def submit(self, job: SampleJob) -> None:
        """Queue a job. Its samples come out of later calls of `step`."""
        self._jobs.append(job)

    def busy(self) -> bool:
        """Return whether `step` has yet to return some submitted sample."""
        return bool(self._jobs)

    def unreleased(self) -> int:
        """Return how many samples are finished, but wait for the rest of their batch."""
        running = self._running  # read once, since `step` runs in another thread
        return running.scheduler.finished_count if running else 0

    def close(self) -> None:
        """Drop the queued jobs."""
        self._jobs.clear()

    @torch.inference_mode()
    def step(self) -> list[GeneratedSample]:
        """Decode one step of the running batch. Return all its samples if it ends, or else none.

        A batch is released whole. Its short replies end first, so if they were released early, an
        interruption would leave a sample that is biased towards short replies.
        """
        try:
            if self._running is None:
                self._running = self._start_batch()
            next(self._running.steps, None)
        except torch.OutOfMemoryError:
            self._running = None
            self._halve_budget()
            return []
        if not self._running.scheduler.is_finished:
            return []

        finished = self._running
        self._running = None
        for _ in finished.jobs:
            self._jobs.popleft()
        samples = []
        for task, index, sequence in _identify_results(finished.jobs, finished.scheduler.results):
            if sequence.is_stopped:  # its last token is the end-of-turn token
                samples.append(GeneratedSample(task, index, sequence.tokens[:-1], "stop"))
            else:
                samples.append(GeneratedSample(task, index, sequence.tokens, "length"))
        return samples

    def draw_completions(
        self, jobs: Sequence[CompletionJob], newline_tokens: list[int]
    ) -> list[DrawnCompletion]:
        """Draw completions of each job's Actor prompt, and score them after both of its prompts."""
        return self._run_in_batches(
            jobs,
            prompt_length=lambda job: len(job.actor_tokens) + len(job.other_tokens),
            run_batch=lambda batch: self._draw_completion_batch(batch, newline_tokens),
        )

    def log_probabilities(self, requests: Sequence[PromptContinuations]) -> list[list[float]]:
        """Return, for each prompt, the log-probability of each continuation at temperature 1."""
        return self._run_in_batches(
            requests, prompt_length=lambda request: len(request[0]), run_batch=self._score_batch
        )

    def _configured_end_tokens(self) -> list[int]:
        """Return the end tokens of the model's generation config, which has none, one or a list."""
        configured = self._network.generation_config.eos_token_id
        if not isinstance(configured, list):
            configured = [configured]
        return [token for token in configured if token is not None]

    def _start_batch(self) -> _RunningBatch:
        """Prefill the first queued jobs that fit in memory and differ only in their token caps.

        No job overtakes another, so which samples a crash loses does not depend on their content.
        """
        sampling = self._jobs[0].sampling

        def is_sampled_alike(job: SampleJob) -> bool:
            # The keys of NEUTRAL_SAMPLING are all the sampling parameters but `max_tokens`.
            return all(job.sampling[name] == sampling[name] for name in NEUTRAL_SAMPLING)

        jobs = self._take_batch(
            takewhile(is_sampled_alike, self._jobs), lambda job: len(job.prompt_tokens)
        )
        scheduler = PrefixTreeScheduler(
            [self._prefill([job.prompt_tokens for job in jobs])],
            sample_counts=[len(job.indices) for job in jobs],
            max_tokens=[job.sampling["max_tokens"] for job in jobs],
            sampling=sampling,
            stop_tokens=self._stop_tokens,
            budget=self._budget,
            generator=self._generator,
        )
        return _RunningBatch(jobs, scheduler, scheduler.run())

    def _draw_completion_batch(
        self, jobs: list[CompletionJob], newline_tokens: list[int]
    ) -> list[DrawnCompletion]:
        """Draw and score the completions of jobs whose prompts fit in memory together."""
        actor_prefill = self._prefill([job.actor_tokens for job in jobs])
        other_prefill = self._prefill([job.other_tokens for job in jobs])
        scheduler = PrefixTreeScheduler(
            [actor_prefill, other_prefill],
            sample_counts=[len(job.indices) for job in jobs],
            max_tokens=[job.max_tokens for job in jobs],
            sampling=NEUTRAL_SAMPLING,
            stop_tokens=self._stop_tokens + newline_tokens,
            budget=self._budget,
            generator=self._generator,
        )
        for _ in scheduler.run():
            pass

        completions = []
        for task, index, (tokens, is_stopped, scores) in _identify_results(jobs, scheduler.results):
            if tokens[-1] in self._stop_tokens:  # an end-of-turn token goes, and a newline stays
                tokens = tokens[:-1]
            completions.append(DrawnCompletion(task, index, tokens, is_stopped, scores))
        return completions

    def _score_batch(self, requests: list[PromptContinuations]) -> list[list[float]]:
        """Score the continuations of prompts that fit in memory together."""
        prompts, continuations_by_prompt = zip(*requests, strict=True)
        return score_continuations(self._prefill(prompts), continuations_by_prompt, self._budget)

    def _prefill(self, prompts: Sequence[list[int]]) -> Prefill:
        """Run the prompts through the model. Without shared prefixes, there must be only one."""
        if self._shares_prefixes:
            return prefill_shared(self._network, prompts)
        (prompt,) = prompts
        return Prefill(*prefill_native(self._network, prompt))

    def _take_batch(self, jobs: Iterable[_Job], prompt_length: Callable[[_Job], int]) -> list[_Job]:
        """Return the first job, and as many of the next as can be prefilled together with it."""
        batch: list[_Job] = []
        max_length = 0
        for job in jobs:
            max_length = max(max_length, prompt_length(job))
            fits = self._shares_prefixes and self._budget.fits_prompts(len(batch) + 1, max_length)
            if batch and not fits:
                break
            batch.append(job)
        return batch

    @torch.inference_mode()
    def _run_in_batches(
        self,
        jobs: Sequence[_Job],
        prompt_length: Callable[[_Job], int],
        run_batch: Callable[[list[_Job]], list[_Result]],
    ) -> list[_Result]:
        """Run all the jobs in order, and retry with a smaller budget whenever memory runs out."""
        results: list[_Result] = []
        while jobs:
            batch = self._take_batch(jobs, prompt_length)
            try:
                results += run_batch(batch)
            except torch.OutOfMemoryError:
                self._halve_budget()
            else:
                jobs = jobs[len(batch) :]
        return results

    def _halve_budget(self) -> None:
        """Halve the budget, or raise if it already allows only one sequence (a row) at a time."""
        if self._budget.max_rows == 1:
            raise torch.OutOfMemoryError("there is no room for even one row")
        self._budget = self._budget.halved()


def _identify_results(
    jobs: Sequence[SampleJob | CompletionJob], results: list[FinishedSequence]
) -> Iterator[tuple[int, int, FinishedSequence]]:
    """Yield (task, sample index, result). A scheduler's results are in the order of its jobs."""
    sample_ids = [(job.task, index) for job in jobs for index in job.indices]
    for (task, index), result in zip(sample_ids, results, strict=True):
        yield task, index, result
