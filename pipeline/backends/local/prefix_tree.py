"""Many independent samples of one prompt, decoding each distinct beginning once.

Every sample draws each of its tokens with a random number of its own, so the samples are exactly
independent and their order says nothing about them. Those that agree so far share one row.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pipeline.backends.local.branches import Branches

_ROWS_PER_DRAW = 32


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


@dataclass
class _Group:
    """Rows that have drawn their last token and not yet been fed it."""

    branches: Branches | None  # None: dropped to save memory, and rebuilt from `history`
    history: Tensor  # [rows, tokens so far]
    samples: Tensor  # which samples are here
    rows: Tensor  # and the row of each


class PrefixTree:
    def __init__(
        self,
        root: Branches,
        logits: Tensor,
        count: int,
        sampling: dict[str, Any],
        stop_tokens: list[int],
        room: Room,
        generator: torch.Generator,
    ) -> None:
        self.replies: list[tuple[list[int], str]] = [([], "")] * count
        self.finished = 0
        self.rows_decoded = 0
        self._root, self._first_logits = root, logits
        self._sampling, self._room, self._generator = sampling, room, generator
        self._stop_tokens = torch.tensor(stop_tokens, dtype=torch.long)
        self._waiting: list[_Group] = []

    def grow(self) -> Iterator[None]:
        """Fill `replies`, yielding after each forward pass."""
        count, one_row = len(self.replies), torch.zeros(1, dtype=torch.long)
        start = _Group(
            self._root.select(one_row),
            torch.zeros((1, 0), dtype=torch.long),
            torch.arange(count),
            one_row.expand(count),
        )
        self._branch(start, self._first_logits)
        while self._waiting:
            group = self._waiting.pop()
            if group.branches is None:
                group.branches = self._root.select(one_row.expand(len(group.history)))
                for tokens in group.history.T[:-1]:
                    group.branches.advance(tokens)
                    yield
            self.rows_decoded += len(group.history)
            self._branch(group, group.branches.advance(group.history[:, -1]))
            yield

    def _branch(self, group: _Group, logits: Tensor) -> None:
        vocabulary = logits.shape[1]
        drawn = draw_tokens(logits, group.rows, self._sampling, self._generator)
        children, child_of = torch.unique(group.rows * vocabulary + drawn, return_inverse=True)
        parents, tokens = children // vocabulary, children % vocabulary
        history = torch.cat([group.history[parents], tokens[:, None]], dim=1)
        stopped = torch.isin(tokens, self._stop_tokens)
        ended = stopped | (history.shape[1] >= self._sampling["max_tokens"])

        done = ended[child_of]
        replies = {
            child: (history[child, :-1].tolist(), "stop")
            if stopped[child]
            else (history[child].tolist(), "length")
            for child in ended.nonzero()[:, 0].tolist()
        }
        for sample, child in zip(
            group.samples[done].tolist(), child_of[done].tolist(), strict=True
        ):
            self.replies[sample] = replies[child]
            self.finished += 1

        alive = (~ended).nonzero()[:, 0]
        if len(alive):
            parts = -(-len(alive) // self._room.rows_at(self._cached_length(history)))
            # The first part goes on next, and takes over the parent's cache.
            for number, part in reversed(list(enumerate(alive.tensor_split(parts)))):
                members = torch.isin(child_of, part)
                branches = self._cache_for(group, parents[part], history, goes_on=number == 0)
                rows = torch.searchsorted(part, child_of[members])
                self._waiting.append(_Group(branches, history[part], group.samples[members], rows))

    def _cache_for(
        self, parent: _Group, rows: Tensor, history: Tensor, goes_on: bool
    ) -> Branches | None:
        assert parent.branches is not None
        if goes_on:
            if not torch.equal(rows, torch.arange(len(parent.history))):
                parent.branches.keep(rows)
            return parent.branches
        set_aside = self._room.taken_by(len(rows), self._cached_length(history)) + sum(
            self._room.taken_by(len(group.history), self._cached_length(group.history))
            for group in self._waiting
            if group.branches is not None
        )
        return parent.branches.select(rows) if set_aside <= self._room.tokens else None

    def _cached_length(self, history: Tensor) -> int:
        return history.shape[1] + (0 if self._root.shared else self._root.position)


def draw_tokens(
    logits: Tensor, rows: Tensor, sampling: dict[str, Any], generator: torch.Generator
) -> Tensor:
    """One token for each entry of `rows`, from that row's distribution."""
    if sampling["temperature"] == 0:
        return logits.argmax(-1).cpu()[rows]
    if logits.device.type == "mps":  # it has no float64
        logits = logits.cpu()
    vocabulary = logits.shape[1]
    uniform = torch.rand(len(rows), dtype=torch.float64, generator=generator)
    drawn = torch.empty(len(rows), dtype=torch.long)
    for first in range(0, len(logits), _ROWS_PER_DRAW):
        members = (rows >= first) & (rows < first + _ROWS_PER_DRAW)
        local = (rows[members] - first).to(logits.device)
        weights = _weights(logits[first : first + _ROWS_PER_DRAW], sampling)
        # One running total over these rows, in float64 so that the rarest tokens keep their share.
        total = weights.flatten().cumsum(0, dtype=torch.float64)
        if not torch.isfinite(total[-1]):
            raise FloatingPointError("the model's output is not finite; set `dtype: float32`")
        edges = torch.cat([total.new_zeros(1), total[vocabulary - 1 :: vocabulary]])
        low, high = edges[local], edges[local + 1]
        targets = low + uniform[members].to(logits.device) * (high - low)
        targets = torch.minimum(targets, torch.nextafter(high, low))
        drawn[members] = (torch.searchsorted(total, targets, right=True) - local * vocabulary).cpu()
    return drawn


def _weights(logits: Tensor, sampling: dict[str, Any]) -> Tensor:
    scaled: Tensor = logits.float() / sampling["temperature"]
    if 0 < sampling["top_k"] < scaled.shape[1]:
        lowest = scaled.topk(sampling["top_k"]).values[:, -1:]
        scaled = scaled.masked_fill(scaled < lowest, -torch.inf)
    weights = scaled.softmax(-1)
    if sampling["top_p"] < 1:
        ranked, order = weights.sort(descending=True)
        beyond = ranked.cumsum(-1) - ranked >= sampling["top_p"]
        weights = weights.scatter(1, order, ranked.masked_fill(beyond, 0))
    return weights
