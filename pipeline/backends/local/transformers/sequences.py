"""A batch of sequences that are being decoded, with their KV cache.

Prefill runs a prompt through the model and fills the cache. Decode then adds one token to every
sequence at a time. A sequence is one row of the batch, and it can be copied, so that several replies
go on from a common beginning.

The batches here use the model's own cache. They work for any architecture, but for only one prompt
at a time. `paged_network.py` is faster, for the architectures that it fits.
"""

import copy
import functools
import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import Cache

from pipeline.backends.failure import Failure, FailureKind

# What a model's `forward` may call its cache. The first name replaced the others between the
# version of transformers that vLLM pins and the newest.
_CACHE_ARGUMENT_NAMES = ("cache", "past_key_values", "cache_params")


class Prefill(NamedTuple):
    """A prompt that has been run through the model."""

    batch: "NativeCacheBatch"  # it has one row
    logits: Tensor  # [1, vocabulary], of the first token of a reply


@dataclass
class NativeCacheBatch:
    """Sequences of one length that continue one prompt, with a copy of it in each row of the cache."""

    network: Any
    cache: Any
    length: int  # of each sequence, with its prompt
    # [rows, length]. The tokens are kept only until the sequences pass `long_rope_threshold`, where
    # the cache must be made again from them. For a model with no such threshold, this is None.
    tokens: Tensor | None = None

    def select(self, rows: Tensor) -> "NativeCacheBatch":
        """Return a new batch of these rows, in this order. A row may be named more than once."""
        selected = copy.copy(self)
        selected.cache = self._copy_cache()
        selected.select_in_place(rows)
        return selected

    def select_in_place(self, rows: Tensor) -> None:
        """Do as `select` does, but to this batch itself."""
        rows = rows.to(self.network.device)
        self.cache.reorder_cache(rows)
        if self.tokens is not None:
            self.tokens = self.tokens[rows]

    def decode(self, tokens: Tensor) -> Tensor:
        """Append one of `tokens` [rows] to each row, and return the logits [rows, vocabulary]."""
        input_ids = tokens.to(self.network.device)[:, None]
        if self.tokens is not None:
            self.tokens = torch.cat([self.tokens, input_ids], dim=1)
        if self.tokens is not None and self.length == long_rope_threshold(self.network):
            # Past this length the model uses another rotary embedding for every position, so the
            # cached keys are stale and the whole cache must be made again.
            self.cache, logits = _forward_without_cache(self.network, self.tokens)
            self.tokens = None
        else:
            logits = self.network(
                input_ids=input_ids,
                position_ids=torch.full_like(input_ids, self.length),
                use_cache=True,
                **{_cache_argument_name(self.network.__class__): self.cache},
            ).logits[:, -1]
        self.length += 1
        return logits

    def cache_bytes(self) -> int:
        """Return the memory that the cache takes, over all rows."""
        return _tensor_bytes([vars(layer) for layer in self.cache.layers])

    def _copy_cache(self) -> Any:
        cache = copy.copy(self.cache)
        cache.layers = [_copy_cache_layer(layer) for layer in self.cache.layers]
        return cache


class RwkvBatch(NativeCacheBatch):
    """A batch for RWKV, whose `cache` is a list of each row's recurrent state.

    RWKV's code mixes up rows that are decoded together, so they go through the model one by one.
    """

    def select_in_place(self, rows: Tensor) -> None:
        states = []
        for row in rows.tolist():
            states.append([tensor.clone() for tensor in self.cache[row]])
        self.cache = states

    def decode(self, tokens: Tensor) -> Tensor:
        self.length += 1
        logits = []
        for token, state in zip(tokens.to(self.network.device), self.cache, strict=True):
            # This updates the state in place.
            output = self.network(input_ids=token.view(1, 1), state=state, use_cache=True)
            logits.append(output.logits[:, -1])
        return torch.cat(logits)

    def cache_bytes(self) -> int:
        return _tensor_bytes(self.cache)

    def _copy_cache(self) -> Any:
        return list(self.cache)


def prefill_native(network: Any, prompt: list[int]) -> Prefill:
    """Run one prompt. Return a batch of one row, and the next token's logits [1, vocabulary]."""
    input_ids = torch.tensor([prompt], device=network.device)
    cache, logits = _forward_without_cache(network, input_ids)
    length = len(prompt)
    if not isinstance(cache, Cache):  # only RWKV gets this far with another kind of state
        return Prefill(RwkvBatch(network, [cache], length), logits)
    batch = NativeCacheBatch(network, cache, length)
    if length <= long_rope_threshold(network):  # never for a model with none, whose threshold is 0
        batch.tokens = input_ids
    return Prefill(batch, logits)


def long_rope_threshold(network: Any) -> int:
    """Return the length past which a model such as Phi-3 switches its rotary embedding, or 0."""
    rope = getattr(network.config.get_text_config(), "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return 0
    return int(rope["original_max_position_embeddings"])


def _forward_without_cache(network: Any, input_ids: Tensor) -> tuple[Any, Tensor]:
    """Run whole sequences [rows, length]. Return a new cache, and the logits [rows, vocabulary]."""
    output = network(input_ids=input_ids, use_cache=True, logits_to_keep=1)
    if network.config.model_type == "rwkv":
        return output.state, output.logits[:, -1]
    caches = [value for value in output.values() if isinstance(value, Cache)]
    if not caches or _cache_argument_name(network.__class__) is None:
        raise Failure(
            FailureKind.MODEL_STOPPED,
            f"{type(network).__name__} keeps no cache that the transformers backend can branch; use "
            "backend vllm, or serve it and use backend openai",
        )
    return caches[0], output.logits[:, -1]


@functools.cache
def _cache_argument_name(network_class: Any) -> Any:
    """Return the name under which a model's `forward` takes its cache, or None if it takes none.

    The name is never guessed: a model would accept a wrong name as some optional keyword, and would
    silently decode with no context.
    """
    parameters = inspect.signature(network_class.forward).parameters
    return next((name for name in _CACHE_ARGUMENT_NAMES if name in parameters), None)


def _tensor_bytes(value: Any) -> int:
    """Return the size of all the tensors in nested dicts, lists and tuples."""
    if isinstance(value, Tensor):
        return value.nbytes
    if isinstance(value, dict):
        return sum(map(_tensor_bytes, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_tensor_bytes, value))
    return 0


def _copy_cache_layer(layer: Any) -> Any:
    """Return a deep copy of one layer's cache, which shares its keys and values.

    Keys and values are only ever replaced, so they need no copy. Recurrent state changes in place.
    """
    shared = [getattr(layer, name, None) for name in ("keys", "values")]
    # `deepcopy` takes whatever is in `memo` to be its own copy.
    return copy.deepcopy(layer, memo={id(tensor): tensor for tensor in shared})
