"""Work out how many sequences, of what length, the KV cache has memory for.

A row is one sequence of a batch. Memory is counted in cached tokens.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from pipeline.backends.local.engine import TokenCounts
from pipeline.backends.local.transformers.paged_cache import TOKENS_PER_BLOCK, PagedCache
from pipeline.backends.local.transformers.paged_network import PagedNetwork
from pipeline.backends.local.transformers.sequences import prefill_native

# A CPU gains no speed from a wider batch, and an interruption would lose more of it.
_MAX_CPU_ROWS = 256
_MAX_GPU_ROWS = 512
_MAX_CPU_CACHE_BYTES = 8 << 30
# Where a container's memory limit is, under versions 2 and 1 of Linux's control groups.
_MEMORY_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class KVCacheBudget:
    """The limits on the rows that are decoded at once, and on all that is cached."""

    max_rows: int
    max_tokens: int  # over all rows, whether they are being decoded or wait
    state_tokens: int = 0  # a row's recurrent state, as the tokens that would take as much memory

    def tokens_used(self, rows: int, length: int) -> int:
        """Return how much of `max_tokens` some rows take, each with `length` cached tokens."""
        return rows * (length + self.state_tokens)

    def rows_that_fit(self, length: int) -> int:
        """Return how many rows of a model's own cache may be decoded at once: at least one.

        Each has `length` tokens. They take half of the budget, and leave half for rows that wait.
        """
        return max(1, min(self.max_rows, self.max_tokens // 2 // self.tokens_used(1, length)))

    def halved(self) -> "KVCacheBudget":
        """Return the budget to try after running out of memory."""
        return KVCacheBudget(self.max_rows // 2, self.max_tokens // 2, self.state_tokens)


def available_cache_bytes(device: str, replicas: int) -> int:
    """Return the memory that the cache may take on this device, which is half of what is free.

    A GPU belongs to one replica of the model, but all of them may share a machine's memory.
    """
    if device == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info()
        return int(free_bytes) // 2
    free_bytes = psutil.virtual_memory().available
    for limit_file in map(Path, _MEMORY_LIMIT_FILES):
        limit = limit_file.read_text().strip() if limit_file.is_file() else ""
        if limit.isdigit():
            free_bytes = min(free_bytes, int(limit) - psutil.Process().memory_info().rss)
    return min(max(0, free_bytes) // 2 // replicas, _MAX_CPU_CACHE_BYTES)


@torch.inference_mode()
def measure_paged_budget(network: Any, cache_bytes: int) -> KVCacheBudget:
    """Turn `cache_bytes` into a budget for a paged cache, by running one token on a small one.

    It can take far more than the model's own cache. It is always float32, and it holds in full the
    keys and values that latent attention compresses.
    """
    cache = PagedCache(TOKENS_PER_BLOCK)
    PagedNetwork(network, cache, TokenCounts()).run([cache.start([0])])
    return KVCacheBudget(_max_rows(network), max_tokens=cache_bytes // cache.bytes_per_token())


@torch.inference_mode()
def measure_native_budget(network: Any, cache_bytes: int) -> KVCacheBudget:
    """Turn `cache_bytes` into a budget, by measuring the model's cache after one token and two.

    It is measured because layers differ in width, and recurrent layers do not grow at all.
    """
    one_token_bytes = _measure_cache_bytes(network, length=1)
    bytes_per_token = max(1, _measure_cache_bytes(network, length=2) - one_token_bytes)
    return KVCacheBudget(
        max_rows=_max_rows(network),
        max_tokens=cache_bytes // bytes_per_token,
        # Whatever the cache holds after one token, beyond that token's own share, is fixed state.
        state_tokens=max(0, one_token_bytes // bytes_per_token - 1),
    )


def _max_rows(network: Any) -> int:
    return _MAX_CPU_ROWS if network.device.type == "cpu" else _MAX_GPU_ROWS


def _measure_cache_bytes(network: Any, length: int) -> int:
    batch, _ = prefill_native(network, [0] * length)
    return batch.cache_bytes()
