"""The `transformers` engine: CPU, CUDA or Apple GPU."""

import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

import torch
import transformers

from pipeline.backends.local.branches import Branches
from pipeline.backends.local.endings import ending_logs
from pipeline.backends.local.engine import (
    ROUNDED_LOGITS,
    WHOLE_DISTRIBUTION,
    Ending,
    Generated,
    Job,
    Line,
    LineJob,
    warn_of_unused_gpu,
)
from pipeline.backends.local.loading import load_network, load_tokenizer, use_float32_head
from pipeline.backends.local.prefix_tree import Leaf, PrefixTree, Root
from pipeline.backends.local.room import cache_bytes, room_for
from pipeline.backends.local.shared import SharedBranches, share_prompts
from pipeline.backends.local.tokenizer import end_tokens
from pipeline.backends.local.weights import find_weights
from pipeline.backends.model_entry import LocalModel

Work = TypeVar("Work")
Result = TypeVar("Result")


class TransformersEngine:
    def __init__(self, model: LocalModel, source: str, gpus: int, threads: int) -> None:
        transformers.logging.disable_progress_bar()
        torch.set_num_threads(threads)
        device = _device(gpus, forced_to_cpu=model.gpus == 0)
        self.warnings: list[str] = []
        if gpus and device == "cpu":
            self.warnings.append(warn_of_unused_gpu(model, "torch"))
        weights = find_weights(model, source)
        self.tokenizer = load_tokenizer(model, weights)
        network = load_network(model, weights, model.dtype or _dtype(device))
        self._model = network.to(device).eval()
        dtype = network.dtype
        has_rounded_logits = dtype != torch.float32 and not use_float32_head(self._model)
        if has_rounded_logits:
            self.warnings.append(ROUNDED_LOGITS)
        self._share = share_prompts(self._model)
        config = self._model.config.get_text_config()
        self.context_length: int = getattr(config, "max_position_embeddings", 1 << 20)
        self.vocabulary_size: int = config.vocab_size
        self.served_model = weights.versioned_name(model.model, dtype, has_rounded_logits)
        listed = self._model.generation_config.eos_token_id
        listed = listed if isinstance(listed, list) else [listed]
        self._stop_tokens = [t for t in listed if t is not None] + end_tokens(self.tokenizer)
        self._room = room_for(self._model, cache_bytes(device))
        self._generator = torch.Generator().manual_seed(secrets.randbits(63))
        self._jobs: deque[Job] = deque()
        self._batch: list[Job] = []
        self._tree: PrefixTree | None = None
        self._growing: Iterator[None] = iter(())

    def submit(self, job: Job) -> None:
        self._jobs.append(job)

    def busy(self) -> bool:
        return bool(self._jobs)

    def unreleased(self) -> int:
        return self._tree.finished if self._tree else 0

    def close(self) -> None:
        self._jobs.clear()

    @torch.inference_mode()
    def step(self) -> list[Generated]:
        try:
            if self._tree is None:
                self._tree = self._plant()
                self._growing = self._tree.grow()
            next(self._growing, None)
        except torch.OutOfMemoryError:
            self._tree, self._growing = None, iter(())
            self._shrink()
            return []
        # A batch is released whole. Its short replies end first, and alone they would be biased.
        if self._tree.finished < len(self._tree.leaves):
            return []
        leaves, self._tree, self._growing = self._tree.leaves, None, iter(())
        for _ in self._batch:
            self._jobs.popleft()
        return [
            Generated(task, index, tokens[:-1], "stop")
            if is_stopped
            else Generated(task, index, tokens, "length")
            for task, index, (tokens, is_stopped, _) in _placed(self._batch, leaves)
        ]

    def draw_lines(self, jobs: Sequence[LineJob], line_ends: list[int]) -> list[Line]:
        def draw(batch: list[LineJob]) -> list[Line]:
            roots = [
                self._root([job.tokens for job in batch]),
                self._root([job.other for job in batch]),
            ]
            sizes = [len(job.indices) for job in batch], [job.max_tokens for job in batch]
            stops = self._stop_tokens + line_ends
            tree = PrefixTree(roots, *sizes, WHOLE_DISTRIBUTION, stops, self._room, self._generator)
            deque(tree.grow(), maxlen=0)
            return [
                Line(task, index, _without(tokens, self._stop_tokens), is_stopped, scores)
                for task, index, (tokens, is_stopped, scores) in _placed(batch, tree.leaves)
            ]

        return self._in_batches(jobs, lambda job: len(job.tokens) + len(job.other), draw)

    def log_probabilities(
        self, asked: Sequence[tuple[list[int], Sequence[Ending]]]
    ) -> list[list[float]]:
        def score(batch: list[tuple[list[int], Sequence[Ending]]]) -> list[list[float]]:
            contexts, endings = zip(*batch, strict=True)
            return ending_logs(self._root(contexts), endings, self._room)

        return self._in_batches(asked, lambda one: len(one[0]), score)

    def _plant(self) -> PrefixTree:
        """For the first jobs that are sampled alike. They stay in order, so that a crash is fair."""
        sampling = self._jobs[0].sampling
        alike = takewhile(
            lambda job: all(job.sampling[key] == sampling[key] for key in WHOLE_DISTRIBUTION),
            self._jobs,
        )
        self._batch = self._that_fit(alike, lambda job: len(job.tokens))
        counts = [len(job.indices) for job in self._batch]
        caps = [job.sampling["max_tokens"] for job in self._batch]
        roots = [self._root([job.tokens for job in self._batch])]
        return PrefixTree(
            roots, counts, caps, sampling, self._stop_tokens, self._room, self._generator
        )

    def _root(self, prompts: Sequence[list[int]]) -> Root:
        if self._share:
            return Root(*SharedBranches.from_prompts(self._model, prompts))
        (prompt,) = prompts
        return Root(*Branches.from_prompt(self._model, prompt))

    def _that_fit(self, work: Iterable[Work], length: Callable[[Work], int]) -> list[Work]:
        """The first, and as many more as there is room for."""
        batch: list[Work] = []
        longest = 0
        for one in work:
            longest = max(longest, length(one))
            if batch and not (self._share and self._room.holds(len(batch) + 1, longest)):
                break
            batch.append(one)
        return batch

    @torch.inference_mode()
    def _in_batches(
        self,
        work: Sequence[Work],
        length: Callable[[Work], int],
        do: Callable[[list[Work]], list[Result]],
    ) -> list[Result]:
        results: list[Result] = []
        while work:
            batch = self._that_fit(work, length)
            try:
                results += do(batch)
                work = work[len(batch) :]
            except torch.OutOfMemoryError:
                self._shrink()
        return results

    def _shrink(self) -> None:
        if self._room.rows == 1:
            raise torch.OutOfMemoryError("there is no room for even one row")
        self._room = self._room.halved()


def _placed(jobs: Sequence[Job | LineJob], leaves: list[Leaf]) -> Iterator[tuple[int, int, Leaf]]:
    places = ((job.task, index) for job in jobs for index in job.indices)
    return ((*place, leaf) for place, leaf in zip(places, leaves, strict=True))


def _without(tokens: list[int], last: list[int]) -> list[int]:
    return tokens[:-1] if tokens[-1] in last else tokens


def _device(gpus: int, forced_to_cpu: bool) -> str:
    if gpus and torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() and not forced_to_cpu else "cpu"


def _dtype(device: str) -> str:
    # Most CPUs only emulate 16-bit arithmetic, at a fraction of the speed.
    if device == "cpu":
        return "float32"
    if device == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return "float16"
    return "bfloat16"
