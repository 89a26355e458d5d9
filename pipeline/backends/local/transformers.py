"""The `transformers` engine: CPU, CUDA or Apple GPU."""

import secrets
from collections import deque
from collections.abc import Iterator
from typing import Any

import psutil
import torch
import transformers

from pipeline.backends.local.branches import Branches, share_prompts
from pipeline.backends.local.engine import Generated, Job
from pipeline.backends.local.loading import load_network, load_tokenizer
from pipeline.backends.local.prefix_tree import PrefixTree, Room
from pipeline.backends.local.tokenizer import end_tokens
from pipeline.backends.local.weights import find_weights
from pipeline.study.model import LocalModel

_MAX_ROWS = 512
_MAX_CPU_CACHE_BYTES = 2 << 30


class TransformersEngine:
    def __init__(self, model: LocalModel, source: str, gpus: int, threads: int) -> None:
        transformers.logging.disable_progress_bar()
        torch.set_num_threads(threads)
        device = _device(gpus, forced_to_cpu=model.gpus == 0)
        weights = find_weights(model, source)
        self.tokenizer = load_tokenizer(model, weights)
        network = load_network(model, weights, model.dtype or _dtype(device))
        self._model = network.to(device).eval()
        self._share = share_prompts(self._model)
        config = self._model.config.get_text_config()
        self.context_length: int = getattr(config, "max_position_embeddings", 1 << 20)
        self.served_model = weights.versioned_name(model.model, network.dtype)
        listed = self._model.generation_config.eos_token_id
        listed = listed if isinstance(listed, list) else [listed]
        self._stop_tokens = [t for t in listed if t is not None] + end_tokens(self.tokenizer)
        self._room = room_for(self._model, _cache_bytes(device))
        self._generator = torch.Generator().manual_seed(secrets.randbits(63))
        self._jobs: deque[Job] = deque()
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
        job = self._jobs[0]
        try:
            if self._tree is None:
                root, logits = Branches.from_prompt(self._model, job.tokens, self._share)
                self._tree = PrefixTree(
                    root,
                    logits,
                    len(job.indices),
                    job.sampling,
                    self._stop_tokens,
                    self._room,
                    self._generator,
                )
                self._growing = self._tree.grow()
            next(self._growing, None)
        except torch.OutOfMemoryError:
            if self._room.rows == 1:
                raise
            self._room = Room(self._room.rows // 2, self._room.tokens // 2, self._room.state)
            self._tree = None
            return []
        # A batch is released whole. Its short replies end first, and alone they would be biased.
        if self._tree.finished < len(job.indices):
            return []
        replies, self._tree, self._growing = self._tree.replies, None, iter(())
        self._jobs.popleft()
        return [
            Generated(job.task, index, *reply)
            for index, reply in zip(job.indices, replies, strict=True)
        ]

    @torch.inference_mode()
    def log_probabilities(self, context: list[int], endings: list[list[int]]) -> list[float]:
        root, first_logits = Branches.from_prompt(self._model, context, self._share)
        longest = max(map(len, endings))
        at_once = self._room.rows_at(len(context) + longest)
        totals: list[float] = []
        for start in range(0, len(endings), at_once):
            batch = endings[start : start + at_once]
            padded = torch.tensor([ending + [0] * (longest - len(ending)) for ending in batch])
            lengths, rows = torch.tensor([len(e) for e in batch]), torch.arange(len(batch))
            branches, logits = root.select(rows * 0), first_logits.expand(len(batch), -1)
            total = torch.zeros(len(batch), dtype=torch.float64)
            for place in range(int(lengths.max())):
                if place:
                    logits = branches.advance(padded[:, place - 1])
                logs = logits.float().log_softmax(-1).cpu()[rows, padded[:, place]]
                total += logs.where(place < lengths, 0)
            totals += total.tolist()
        return totals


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


def _cache_bytes(device: str) -> int:
    # A quarter: as much may wait, and a step briefly holds a copy.
    if device == "cuda":
        return int(torch.cuda.mem_get_info()[0]) // 4
    return min(psutil.virtual_memory().available // 4, _MAX_CPU_CACHE_BYTES)


@torch.inference_mode()
def room_for(network: Any, cache_bytes: int) -> Room:
    """Measured, since layers differ in width, and recurrent ones do not grow at all."""
    one, two = (
        Branches.from_prompt(network, [0] * length, share=False)[0].cache_bytes()
        for length in (1, 2)
    )
    token_bytes = max(1, two - one)
    return Room(_MAX_ROWS, cache_bytes // token_bytes, state=max(0, one // token_bytes - 1))
