"""How much the `transformers` engine may hold at once."""

from dataclasses import dataclass
from typing import Any

import psutil
import torch

from pipeline.backends.local.branches import Branches
from pipeline.backends.local.shared import SharedBranches

_MAX_ROWS = 512
_MAX_CPU_CACHE_BYTES = 2 << 30

Rows = Branches | SharedBranches


@dataclass(frozen=True)
class Room:
    """How much may be decoded at once. As much again may be set aside to wait."""

    rows: int
    tokens: int  # cached, over all rows
    state: int = 0  # a row's recurrent state, as the tokens that would take as much memory

    def rows_at(self, length: int) -> int:
        return max(1, min(self.rows, self.tokens // self.taken_by(1, length)))

    def taken_by(self, rows: int, length: int) -> int:
        return rows * (length + self.state)

    def holds(self, prompts: int, longest: int) -> bool:
        """Whether these prompts may be kept, beside their rows."""
        return prompts <= self.rows // 2 and prompts * longest <= self.tokens // 2

    def halved(self) -> "Room":
        return Room(self.rows // 2, self.tokens // 2, self.state)


def cache_bytes(device: str) -> int:
    # A quarter: as much may wait, and the prompts take half as much.
    if device == "cuda":
        return int(torch.cuda.mem_get_info()[0]) // 4
    return min(psutil.virtual_memory().available // 4, _MAX_CPU_CACHE_BYTES)


@torch.inference_mode()
def room_for(network: Any, cache_bytes: int) -> Room:
    """Measured, since layers differ in width, and recurrent ones do not grow at all."""
    one, two = (Branches.from_prompt(network, [0] * length)[0].cache_bytes() for length in (1, 2))
    token_bytes = max(1, two - one)
    return Room(_MAX_ROWS, cache_bytes // token_bytes, state=max(0, one // token_bytes - 1))
