"""A KV cache in blocks of a few tokens, which any sequences that begin alike share.

Sequences of any lengths, from any prompts, can go through the model together, and adding or ending
one moves no other. A `CachedSequence` is immutable: extending it gives a new one. So a sequence is
branched by extending it twice, and its blocks are free again once nothing refers to it.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Sequence
from os.path import commonprefix
from typing import NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor

TOKENS_PER_BLOCK = 32


class CacheFullError(Exception):
    """The cache has too few free blocks for some tokens. Nothing was changed."""


class Block:
    """A claim on one block of the cache, in every layer. It ends with the last reference to it."""

    __slots__ = ("_free_numbers", "filled", "number")

    def __init__(self, number: int, free_numbers: list[int]) -> None:
        self.number = number
        self.filled = 0  # how many of its places have been given to tokens
        self._free_numbers = free_numbers

    def __del__(self) -> None:
        heapq.heappush(self._free_numbers, self.number)


class Span(NamedTuple):
    """The first `length` tokens of a block."""

    block: Block
    length: int


class CachedPrompt:
    """A prompt in the cache, whose beginning later prompts may share."""

    def __init__(self, tokens: list[int], spans: tuple[Span, ...]) -> None:
        self.tokens = tokens
        self.spans = spans


class CachedSequence(NamedTuple):
    """Where the keys and values of a prompt, and of the tokens that follow it, are kept."""

    prompt: CachedPrompt
    reply_spans: tuple[Span, ...]  # these begin a new block, so that no prompt is ever copied
    length: int

    @property
    def spans(self) -> tuple[Span, ...]:
        return self.prompt.spans + self.reply_spans


class Feed(NamedTuple):
    """The last tokens of a sequence, which have places in the cache and have yet to be run."""

    sequence: CachedSequence
    tokens: list[int]


class CacheLayer(NamedTuple):
    """One layer's keys and values. On a CPU, a block takes no memory until it is first used.

    They are float32 whatever the model's dtype, because decoding gets its attention scores in the
    cache's dtype. In bfloat16, a score of 64 or more would be rounded to the nearest 0.5.
    """

    keys: Tensor  # [blocks, kv_heads, head_dim, tokens_per_block]
    values: Tensor  # [blocks, kv_heads, tokens_per_block, head_dim]


class PagedCache:
    """Hands out blocks, and holds every layer's keys and values."""

    def __init__(self, max_tokens: int, tokens_per_block: int = TOKENS_PER_BLOCK) -> None:
        self.tokens_per_block = tokens_per_block
        self.block_count = max_tokens // tokens_per_block
        self._layers: list[CacheLayer] = []
        # The lowest free block is used first, so that no more memory is touched than is needed.
        self._free_numbers: list[int] = []  # a heap of those that have been used before
        self._ever_used = 0
        self._copies: list[
            tuple[Block, Block]
        ] = []  # (source, target), to be made before the next pass
        self._prompts: WeakSet[CachedPrompt] = WeakSet()

    @property
    def free_blocks(self) -> int:
        return self.block_count - self._ever_used + len(self._free_numbers)

    def bytes_per_token(self) -> int:
        """Return the memory that a token takes in all layers. A pass must have been run."""
        block_bytes = sum(blocks[0].nbytes for layer in self._layers for blocks in layer)
        return block_bytes // self.tokens_per_block

    def blocks_for(self, tokens: int) -> int:
        """Return how many blocks hold so many tokens."""
        return math.ceil(tokens / self.tokens_per_block)

    def start(self, tokens: list[int], spare_blocks: int = 0) -> Feed:
        """Begin a sequence, sharing as much as possible of some prompt that is in the cache.

        Feeds must be run in the order in which they were made. The last token is never shared,
        because its logits are needed. Raise CacheFullError unless `spare_blocks` would remain.
        """
        shared_spans = self._longest_cached_prefix(tokens[:-1])
        new_tokens = tokens[sum(span.length for span in shared_spans) :]
        prompt = CachedPrompt(tokens, shared_spans + self.allocate(len(new_tokens), spare_blocks))
        self._prompts.add(prompt)
        return Feed(CachedSequence(prompt, (), len(tokens)), new_tokens)

    def extend(self, sequence: CachedSequence, token: int) -> Feed:
        """Add one token to a sequence that has been run. Raise CacheFullError if there is no room."""
        spans = sequence.reply_spans
        if not spans or spans[-1].length == self.tokens_per_block:
            spans += self.allocate(1)
        else:
            block, length = spans[-1]
            if block.filled > length:  # another branch has taken the next place
                ((block, _),) = self.allocate(1)
                self._copies.append((spans[-1].block, block))
            block.filled = length + 1
            spans = (*spans[:-1], Span(block, length + 1))
        return Feed(CachedSequence(sequence.prompt, spans, sequence.length + 1), [token])

    def extend_all(self, sequences: Sequence[CachedSequence], token: int) -> list[Feed]:
        """Add the token to every sequence, or else to none of them and raise CacheFullError.

        An extension that was abandoned would keep its place in a block, or hold two blocks until
        the next pass. No two of the sequences may be branches of one reply.
        """
        free_blocks = self.free_blocks
        if free_blocks < len(sequences) and free_blocks < sum(map(self._needs_block, sequences)):
            raise CacheFullError
        return [self.extend(sequence, token) for sequence in sequences]

    def copy_branched_blocks(self) -> None:
        """Give each new branch the earlier tokens of its last block. Call it before a pass."""
        if not self._copies:
            return
        numbers = [(source.number, target.number) for source, target in self._copies]
        sources, targets = torch.tensor(numbers, device=self._layers[0].keys.device).T
        for layer in self._layers:
            for blocks in layer:
                blocks.index_copy_(0, targets, blocks.index_select(0, sources))
        self._copies.clear()

    def layer(self, number: int, keys: Tensor, values: Tensor) -> CacheLayer:
        """Return a layer's cache, for keys and values like these [tokens, kv_heads, head_dim]."""
        if number == len(self._layers):  # the first pass allocates each layer in turn
            blocks, tokens = self.block_count, self.tokens_per_block
            _, kv_heads, key_dim = keys.shape
            self._layers.append(
                CacheLayer(
                    keys.new_empty((blocks, kv_heads, key_dim, tokens), dtype=torch.float32),
                    values.new_empty(
                        (blocks, kv_heads, tokens, values.shape[-1]), dtype=torch.float32
                    ),
                )
            )
        return self._layers[number]

    def places(self, spans: Sequence[Span]) -> list[int]:
        """Return the place of each token of the spans, counted from the start of the first block."""
        places: list[int] = []
        for block, length in spans:
            first = block.number * self.tokens_per_block
            places += range(first, first + length)
        return places

    def allocate(self, tokens: int, spare_blocks: int = 0) -> tuple[Span, ...]:
        """Return spans in new blocks. Raise CacheFullError unless `spare_blocks` would remain."""
        if self.blocks_for(tokens) + spare_blocks > self.free_blocks:
            raise CacheFullError
        spans = []
        for start in range(0, tokens, self.tokens_per_block):
            if self._free_numbers:
                number = heapq.heappop(self._free_numbers)
            else:
                number = self._ever_used
                self._ever_used += 1
            block = Block(number, self._free_numbers)
            block.filled = min(self.tokens_per_block, tokens - start)
            spans.append(Span(block, block.filled))
        return tuple(spans)

    def _needs_block(self, sequence: CachedSequence) -> bool:
        """Return whether `extend` would take a new block for the sequence."""
        if not sequence.reply_spans:
            return True
        block, length = sequence.reply_spans[-1]
        return length == self.tokens_per_block or block.filled > length

    def _longest_cached_prefix(self, tokens: list[int]) -> tuple[Span, ...]:
        """Return the spans of the longest beginning of `tokens` that some cached prompt has."""
        prompts = sorted(self._prompts, key=lambda prompt: prompt.tokens)
        position = bisect_left(prompts, tokens, key=lambda prompt: prompt.tokens)
        best: tuple[Span, ...] = ()
        best_length = 0
        for neighbour in prompts[max(0, position - 1) : position + 1]:
            length = len(commonprefix([neighbour.tokens, tokens]))  # noqa: RUF071
            if length > best_length:
                best = _first_tokens(neighbour.spans, length)
                best_length = length
        return best


def _first_tokens(spans: Sequence[Span], count: int) -> tuple[Span, ...]:
    """Return the spans of the first `count` tokens."""
    kept = []
    for block, length in spans:
        if count <= 0:
            break
        kept.append(Span(block, min(length, count)))
        count -= length
    return tuple(kept)
