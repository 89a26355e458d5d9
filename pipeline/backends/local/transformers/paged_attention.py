"""Attention over a paged KV cache, planned once for a pass and then run in every layer.

In tensor shapes, `kv_heads` is the number of key-value heads, and `group` is the number of query
heads that share each of them. A layer's cache is [2, blocks, kv_heads, tokens_per_block, head_dim].
Each `attend` takes queries [tokens, heads, head_dim], and returns outputs of the same shape.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag, scaled_dot_product_attention

from pipeline.backends.local.transformers.paged_cache import Span

# Blocks are multiplied together if their numbers of readers are within this factor.
_READERS_RATIO = 4


class TokenPlaces:
    """Reads and writes the keys and values of some tokens, given their places in the cache."""

    def __init__(self, places: list[int], device: torch.device) -> None:
        self._places = torch.tensor(places, device=device)
        self._rows_by_kv_heads: dict[int, Tensor] = {}

    def read(self, layer: Tensor) -> Tensor:
        """Return the keys and values, [2, kv_heads, tokens, head_dim]."""
        _, _, kv_heads, _, head_dim = layer.shape
        entries = layer.view(-1, head_dim).index_select(0, self._rows(layer))
        return entries.view(2, kv_heads, -1, head_dim)

    def write(self, layer: Tensor, entries: Tensor) -> None:
        """Store keys and values, [2, kv_heads, tokens, head_dim]."""
        head_dim = layer.shape[-1]
        layer.view(-1, head_dim).index_copy_(0, self._rows(layer), entries.reshape(-1, head_dim))

    def _rows(self, layer: Tensor) -> Tensor:
        """Return the tokens' rows when the layer is seen as a matrix that is `head_dim` wide."""
        _, blocks, kv_heads, tokens_per_block, _ = layer.shape
        if kv_heads not in self._rows_by_kv_heads:
            block, offset = self._places // tokens_per_block, self._places % tokens_per_block
            key_or_value = torch.arange(2, device=layer.device)[:, None, None]
            head = torch.arange(kv_heads, device=layer.device)[:, None]
            rows = ((key_or_value * blocks + block) * kv_heads + head) * tokens_per_block + offset
            self._rows_by_kv_heads[kv_heads] = rows.flatten()
        return self._rows_by_kv_heads[kv_heads]


class PrefillAttention:
    """Attention for several tokens of one sequence, which share one copy of its keys and values."""

    def __init__(self, context: TokenPlaces, is_visible: Tensor) -> None:
        """`is_visible` [tokens, context] says which tokens of the context each query attends to."""
        self._context = context
        self._is_visible = is_visible
        self._bias: Tensor | None = None

    def attend(self, layer: Tensor, queries: Tensor, scale: float) -> Tensor:
        if self._bias is None:  # made once, since torch would convert the mask in every layer
            self._bias = queries.new_zeros(self._is_visible.shape)
            self._bias.masked_fill_(~self._is_visible, -torch.inf)
        keys, values = self._context.read(layer)[:, None]
        outputs = scaled_dot_product_attention(
            queries.transpose(0, 1)[None], keys, values, self._bias, scale=scale, enable_gqa=True
        )
        return outputs[0].transpose(0, 1)


class _BlockBatch(NamedTuple):
    """Blocks that are multiplied together. Each has the same number of slots for its readers."""

    blocks: slice | Tensor  # a slice is read in place, and may include blocks that nothing reads
    row_of_slot: Tensor  # [blocks, slots]
    is_hidden: Tensor  # [blocks, slots, tokens]: the places that are not the reader's tokens


class _HeadPlan(NamedTuple):
    """What decode attention needs for one number of heads."""

    query_rows: list[Tensor]  # for each batch of blocks, into [rows * heads, head_dim]
    biases: list[Tensor]  # for each, [blocks, 1, slots * group, tokens]
    parts: Tensor  # [rows * heads, most spans]: each head's partial results
    is_padding: Tensor  # of the same shape


class DecodeAttention:
    """Attention for one new token in each of many sequences, which are called rows.

    A block is multiplied once by the queries of all the rows that read it. Each row's results from
    its blocks are then averaged, weighted by each block's share of the softmax. So the work grows
    with the tokens that each row really has, and a row's own blocks are read where they lie.
    """

    def __init__(self, spans_by_row: Sequence[Sequence[Span]], device: torch.device) -> None:
        self._device = device
        # A "read" is one span of one row.
        span_counts = np.array([len(spans) for spans in spans_by_row])
        self._row_of_read = np.repeat(np.arange(len(span_counts)), span_counts)
        self._block_of_read = np.array([s.block.number for spans in spans_by_row for s in spans])
        self._length_of_read = np.array([s.length for spans in spans_by_row for s in spans])
        # [rows, most spans]. A row with fewer spans repeats its first, with a weight of zero.
        columns = np.arange(span_counts.max())
        self._is_padding = columns >= span_counts[:, None]
        first_reads = span_counts.cumsum() - span_counts
        self._reads_by_row = first_reads[:, None] + np.where(self._is_padding, 0, columns)

        # Where each read's result is: after how many slots, and in which of how many of its block.
        self._slots_before_block = np.empty_like(self._block_of_read)
        self._slot_of_read = _rank_among_equals(self._block_of_read)
        self._slots_of_block = np.empty_like(self._block_of_read)
        self._batches: list[_BlockBatch] = []
        readers = np.bincount(self._block_of_read)[self._block_of_read]
        size_classes = np.ceil(np.log2(readers) / np.log2(_READERS_RATIO))
        for size_class in np.unique(size_classes):
            self._add_batch(np.flatnonzero(size_classes == size_class))
        self._plans: dict[tuple[int, int], _HeadPlan] = {}

    def attend(self, layer: Tensor, queries: Tensor, scale: float) -> Tensor:
        rows, heads, head_dim = queries.shape
        kv_heads = layer.shape[2]
        if (heads, kv_heads) not in self._plans:
            self._plans[heads, kv_heads] = self._plan_heads(heads, kv_heads, queries.dtype)
        plan = self._plans[heads, kv_heads]
        queries = queries.reshape(-1, head_dim)

        outputs = []
        log_totals = []
        for batch, query_rows, bias in zip(
            self._batches, plan.query_rows, plan.biases, strict=True
        ):
            entries = layer[:, :, :, : bias.shape[-1]]
            if isinstance(batch.blocks, slice):
                keys, values = entries[:, batch.blocks]
            else:
                keys, values = (half.index_select(0, batch.blocks) for half in entries)
            block_queries = queries.index_select(0, query_rows)
            block_queries = block_queries.view(len(keys), kv_heads, -1, head_dim)
            output, log_total = _attend_to_blocks(block_queries, keys, values, bias, scale)
            outputs.append(output.reshape(-1, head_dim))
            log_totals.append(log_total.flatten())

        shares = torch.cat(log_totals).take(plan.parts).masked_fill_(plan.is_padding, -torch.inf)
        merged = embedding_bag(
            plan.parts,
            torch.cat(outputs).float(),
            per_sample_weights=shares.softmax(-1),
            mode="sum",
        )
        return merged.to(queries.dtype).view(rows, heads, head_dim)

    def _add_batch(self, reads: NDArray[np.int64]) -> None:
        """Lay these reads out in a grid, with a line for each block and a slot for each reader."""
        numbers, line_of_read = np.unique(self._block_of_read[reads], return_inverse=True)
        blocks: slice | Tensor
        extent = int(numbers[-1] - numbers[0]) + 1
        # Multiplying a few unread blocks is cheaper than copying the others out from among them.
        if extent <= 2 * len(numbers):
            blocks = slice(int(numbers[0]), int(numbers[-1]) + 1)
            line_of_read = self._block_of_read[reads] - numbers[0]
        else:
            blocks = self._tensor(numbers)
            extent = len(numbers)
        slot_of_read = self._slot_of_read[reads]
        slots = int(slot_of_read.max()) + 1
        # An empty slot lets row 0 read one token, and its result is never used.
        row_of_slot = np.zeros((extent, slots), dtype=np.int64)
        lengths = np.ones((extent, slots), dtype=np.int64)
        row_of_slot[line_of_read, slot_of_read] = self._row_of_read[reads]
        lengths[line_of_read, slot_of_read] = self._length_of_read[reads]
        is_hidden = np.arange(lengths.max()) >= lengths[:, :, None]

        earlier_slots = sum(batch.row_of_slot.numel() for batch in self._batches)
        self._slots_before_block[reads] = earlier_slots + line_of_read * slots
        self._slots_of_block[reads] = slots
        self._batches.append(
            _BlockBatch(blocks, self._tensor(row_of_slot), self._tensor(is_hidden))
        )

    def _plan_heads(self, heads: int, kv_heads: int, dtype: torch.dtype) -> _HeadPlan:
        """Spread the grids over the heads. A batch's queries are [blocks, kv_heads, slots, group]."""
        group = heads // kv_heads
        head_numbers = torch.arange(heads, device=self._device).view(kv_heads, 1, group)
        query_rows = []
        biases = []
        for batch in self._batches:
            query_rows.append(
                (batch.row_of_slot[:, None, :, None] * heads + head_numbers).flatten()
            )
            is_hidden = batch.is_hidden.repeat_interleave(group, dim=1)[:, None]
            bias = torch.zeros(is_hidden.shape, dtype=dtype, device=self._device)
            biases.append(bias.masked_fill_(is_hidden, -torch.inf))

        reads = self._reads_by_row[:, None]  # [rows, 1, most spans]
        kv_head, member = np.divmod(np.arange(heads)[:, None], group)
        within_block = (kv_head * self._slots_of_block[reads] + self._slot_of_read[reads]) * group
        parts = self._slots_before_block[reads] * heads + within_block + member
        is_padding = np.repeat(self._is_padding, heads, axis=0)
        return _HeadPlan(
            query_rows, biases, self._tensor(parts).flatten(0, 1), self._tensor(is_padding)
        )

    def _tensor(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self._device)


def _attend_to_blocks(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float
) -> tuple[Tensor, Tensor]:
    """Return each query's attention within its block, and the log of that softmax's denominator."""
    scores = torch.add(bias, (queries @ keys.mT).float(), alpha=scale)
    weights = scores.softmax(-1)
    # The denominator is read off the highest score, whose weight cannot underflow.
    log_totals = scores.amax(-1) - weights.amax(-1).log_()
    return weights.to(values.dtype) @ values, log_totals


def _rank_among_equals(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each value, how many equal ones come before it."""
    order = np.argsort(values, kind="stable")
    in_order = values[order]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(values)) - np.searchsorted(in_order, in_order)
    return ranks
