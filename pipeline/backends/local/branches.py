"""A batch of replies to one prompt, in a model's own cache. `shared.py` is faster where it applies."""

import copy
import functools
import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from pipeline.backends.failure import Failure, Kind

# The first replaced the others between the transformers that vLLM pins and the newest.
_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")


@dataclass
class Branches:
    """Rows that continue one prompt, all at the same length."""

    model: Any
    cache: Any
    position: int
    prompt_tokens_per_row: int
    # With long rope, and until it starts: each row's tokens, the prompt's included.
    tokens: Tensor | None = None

    @staticmethod
    def from_prompt(model: Any, tokens: list[int]) -> tuple["Branches", Tensor]:
        """One row, and the logits of its first token."""
        ids = torch.tensor([tokens], device=model.device)
        cache, logits = _run_from_the_start(model, ids)
        if not isinstance(cache, Cache):
            return RwkvBranches(model, [cache], len(tokens), len(tokens)), logits
        branches = Branches(model, cache, len(tokens), len(tokens))
        if len(tokens) <= long_rope_starts(model):
            branches.tokens = ids
        return branches, logits

    def select(self, rows: Tensor) -> "Branches":
        """A copy with these rows, in this order. A row may repeat."""
        chosen = copy.copy(self)
        chosen.cache = self._copy_of_cache()
        chosen.keep(rows)
        return chosen

    def keep(self, rows: Tensor) -> None:
        rows = rows.to(self.model.device)
        self.cache.reorder_cache(rows)
        if self.tokens is not None:
            self.tokens = self.tokens[rows]

    def advance(self, tokens: Tensor) -> Tensor:
        """Append a token to each row, and give the logits of the next."""
        ids = tokens.to(self.model.device)[:, None]
        if self.tokens is not None:
            self.tokens = torch.cat([self.tokens, ids], dim=1)
        if self.tokens is not None and self.position == long_rope_starts(self.model):
            # Every position is now rotated differently, so nothing in the cache holds.
            self.cache, logits = _run_from_the_start(self.model, self.tokens)
            self.tokens = None
        else:
            logits = self.model(
                input_ids=ids,
                position_ids=torch.full_like(ids, self.position),
                use_cache=True,
                **{_cache_argument(self.model.__class__): self.cache},
            ).logits[:, -1]
        self.position += 1
        return logits

    def cache_bytes(self) -> int:
        return _bytes_in([vars(layer) for layer in self.cache.layers])

    def _copy_of_cache(self) -> Any:
        cache = copy.copy(self.cache)
        cache.layers = [_cloned(layer) for layer in self.cache.layers]
        return cache


class RwkvBranches(Branches):
    """The cache is a list of each row's state. RWKV's code mixes rows up if they step together."""

    def keep(self, rows: Tensor) -> None:
        self.cache = [[part.clone() for part in self.cache[row]] for row in rows.tolist()]

    def advance(self, tokens: Tensor) -> Tensor:
        self.position += 1
        outputs = (  # each updates its state in place
            self.model(input_ids=token.view(1, 1), state=state, use_cache=True)
            for token, state in zip(tokens.to(self.model.device), self.cache, strict=True)
        )
        return torch.cat([output.logits[:, -1] for output in outputs])

    def cache_bytes(self) -> int:
        return _bytes_in(self.cache)

    def _copy_of_cache(self) -> Any:
        return list(self.cache)


def _run_from_the_start(model: Any, ids: Tensor) -> tuple[Any, Tensor]:
    """The cache, and the logits of each row's next token."""
    output = model(input_ids=ids, use_cache=True, logits_to_keep=1)
    if model.config.model_type == "rwkv":
        return output.state, output.logits[:, -1]
    caches = [value for value in output.values() if isinstance(value, Cache)]
    if not caches or _cache_argument(model.__class__) is None:
        raise Failure(
            Kind.MODEL_STOPPED,
            f"{type(model).__name__} keeps no cache that the transformers backend can branch; use "
            "backend vllm, or serve it and use backend openai",
        )
    return caches[0], output.logits[:, -1]


@functools.cache
def _cache_argument(architecture: Any) -> Any:
    # Never guessed: a model takes a wrong name as an option, and runs on with no context.
    parameters = inspect.signature(architecture.forward).parameters
    return next((name for name in _CACHE_ARGUMENTS if name in parameters), None)


def long_rope_starts(model: Any) -> int:
    """The length past which a model such as Phi-3 changes its rotary embedding, or 0."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else 0


def _bytes_in(held: Any) -> int:
    if isinstance(held, Tensor):
        return held.nbytes
    if isinstance(held, dict):
        return _bytes_in(list(held.values()))
    return sum(map(_bytes_in, held)) if isinstance(held, list | tuple) else 0


def _cloned(layer: Any) -> Any:
    # Keys and values are only ever replaced, so they need no copy. Recurrent state does.
    attention_state = (getattr(layer, name, None) for name in ("keys", "values"))
    return copy.deepcopy(layer, {id(tensor): tensor for tensor in attention_state})
