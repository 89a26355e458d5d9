"""Many independent samples of some prompts, decoding each distinct beginning once.

Every sample draws each of its tokens with a random number of its own, so the samples are exactly
independent and their order says nothing about them. Those that agree so far share one row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pipeline.backends.local.draws import divergences, draw_tokens
from pipeline.backends.local.engine import LineScores
from pipeline.backends.local.room import Room, Rows


class Root(NamedTuple):
    """A row for each prompt, and the logits of its first token."""

    rows: Rows
    logits: Tensor


class Leaf(NamedTuple):
    tokens: list[int]  # with the one that stopped it, if any did
    is_stopped: bool
    scores: LineScores


@dataclass
class _Group:
    """Rows that have drawn their last token and not yet been fed it."""

    caches: list[Rows] | None  # one for each root. None: dropped, and rebuilt from `history`
    prompts: Tensor  # each row's
    history: Tensor  # [rows, tokens so far]
    scores: Tensor  # [rows, the fields of LineScores]
    samples: Tensor  # which samples are here
    rows: Tensor  # and the row of each


class PrefixTree:
    def __init__(
        self,
        roots: Sequence[Root],
        counts: Sequence[int],
        caps: Sequence[int],
        sampling: dict[str, Any],
        stop_tokens: list[int],
        room: Room,
        generator: torch.Generator,
    ) -> None:
        """`counts` and `caps` are each prompt's samples and their most tokens.

        Tokens are drawn from the first root. A second is fed the same ones, to score them.
        """
        self.leaves = [Leaf([], False, LineScores(0, 0, 0))] * sum(counts)
        self.finished = self.rows_decoded = 0
        self._roots = roots
        self._counts = torch.tensor(counts)
        self._caps = torch.tensor(caps)
        self._sampling, self._room, self._generator = sampling, room, generator
        self._stop_tokens = torch.tensor(stop_tokens, dtype=torch.long)
        self._waiting: list[_Group] = []

    def grow(self) -> Iterator[None]:
        """Fill `leaves`, yielding after each forward pass."""
        prompts = torch.arange(len(self._counts))
        start = _Group(
            [root.rows.select(prompts) for root in self._roots],
            prompts,
            torch.zeros((len(prompts), 0), dtype=torch.long),
            torch.zeros((len(prompts), len(LineScores._fields)), dtype=torch.float64),
            torch.arange(len(self.leaves)),
            prompts.repeat_interleave(self._counts),
        )
        self._branch(start, [root.logits for root in self._roots])
        while self._waiting:
            group = self._waiting.pop()
            if group.caches is None:
                group.caches = [root.rows.select(group.prompts) for root in self._roots]
                for tokens in group.history.T[:-1]:
                    for cache in group.caches:
                        cache.advance(tokens)
                    yield
            self.rows_decoded += len(group.history)
            self._branch(group, [cache.advance(group.history[:, -1]) for cache in group.caches])
            yield

    def _branch(self, group: _Group, logits: list[Tensor]) -> None:
        vocabulary = logits[0].shape[1]
        drawn = draw_tokens(logits[0], group.rows, self._sampling, self._generator)
        children, child_of = torch.unique(group.rows * vocabulary + drawn, return_inverse=True)
        parents, tokens = children // vocabulary, children % vocabulary
        history = torch.cat([group.history[parents], tokens[:, None]], dim=1)
        prompts, scores = group.prompts[parents], group.scores[parents]
        if len(logits) > 1:
            scores += divergences(logits[0], logits[1], parents, tokens)
        stopped = torch.isin(tokens, self._stop_tokens)
        ended = stopped | (history.shape[1] >= self._caps[prompts])

        ends = ended.nonzero()[:, 0]
        found = zip(
            history[ends].tolist(), stopped[ends].tolist(), scores[ends].tolist(), strict=True
        )
        leaves = [Leaf(own, is_stopped, LineScores(*sums)) for own, is_stopped, sums in found]
        done = ended[child_of]
        places = torch.searchsorted(ends, child_of[done]).tolist()
        for sample, place in zip(group.samples[done].tolist(), places, strict=True):
            self.leaves[sample] = leaves[place]
        self.finished += len(places)

        if len(alive := (~ended).nonzero()[:, 0]):
            parts = -(-len(alive) // self._room.rows_at(self._cached_length(history)))
            # The first part goes on next, and takes over the parent's cache.
            for number, part in reversed(list(enumerate(alive.tensor_split(parts)))):
                members = torch.isin(child_of, part)
                caches = self._caches_for(group, parents[part], history, goes_on=number == 0)
                samples = group.samples[members], torch.searchsorted(part, child_of[members])
                self._waiting.append(
                    _Group(caches, prompts[part], history[part], scores[part], *samples)
                )

    def _caches_for(
        self, parent: _Group, rows: Tensor, history: Tensor, goes_on: bool
    ) -> list[Rows] | None:
        assert parent.caches is not None
        if goes_on:
            if not torch.equal(rows, torch.arange(len(parent.history))):
                for cache in parent.caches:
                    cache.keep(rows)
            return parent.caches
        set_aside = self._room.taken_by(len(rows), self._cached_length(history)) + sum(
            self._room.taken_by(len(group.history), self._cached_length(group.history))
            for group in self._waiting
            if group.caches is not None
        )
        if set_aside > self._room.tokens:
            return None
        return [cache.select(rows) for cache in parent.caches]

    def _cached_length(self, history: Tensor) -> int:
        return sum(history.shape[1] + root.rows.prompt_tokens_per_row for root in self._roots)
