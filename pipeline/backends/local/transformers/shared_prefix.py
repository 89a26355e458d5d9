"""Decode replies to many prompts in one batch, keeping each prompt's keys and values only once.

The stock KV cache copies the prompt for every row at every step. It also runs a prefix that prompts
have in common once for each of them. For architectures with plain full attention, this file avoids
both by computing the attention itself:

- Prefill sorts the prompts, and runs only the part of each that differs from the one before.
- Decode attends to two caches: that of the prompts, and that of each row's own reply.

A row is one reply in progress. In tensor shapes, `kv_heads` is the number of key-value heads, and
`group` is the number of query heads that share each of them.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.cache_utils import DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from pipeline.backends.local.transformers.sequences import Prefill, long_rope_threshold

# Each of these is tested against a plain forward pass.
SHARED_PREFIX_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "phi3", "olmo2")
_ATTENTION_NAME = "mindread_shared_prompts"
_PREFILL_TOKENS_PER_PASS = 512  # more would overflow a CPU's cache, and gain nothing
_REPLY_CACHE_GROWTH = 4  # tokens added at a time, so that the cache is not copied at every step

# It takes a layer's number, its queries [batch, heads, tokens, head_dim], its keys and its values
# [batch, kv_heads, tokens, head_dim], and the scale. It returns [batch, tokens, heads, head_dim].
_AttendFunction = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


def enable_shared_prefix(network: Any) -> bool:
    """Switch the model to this file's attention if that is exact for it, and return whether it is."""
    if network.config.model_type not in SHARED_PREFIX_ARCHITECTURES or long_rope_threshold(network):
        return False
    cache_layers = DynamicCache(config=network.config).layers
    if any(type(layer) is not DynamicLayer for layer in cache_layers):  # as with a sliding window
        return False
    AttentionInterface.register(_ATTENTION_NAME, _attention_hook)
    AttentionMaskInterface.register(_ATTENTION_NAME, sdpa_mask)
    network.set_attn_implementation(_ATTENTION_NAME)
    return True


def prefill_shared(network: Any, prompts: Sequence[list[int]]) -> Prefill:
    """Run the prompts through a model for which `enable_shared_prefix` has returned True."""
    prompt_cache = _PromptCache(network, prompts)
    return Prefill(SharedPrefixBatch(prompt_cache), prompt_cache.logits)


def _attention_hook(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    attend: _AttendFunction | None = None,
    **options: Any,
) -> Any:
    """Compute one layer's attention for transformers: with `attend` if given, or else as usual."""
    if attend is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    return attend(module.layer_idx, query, key, value, options["scaling"]), None


def _forward(
    network: Any, input_ids: Tensor, positions: Tensor, attend: _AttendFunction, **options: Any
) -> Tensor:
    """Run `input_ids` [batch, tokens] with `attend` in every layer, and return the logits."""
    # `attend` does its own masking. This dummy stops transformers from building a mask of its own.
    unused_mask = torch.zeros((1, 1, 1, 1), device=network.device)
    logits: Tensor = network(
        input_ids=input_ids,
        position_ids=positions,
        attention_mask=unused_mask,
        use_cache=False,
        attend=attend,  # transformers passes unknown keywords on to `_attention_hook`
        **options,
    ).logits
    return logits


class _Suffix(NamedTuple):
    """The tokens `start:stop` of a prompt, which follow the prefix that it shares with another."""

    prompt: int  # its position in the list of prompts
    prefix_from: int  # the prompt whose first `start` tokens are the same, and are run before it
    start: int
    stop: int


def _plan_prefill_passes(prompts: Sequence[list[int]]) -> Iterator[list[_Suffix]]:
    """Yield the suffixes to run in each forward pass. Sorting puts like prompts side by side."""
    suffixes: list[_Suffix] = []
    tokens_in_pass = 0
    previous = None
    for number in sorted(range(len(prompts)), key=lambda number: prompts[number]):
        prompt = prompts[number]
        if previous is None:  # with a `start` of 0, `prefix_from` is never read
            suffix = _Suffix(number, prefix_from=0, start=0, stop=len(prompt))
        else:
            # A prompt's last token is always run, because its logits are needed.
            prefix = commonprefix([prompts[previous], prompt[:-1]])  # noqa: RUF071
            suffix = _Suffix(number, prefix_from=previous, start=len(prefix), stop=len(prompt))
        suffixes.append(suffix)
        tokens_in_pass += suffix.stop - suffix.start
        previous = number
        if tokens_in_pass >= _PREFILL_TOKENS_PER_PASS:
            yield suffixes
            suffixes = []
            tokens_in_pass = 0
    if suffixes:
        yield suffixes


class _PromptCache:
    """The keys and values of some prompts. Making one runs the prefill."""

    def __init__(self, network: Any, prompts: Sequence[list[int]]) -> None:
        self.network = network
        self.lengths = torch.tensor(list(map(len, prompts)), device=network.device)
        self._max_length = max(map(len, prompts))
        # [prompts, max_length]
        self.is_padding = (
            torch.arange(self._max_length, device=network.device) >= self.lengths[:, None]
        )
        # For each layer, [2, prompts, kv_heads, max_length, head_dim]: the keys, then the values.
        self.layers: list[Tensor] = []

        logits_by_prompt: dict[int, Tensor] = {}
        for suffixes in _plan_prefill_passes(prompts):
            for suffix, logits in zip(suffixes, self._run_pass(prompts, suffixes), strict=True):
                logits_by_prompt[suffix.prompt] = logits
        # [prompts, vocabulary], of the token after each prompt
        self.logits = torch.stack([logits_by_prompt[number] for number in range(len(prompts))])

    def _run_pass(self, prompts: Sequence[list[int]], suffixes: list[_Suffix]) -> Tensor:
        """Cache the suffixes' keys and values, and return their last logits [suffixes, vocabulary].

        The suffixes go through the model end to end in one row, so that there is no padding.
        """
        device = self.network.device
        tokens: list[int] = []
        positions = []
        causal_masks = []  # each is [the suffix's tokens, its whole prompt's tokens]
        for suffix in suffixes:
            tokens += prompts[suffix.prompt][suffix.start :]
            suffix_positions = torch.arange(suffix.start, suffix.stop, device=device)
            positions.append(suffix_positions)
            causal_masks.append(
                torch.arange(suffix.stop, device=device) <= suffix_positions[:, None]
            )
        lengths = [suffix.stop - suffix.start for suffix in suffixes]

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            """Store one layer's keys and values, and let each suffix attend to its own prompt."""
            if layer == len(self.layers):  # the first pass allocates each layer's cache in turn
                _, kv_heads, _, head_dim = key.shape
                shape = (2, len(prompts), kv_heads, self._max_length, head_dim)
                self.layers.append(key.new_zeros(shape))
            cache = self.layers[layer]
            queries_by_suffix = query.split(lengths, dim=2)
            entries_by_suffix = torch.cat([key, value]).split(lengths, dim=2)
            outputs = []
            for (prompt, prefix_from, start, stop), mask, queries, entries in zip(
                suffixes, causal_masks, queries_by_suffix, entries_by_suffix, strict=True
            ):
                if start:
                    cache[:, prompt, :, :start] = cache[:, prefix_from, :, :start]
                cache[:, prompt, :, start:stop] = entries
                keys, values = cache[:, prompt : prompt + 1, :, :stop]
                output = scaled_dot_product_attention(
                    queries, keys, values, mask, scale=scale, enable_gqa=True
                )
                outputs.append(output.transpose(1, 2))
            return torch.cat(outputs, dim=1)

        last_tokens = torch.tensor(lengths, device=device).cumsum(0) - 1
        input_ids = torch.tensor([tokens], device=device)
        logits = _forward(
            self.network, input_ids, torch.cat(positions)[None], attend, logits_to_keep=last_tokens
        )
        return logits[0]


class SharedPrefixBatch:
    """A SequenceBatch of replies to many prompts. Its rows must stay sorted by their prompts."""

    prompt_tokens_per_row = 0  # no row has a copy of its prompt

    def __init__(self, prompts: _PromptCache) -> None:
        """Start with one empty reply to each prompt."""
        self._prompts = prompts
        self._prompt_of_row = torch.arange(len(prompts.lengths), device=prompts.network.device)
        self._reply_length = 0
        # For each layer, [rows, 2, kv_heads, capacity, head_dim]. The 2 is keys, then values.
        self._reply_cache: list[Tensor] = []

    def select(self, rows: Tensor) -> "SharedPrefixBatch":
        """Return a new batch of these rows, in this order. A row may be named more than once."""
        selected = copy.copy(self)
        selected._reply_cache = list(self._reply_cache)
        selected.select_in_place(rows)
        return selected

    def select_in_place(self, rows: Tensor) -> None:
        """Do as `select` does, but to this batch itself."""
        rows = rows.to(self._prompt_of_row.device)
        self._prompt_of_row = self._prompt_of_row[rows]
        # One layer at a time, so that the whole cache is never held twice.
        for layer, cache in enumerate(self._reply_cache):
            self._reply_cache[layer] = cache.index_select(0, rows)

    def decode(self, tokens: Tensor) -> Tensor:
        """Append one of `tokens` [rows] to each row, and return the logits [rows, vocabulary]."""
        prompts = self._prompts
        grid = _PromptGrid(self._prompt_of_row)
        is_padding = prompts.is_padding[self._prompt_of_row][:, None, None]
        prompt_length = is_padding.shape[-1]

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            """Attend to each row's prompt and to its reply so far, with one softmax over both."""
            reply_keys, reply_values = self._append_to_cache(layer, key, value).unbind(1)
            prompt_keys, prompt_values = prompts.layers[layer][:, grid.prompts]
            rows, kv_heads, reply_length, head_dim = reply_keys.shape
            queries = (query * scale).reshape(rows, kv_heads, -1, head_dim)

            # The scores and the weights are [rows, kv_heads, group, tokens attended to].
            prompt_scores = grid.matmul(queries, prompt_keys.mT)
            prompt_scores.masked_fill_(is_padding, -torch.inf)
            scores = torch.cat([prompt_scores, queries @ reply_keys.mT], dim=-1)
            weights = scores.softmax(-1, dtype=torch.float32).to(query.dtype)
            prompt_weights, reply_weights = weights.split([prompt_length, reply_length], dim=-1)

            from_prompt = grid.matmul(prompt_weights, prompt_values)
            output: Tensor = from_prompt + reply_weights @ reply_values
            return output.reshape(rows, 1, -1, head_dim)

        positions = prompts.lengths[self._prompt_of_row] + self._reply_length
        input_ids = tokens.to(positions.device)
        logits = _forward(prompts.network, input_ids[:, None], positions[:, None], attend)
        self._reply_length += 1
        return logits[:, -1]

    def _append_to_cache(self, layer: int, key: Tensor, value: Tensor) -> Tensor:
        """Store one new token's key and value [rows, kv_heads, 1, head_dim] in a layer's cache.

        Return the part of that cache that is now filled, [rows, 2, kv_heads, tokens, head_dim].
        """
        rows, kv_heads, _, head_dim = key.shape
        length = self._reply_length
        if layer == len(self._reply_cache):  # the first step allocates each layer's cache in turn
            self._reply_cache.append(key.new_empty((rows, 2, kv_heads, 0, head_dim)))
        cache = self._reply_cache[layer]
        if cache.shape[3] == length:  # it is full
            larger = key.new_empty((rows, 2, kv_heads, length + _REPLY_CACHE_GROWTH, head_dim))
            larger[:, :, :, :length] = cache
            self._reply_cache[layer] = larger
            cache = larger
        filled = cache[:, :, :, : length + 1]
        # `filled` is a view, so these write into the cache.
        filled[:, 0, :, -1:] = key
        filled[:, 1, :, -1:] = value
        return filled


class _PromptGrid:
    """Lays rows out in a grid, with a line for each prompt and a slot in it for each of its rows.

    All of a prompt's rows are then multiplied by its keys at once, and the keys are never copied.
    """

    def __init__(self, prompt_of_row: Tensor) -> None:
        """`prompt_of_row` [rows] must be sorted."""
        first_prompt = int(prompt_of_row[0])
        last_prompt = int(prompt_of_row[-1])
        self.prompts = slice(first_prompt, last_prompt + 1)  # those that the grid covers
        self._line_of_row = prompt_of_row - first_prompt
        rows_per_line = torch.bincount(self._line_of_row)
        first_row_of_line = rows_per_line.cumsum(0) - rows_per_line
        row_numbers = torch.arange(len(prompt_of_row), device=prompt_of_row.device)
        self._slot_of_row = row_numbers - first_row_of_line[self._line_of_row]
        self._lines = len(rows_per_line)
        self._slots = int(rows_per_line.max())

    def matmul(self, by_row: Tensor, by_prompt: Tensor) -> Tensor:
        """Multiply each row's matrix by the matrix of its prompt.

        `by_row` is [rows, kv_heads, group, n], `by_prompt` is [prompts, kv_heads, n, m], and the
        result is [rows, kv_heads, group, m].
        """
        _, kv_heads, group, width = by_row.shape
        grid = by_row.new_zeros((self._lines, kv_heads, self._slots, group, width))
        grid[self._line_of_row, :, self._slot_of_row] = by_row
        product: Tensor = grid.flatten(2, 3) @ by_prompt
        product = product.view(self._lines, kv_heads, self._slots, group, -1)
        return product[self._line_of_row, :, self._slot_of_row]
