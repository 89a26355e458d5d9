"""Work out how many sequences, of what length, the KV cache has memory for.

A row is one sequence of a batch. Memory is counted in cached tokens.
"""

from dataclasses import dataclass
from typing import Any

import psutil
import torch

from pipeline.backends.local.transformers.sequences import prefill_native

_MAX_ROWS = 512
_MAX_CPU_CACHE_BYTES = 2 << 30


@dataclass(frozen=True)
class KVCacheBudget:
    """The limits on a batch that is being decoded.

    Besides that batch, the rows that wait to be decoded may take as many tokens again, and the
    cached prompts half as many.
    """

    max_rows: int
    max_tokens: int  # over all rows
    state_tokens: int = 0  # a row's recurrent state, as the tokens that would take as much memory

    def tokens_used(self, rows: int, length: int) -> int:
        """Return how much of `max_tokens` some rows take, each with `length` cached tokens."""
        return rows * (length + self.state_tokens)

    def rows_that_fit(self, length: int) -> int:
        """Return how many rows of `length` cached tokens may be decoded at once: at least one."""
        return max(1, min(self.max_rows, self.max_tokens // self.tokens_used(1, length)))

    def fits_prompts(self, prompts: int, max_length: int) -> bool:
        """Return whether so many prompts, padded to `max_length`, may be cached beside the rows."""
        return prompts <= self.max_rows // 2 and prompts * max_length <= self.max_tokens // 2

    def halved(self) -> "KVCacheBudget":
        """Return the budget to try after running out of memory."""
        return KVCacheBudget(self.max_rows // 2, self.max_tokens // 2, self.state_tokens)


def available_cache_bytes(device: str) -> int:
    """Return the memory that one batch's cache may take on this device.

    It is a quarter of what is free, because rows that wait to be decoded may take another quarter,
    and the cached prompts an eighth.
    """
    if device == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info()
        return int(free_bytes) // 4
    return min(psutil.virtual_memory().available // 4, _MAX_CPU_CACHE_BYTES)


@torch.inference_mode()
def measure_budget(network: Any, cache_bytes: int) -> KVCacheBudget:
    """Turn `cache_bytes` into a budget, by measuring the model's cache after one token and two.

    It is measured because layers differ in width, and recurrent layers do not grow at all.
    """
    one_token_bytes = _measure_cache_bytes(network, length=1)
    bytes_per_token = max(1, _measure_cache_bytes(network, length=2) - one_token_bytes)
    return KVCacheBudget(
        max_rows=_MAX_ROWS,
        max_tokens=cache_bytes // bytes_per_token,
        # Whatever the cache holds after one token, beyond that token's own share, is fixed state.
        state_tokens=max(0, one_token_bytes // bytes_per_token - 1),
    )


def _measure_cache_bytes(network: Any, length: int) -> int:
    batch, _ = prefill_native(network, [0] * length)
    return batch.cache_bytes()
