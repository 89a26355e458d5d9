"""Rows that continue many prompts, each prompt's keys and values being kept once.

A stock cache copies the prompt for every row at every step, and runs a beginning that prompts have
in common once for each. For architectures with plain full attention, we do the attending ourselves.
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

from pipeline.backends.local.branches import long_rope_starts

# Each is tested against a plain forward pass.
SHARING_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "phi3", "olmo2")
_ATTENTION = "mindread_shared_prompts"
_TOKENS_IN_A_PASS = 512  # of prompts; more would leave a CPU's cache and gain nothing
_SPARE_TOKENS = 4  # so that a row's own cache is not copied for each new one

# Takes the layer's number, its queries, keys and values, and the scale.
_Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


def share_prompts(model: Any) -> bool:
    """Switch the model to our attention if that is exact for it."""
    if model.config.model_type not in SHARING_ARCHITECTURES or long_rope_starts(model):
        return False
    if any(type(layer) is not DynamicLayer for layer in DynamicCache(config=model.config).layers):
        return False
    AttentionInterface.register(_ATTENTION, _attention)
    AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
    model.set_attn_implementation(_ATTENTION)
    return True


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    attend: _Attend | None = None,
    **options: Any,
) -> Any:
    if attend is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    return attend(module.layer_idx, query, key, value, options["scaling"]), None


def _forward(model: Any, ids: Tensor, positions: Tensor, attend: _Attend, **options: Any) -> Tensor:
    no_mask = torch.zeros((1, 1, 1, 1), device=model.device)  # or transformers would make one
    arguments = {"position_ids": positions, "attention_mask": no_mask, "use_cache": False}
    logits: Tensor = model(input_ids=ids, attend=attend, **arguments, **options).logits
    return logits


class _Piece(NamedTuple):
    """What one prompt does not have in common with the one before it, in the order of their tokens."""

    prompt: int
    before: int
    start: int
    stop: int


class _Prompts:
    """`cache` has, for each layer, keys and values by prompt, head, token and width."""

    def __init__(self, model: Any, prompts: Sequence[list[int]]) -> None:
        self.model, self.cache = model, list[Tensor]()
        self.lengths = torch.tensor(list(map(len, prompts)), device=model.device)
        self._longest = max(map(len, prompts))
        self.padding = torch.arange(self._longest, device=model.device) >= self.lengths[:, None]
        found: dict[int, Tensor] = {}
        for pieces in _passes(prompts):
            logits = self._run(prompts, pieces)
            found |= {piece.prompt: own for piece, own in zip(pieces, logits, strict=True)}
        self.logits = torch.stack([found[number] for number in range(len(prompts))])

    def _run(self, prompts: Sequence[list[int]], pieces: list[_Piece]) -> Tensor:
        """Their tokens go through the model in one row, with no padding."""
        device = self.model.device
        ids = [token for piece in pieces for token in prompts[piece.prompt][piece.start :]]
        places = [torch.arange(piece.start, piece.stop, device=device) for piece in pieces]
        visible = [torch.arange(int(own[-1]) + 1, device=device) <= own[:, None] for own in places]
        sizes = list(map(len, places))

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            if layer == len(self.cache):
                shape = (2, len(prompts), key.shape[1], self._longest, key.shape[3])
                self.cache.append(key.new_zeros(shape))
            cache, outputs = self.cache[layer], []
            new = zip(query.split(sizes, 2), torch.cat([key, value]).split(sizes, 2), strict=True)
            for (prompt, before, start, stop), mask, (queries, own) in zip(
                pieces, visible, new, strict=True
            ):
                cache[:, prompt, :, :start] = cache[:, before, :, :start] if start else 0
                cache[:, prompt, :, start:stop] = own
                keys, values = cache[:, prompt : prompt + 1, :, :stop]
                output = scaled_dot_product_attention(
                    queries, keys, values, mask, scale=scale, enable_gqa=True
                )
                outputs.append(output.transpose(1, 2))
            return torch.cat(outputs, dim=1)

        lasts = torch.tensor(sizes, device=device).cumsum(0) - 1
        inputs = torch.tensor([ids], device=device), torch.cat(places)[None]
        return _forward(self.model, *inputs, attend, logits_to_keep=lasts)[0]


def _passes(prompts: Sequence[list[int]]) -> Iterator[list[_Piece]]:
    pieces: list[_Piece] = []
    before, tokens = None, 0
    for number in sorted(range(len(prompts)), key=lambda number: prompts[number]):
        own = prompts[number]
        # Its last token is always run, for its logits.
        start = 0 if before is None else len(commonprefix([prompts[before], own[:-1]]))  # noqa: RUF071
        pieces.append(_Piece(number, before or 0, start, len(own)))
        before, tokens = number, tokens + len(own) - start
        if tokens >= _TOKENS_IN_A_PASS:
            yield pieces
            pieces, tokens = [], 0
    if pieces:
        yield pieces


class SharedBranches:
    """As `Branches`, for many prompts. Rows are in the order of their prompts."""

    prompt_tokens_per_row = 0

    def __init__(self, prompts: _Prompts) -> None:
        self._prompts, self._length = prompts, 0
        self._prompt_of = torch.arange(len(prompts.lengths), device=prompts.model.device)
        self._own: list[
            Tensor
        ] = []  # for each layer: by row, keys or values, head, token and width

    @staticmethod
    def from_prompts(model: Any, prompts: Sequence[list[int]]) -> tuple["SharedBranches", Tensor]:
        """A row for each, and the logits of its first token."""
        run = _Prompts(model, prompts)
        return SharedBranches(run), run.logits

    def select(self, rows: Tensor) -> "SharedBranches":
        chosen = copy.copy(self)
        chosen._own = list(self._own)
        chosen.keep(rows)
        return chosen

    def keep(self, rows: Tensor) -> None:
        rows = rows.to(self._prompt_of.device)
        self._prompt_of = self._prompt_of[rows]
        for layer, own in enumerate(self._own):
            self._own[layer] = own.index_select(0, rows)

    def advance(self, tokens: Tensor) -> Tensor:
        prompts, grid = self._prompts, _Grid(self._prompt_of)
        padding = prompts.padding[self._prompt_of][:, None, None]

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            keys, values = self._extended(layer, key, value).unbind(1)
            prompt_keys, prompt_values = prompts.cache[layer][:, grid.prompts]
            rows, groups, _, width = key.shape
            queries = (query * scale).reshape(rows, groups, -1, width)
            to_prompt = grid.product(queries, prompt_keys.mT).masked_fill_(padding, -torch.inf)
            scores = torch.cat([to_prompt, queries @ keys.mT], dim=-1)
            weights = scores.softmax(-1, dtype=torch.float32).to(query.dtype)
            on_prompt, on_own = weights.split([padding.shape[-1], keys.shape[2]], dim=-1)
            output: Tensor = grid.product(on_prompt, prompt_values) + on_own @ values
            return output.reshape(rows, 1, -1, width)

        positions = prompts.lengths[self._prompt_of] + self._length
        ids = tokens.to(positions.device)
        logits = _forward(prompts.model, ids[:, None], positions[:, None], attend)
        self._length += 1
        return logits[:, -1]

    def _extended(self, layer: int, key: Tensor, value: Tensor) -> Tensor:
        rows, groups, _, width = key.shape
        if layer == len(self._own):
            self._own.append(key.new_empty((rows, 2, groups, 0, width)))
        if (full := self._own[layer]).shape[3] == self._length:
            self._own[layer] = key.new_empty((rows, 2, groups, self._length + _SPARE_TOKENS, width))
            self._own[layer][:, :, :, : self._length] = full
        own = self._own[layer][:, :, :, : self._length + 1]
        own[:, 0, :, -1:], own[:, 1, :, -1:] = key, value
        return own


class _Grid:
    """Rows laid out by prompt, so that each prompt's are one product and it is never copied."""

    def __init__(self, prompt_of: Tensor) -> None:
        first, last = int(prompt_of[0]), int(prompt_of[-1])
        self.prompts, self._prompt_of = slice(first, last + 1), prompt_of - first
        counts = torch.bincount(self._prompt_of)
        starts = counts.cumsum(0) - counts
        self._slots = (
            torch.arange(len(prompt_of), device=prompt_of.device) - starts[self._prompt_of]
        )
        self._shape = (len(counts), int(counts.max()))

    def product(self, left: Tensor, right: Tensor) -> Tensor:
        """`left` is by row and group of heads, and `right` by prompt and group."""
        (prompts, slots), (_, groups, heads, width) = self._shape, left.shape
        laid_out = left.new_zeros((prompts, groups, slots, heads, width))
        laid_out[self._prompt_of, :, self._slots] = left
        product: Tensor = (laid_out.flatten(2, 3) @ right).view(prompts, groups, slots, heads, -1)
        return product[self._prompt_of, :, self._slots]
