"""A batch of replies to one prompt, as a transformers model's cache.

A stock cache copies the prompt's keys and values for every row at every step. For architectures
with plain full attention we keep them once, and attend to them and to each row's own tokens.
"""

import copy
import functools
import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, Cache, DynamicCache
from transformers.cache_utils import DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

# Each is tested against a plain forward pass.
SHARING_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "phi3", "olmo2")
_ATTENTION = "mindread_shared_prompt"


def share_prompts(model: Any) -> bool:
    """Switch the model to our attention if that is exact for it."""
    full_attention = all(
        type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers
    )
    if model.config.model_type not in SHARING_ARCHITECTURES or not full_attention:
        return False
    AttentionInterface.register(_ATTENTION, _attend)
    AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
    model.set_attn_implementation(_ATTENTION)
    return True


@dataclass
class Branches:
    """Rows that continue one prompt, all at the same length."""

    model: Any
    cache: Any
    position: int
    shared: list[tuple[Tensor, Tensor]] | None

    @classmethod
    def from_prompt(cls, model: Any, tokens: list[int], share: bool) -> tuple["Branches", Tensor]:
        """One row, and the logits of its first token."""
        ids = torch.tensor([tokens], device=model.device)
        output = model(input_ids=ids, use_cache=True, logits_to_keep=1)
        cache, shared = next(v for v in output.values() if isinstance(v, Cache)), None
        if share:
            shared = [(layer.keys[0], layer.values[0]) for layer in cache.layers]
            cache = DynamicCache(config=model.config)
        return cls(model, cache, len(tokens), shared), output.logits[:, -1]

    def select(self, rows: Tensor) -> "Branches":
        """A copy with these rows, in this order. A row may repeat."""
        chosen = copy.copy(self)
        chosen.cache = copy.copy(self.cache)
        chosen.cache.layers = [_cloned(layer) for layer in self.cache.layers]
        chosen.keep(rows)
        return chosen

    def keep(self, rows: Tensor) -> None:
        self.cache.reorder_cache(rows.to(self.model.device))

    def advance(self, tokens: Tensor) -> Tensor:
        """Append a token to each row, and give the logits of the next."""
        ids = tokens.to(self.model.device)[:, None]
        output = self.model(
            input_ids=ids,
            position_ids=torch.full_like(ids, self.position),
            use_cache=True,
            **{_cache_argument(self.model.__class__): self.cache},
            **({"shared_prompt": self.shared} if self.shared else {}),
        )
        self.position += 1
        logits: Tensor = output.logits[:, -1]
        return logits


@functools.cache
def _cache_argument(architecture: Any) -> str:
    # It was renamed between the transformers that vLLM pins and the newest.
    renamed = "cache" in inspect.signature(architecture.forward).parameters
    return "cache" if renamed else "past_key_values"


def _cloned(layer: Any) -> Any:
    # Keys and values are only ever replaced, so they need no copy. Recurrent state does.
    attention_state = (getattr(layer, name, None) for name in ("keys", "values"))
    return copy.deepcopy(layer, {id(tensor): tensor for tensor in attention_state})


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    shared_prompt: list[tuple[Tensor, Tensor]] | None = None,
    **options: Any,
) -> Any:
    if shared_prompt is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    prompt_keys, prompt_values = shared_prompt[module.layer_idx]
    rows, groups, _, width = key.shape
    length = prompt_keys.shape[1]
    queries = (query * options["scaling"]).reshape(rows, groups, -1, width)

    def against_prompt(left: Tensor, right: Tensor) -> Tensor:
        # All rows in one product per group, so that the prompt is never expanded.
        product = left.transpose(0, 1).flatten(1, 2) @ right
        return product.view(groups, rows, -1, product.shape[-1]).transpose(0, 1)

    scores = torch.cat([against_prompt(queries, prompt_keys.mT), queries @ key.mT], dim=-1)
    weights = scores.softmax(-1, dtype=torch.float32).to(query.dtype)
    output = against_prompt(weights[..., :length], prompt_values) + weights[..., length:] @ value
    return output.reshape(rows, 1, -1, width), None
