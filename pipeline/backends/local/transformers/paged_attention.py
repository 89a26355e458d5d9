"""Attention over a paged KV cache, planned once for a pass and then run in every layer.

In tensor shapes, `kv_heads` is the number of key-value heads, which the query heads share. Each
`attend` takes queries [tokens, heads, head_dim], and returns outputs of the same shape and dtype.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, scaled_dot_product_attention

from pipeline.backends.local.transformers.paged_cache import CacheLayer, Span


class TokenPlaces:
    """Reads and writes some tokens' keys and values, which are [tokens, kv_heads, head_dim]."""

    def __init__(self, places: list[int], tokens_per_block: int, device: torch.device) -> None:
        numbers = torch.tensor(places, device=device)
        self._blocks = numbers // tokens_per_block
        self._offsets = numbers % tokens_per_block

    def read(self, layer: CacheLayer) -> tuple[Tensor, Tensor]:
        keys = layer.keys[self._blocks, :, :, self._offsets]
        return keys, layer.values[self._blocks, :, self._offsets]

    def write(self, layer: CacheLayer, keys: Tensor, values: Tensor) -> None:
        layer.keys[self._blocks, :, :, self._offsets] = keys.float()
        layer.values[self._blocks, :, self._offsets] = values.float()


class PrefillAttention:
    """Attention for several tokens of one sequence, which share one copy of its keys and values."""

    def __init__(self, context: TokenPlaces, is_visible: Tensor) -> None:
        """`is_visible` [tokens, context] says which tokens of the context each query attends to."""
        self._context = context
        self._is_visible = is_visible
        self._bias: Tensor | None = None

    def attend(self, layer: CacheLayer, queries: Tensor, scale: float) -> Tensor:
        if self._bias is None:  # made once, since torch would convert the mask in every layer
            self._bias = queries.new_zeros(self._is_visible.shape)
            self._bias.masked_fill_(~self._is_visible, -torch.inf)
        # Going back to the model's dtype loses nothing, and SDPA keeps its scores in float32.
        context = [part.to(queries.dtype) for part in self._context.read(layer)]
        by_head = (part.transpose(0, 1)[None] for part in (queries, *context))
        queries, keys, values = by_head
        outputs = scaled_dot_product_attention(
            queries, keys, values, self._bias, scale=scale, enable_gqa=True
        )
        return outputs[0].transpose(0, 1)


class _Lookups(NamedTuple):
    """Which lines of a layer's cache each head of each row reads. They depend on its shape."""

    key_lines: Tensor  # [spans * heads, head_dim]
    spans_by_head: Tensor  # [rows * heads * most spans], into the rows of `key_lines`
    token_weights: Tensor  # where the real tokens are, among the padded softmax's weights
    value_lines: Tensor  # the line of each of those tokens
    first_value_lines: Tensor  # [rows * heads]: where each head's run of `value_lines` starts


class DecodeAttention:
    """Attention for one new token in each of many sequences, which are called rows.

    Both of its products are weighted sums of lines of the cache. A block's scores are the sum of its
    keys' lines, one for each dimension, weighted by the query. The output is the sum of the values'
    lines, one for each token. `embedding_bag` computes such sums where the lines lie, so nothing in
    the cache is copied, and on a CPU it is about twice as fast as a batch of small matrix products.
    """

    def __init__(
        self, spans_by_row: Sequence[Sequence[Span]], tokens_per_block: int, device: torch.device
    ) -> None:
        spans = [span for row_spans in spans_by_row for span in row_spans]
        span_counts = torch.tensor([len(row_spans) for row_spans in spans_by_row], device=device)
        self._row_of_span = torch.repeat_interleave(span_counts)
        self._block_of_span = torch.tensor([span.block.number for span in spans], device=device)
        # [rows, most spans]. A row with fewer spans repeats its first, with none of its tokens.
        columns = torch.arange(max(map(len, spans_by_row)), device=device)
        is_span = columns < span_counts[:, None]
        self._spans_by_row = (span_counts.cumsum(0) - span_counts)[:, None] + columns * is_span
        lengths = torch.tensor([span.length for span in spans], device=device)
        lengths = lengths[self._spans_by_row] * is_span
        # [rows, 1, most spans, tokens_per_block]
        self._is_padding = (
            torch.arange(tokens_per_block, device=device) >= lengths[:, None, :, None]
        )
        self._lookups_by_shape: dict[tuple[int, ...], _Lookups] = {}

    def attend(self, layer: CacheLayer, queries: Tensor, scale: float) -> Tensor:
        rows, heads, head_dim = queries.shape
        _, kv_heads, _, tokens_per_block = layer.keys.shape
        shape = (heads, kv_heads, head_dim)
        if shape not in self._lookups_by_shape:
            self._lookups_by_shape[shape] = self._plan_lookups(*shape)
        lookups = self._lookups_by_shape[shape]

        queries_by_span = (queries.float() * scale).contiguous().index_select(0, self._row_of_span)
        scores_by_span = embedding_bag(
            lookups.key_lines,
            layer.keys.view(-1, tokens_per_block),
            per_sample_weights=queries_by_span.view(-1, head_dim),
            mode="sum",
        )
        scores = scores_by_span.index_select(0, lookups.spans_by_head)
        # The unused places of a block may hold anything, even NaN.
        scores.view(rows, heads, -1, tokens_per_block).masked_fill_(self._is_padding, -torch.inf)
        weights = scores.view(rows * heads, -1).softmax(-1)
        outputs = embedding_bag(
            lookups.value_lines,
            layer.values.view(-1, layer.values.shape[-1]),
            lookups.first_value_lines,
            per_sample_weights=weights.view(-1).index_select(0, lookups.token_weights),
            mode="sum",
        )
        return outputs.view(rows, heads, -1).to(queries.dtype)

    def _plan_lookups(self, heads: int, kv_heads: int, head_dim: int) -> _Lookups:
        device = self._is_padding.device
        tokens_per_block = self._is_padding.shape[-1]
        head_numbers = torch.arange(heads, device=device)
        # [spans, heads]: the number of each head's matrix, in the keys and in the values alike.
        matrices = self._block_of_span[:, None] * kv_heads + head_numbers // (heads // kv_heads)
        matrices = matrices.flatten().int()  # 32-bit indices halve the memory that is read
        spans_by_head = (self._spans_by_row[:, None] * heads + head_numbers[:, None]).flatten()

        def lines_of(matrix_numbers: Tensor, count: int) -> Tensor:
            lines = torch.arange(count, dtype=torch.int32, device=device)
            return matrix_numbers[:, None] * count + lines

        is_token = (~self._is_padding).expand(-1, heads, -1, -1)
        token_weights = is_token.flatten().nonzero()[:, 0]
        padded_value_lines = lines_of(matrices[spans_by_head], tokens_per_block).flatten()
        value_lines = padded_value_lines.index_select(0, token_weights)
        token_counts = (~self._is_padding).sum((1, 2, 3)).repeat_interleave(heads)
        return _Lookups(
            key_lines=lines_of(matrices, head_dim),
            spans_by_head=spans_by_head,
            token_weights=token_weights,
            value_lines=value_lines,
            first_value_lines=(token_counts.cumsum(0) - token_counts).int(),
        )
