"""Run a transformers model on a paged KV cache, and decide for which models that is exact.

The tokens of many sequences go through the model end to end in one row, so there is no padding.
The model computes everything but attention, which it hands to this file in every layer.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.cache_utils import DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from pipeline.backends.local.engine import TokenCounts
from pipeline.backends.local.transformers.paged_attention import (
    DecodeAttention,
    PrefillAttention,
    TokenPlaces,
)
from pipeline.backends.local.transformers.paged_cache import CachedSequence, Feed, PagedCache

TOKENS_PER_PASS = 512  # more would overflow a CPU's cache, and gain nothing
_ATTENTION_NAME = "mindread_paged"
# What a model may pass to attention without changing it. Any other option must be None.
_PLAIN_OPTIONS = {
    "cache_position",
    "dropout",
    "logits_to_keep",
    "output_attentions",
    "output_hidden_states",
    "output_router_logits",
    "position_ids",
    "return_dict",
    "scaling",
    "use_cache",
}
# By dtype, how far the logits may be from a plain pass's, relative to their spread.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 0.02, torch.bfloat16: 0.1}
_MAX_CAUSE_CHARACTERS = 300

# It takes a layer's queries [1, heads, tokens, head_dim], its keys and its values [1, kv_heads,
# tokens, head_dim], its mask and its scale. It returns [1, tokens, heads, head_dim].
_AttendFunction = Callable[[Tensor, Tensor, Tensor, Tensor | None, float], Tensor]


class PagingUnsupportedError(Exception):
    """A model cannot run on the paged cache. The message says why, as a clause about the model."""


class Segment(NamedTuple):
    """Tokens that go through the model together, and attend to one context in the cache."""

    tokens: list[int]
    positions: Sequence[int]
    context: list[int]  # places in the cache, the last of which are those of `tokens`
    is_visible: Tensor  # [tokens, context]
    logits_wanted: Sequence[int]  # after which of `tokens`


class PagedNetwork:
    """A model for which `enable_paged_attention` has succeeded, with its cache."""

    def __init__(self, network: Any, cache: PagedCache, counts: TokenCounts) -> None:
        """The tokens that it runs, other than in decoding, are added to `counts`."""
        self.cache = cache
        self._network = network
        self._counts = counts

    def run(self, feeds: Sequence[Feed]) -> Tensor:
        """Run the feeds, and return the logits after the last token of each, [feeds, vocabulary]."""
        # A prompt may read the blocks of an earlier feed, but a reply's earlier tokens have all run.
        decoded = [n for n, feed in enumerate(feeds) if feed.sequence.reply_spans]
        prefilled = [n for n, feed in enumerate(feeds) if not feed.sequence.reply_spans]
        segments = (segment for n in prefilled for segment in self.split_prompt(feeds[n]))
        logits = list(self.run_segments(segments, [feeds[n] for n in decoded]))
        if len(logits) == 1 and decoded + prefilled == list(range(len(feeds))):
            return logits[0]
        return torch.cat(logits)[torch.tensor(decoded + prefilled).argsort()]

    def run_segments(
        self, segments: Iterator[Segment], decoded: Sequence[Feed] = ()
    ) -> Iterator[Tensor]:
        """Run the segments in order, and yield the wanted logits of each pass, [tokens, vocabulary].

        `decoded` are feeds of one token. They join the first pass, and their logits come first.
        """
        batch: list[Segment] = []
        for segment in segments:
            batch.append(segment)
            if sum(len(member.tokens) for member in batch) >= TOKENS_PER_PASS:
                yield self._run_pass(decoded, batch)
                batch = []
                decoded = ()
        if batch or decoded:
            yield self._run_pass(decoded, batch)

    def split_prompt(self, feed: Feed) -> Iterator[Segment]:
        """Yield a prompt's new tokens in segments that are no longer than a pass."""
        length = feed.sequence.length
        places = self.cache.places(feed.sequence.spans)
        for start in range(length - len(feed.tokens), length, TOKENS_PER_PASS):
            stop = min(start + TOKENS_PER_PASS, length)
            yield Segment(
                tokens=feed.sequence.prompt.tokens[start:stop],
                positions=range(start, stop),
                context=places[:stop],
                is_visible=torch.arange(stop) <= torch.arange(start, stop)[:, None],
                logits_wanted=[stop - start - 1] if stop == length else [],
            )

    def _run_pass(self, decoded: Sequence[Feed], segments: list[Segment]) -> Tensor:
        """Run one forward pass, and return the logits that are wanted from it."""
        device = self._network.device
        block_size = self.cache.tokens_per_block
        tokens = [feed.tokens[0] for feed in decoded]
        positions = [feed.sequence.length - 1 for feed in decoded]
        places = [self._last_place(feed.sequence) for feed in decoded]
        wanted = list(range(len(decoded)))
        attentions: list[DecodeAttention | PrefillAttention] = []
        sizes = []
        if decoded:
            spans_by_row = [feed.sequence.spans for feed in decoded]
            attentions.append(DecodeAttention(spans_by_row, block_size, device))
            sizes.append(len(decoded))
        for segment in segments:
            wanted += [len(tokens) + offset for offset in segment.logits_wanted]
            tokens += segment.tokens
            positions += segment.positions
            places += segment.context[-len(segment.tokens) :]
            context = TokenPlaces(segment.context, block_size, device)
            attentions.append(PrefillAttention(context, segment.is_visible.to(device)))
            sizes.append(len(segment.tokens))

        new_places = TokenPlaces(places, block_size, device)
        layer_numbers = itertools.count()
        # Masking is done here. This dummy stops transformers from building a mask of its own.
        unused_mask = torch.zeros((1, 1, 1, 1), device=device)

        def attend(
            query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
        ) -> Tensor:
            if mask is not unused_mask:
                raise NotImplementedError("the model makes its own attention mask")
            queries, keys, values = (part[0].transpose(0, 1) for part in (query, key, value))
            layer = self.cache.layer(next(layer_numbers), keys, values)
            new_places.write(layer, keys, values)
            if len(attentions) == 1:
                return attentions[0].attend(layer, queries, scale).contiguous()[None]
            outputs = [
                attention.attend(layer, part, scale)
                for attention, part in zip(attentions, queries.split(sizes), strict=True)
            ]
            return torch.cat(outputs)[None]

        self.cache.copy_branched_blocks()
        logits: Tensor = self._network(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=unused_mask,
            use_cache=False,
            logits_to_keep=torch.tensor(wanted, dtype=torch.long, device=device),
            attend=attend,  # transformers passes unknown keywords on to `_attention_hook`
        ).logits[0]
        if next(layer_numbers) == 0:
            raise NotImplementedError("the model has no attention that can be replaced")
        if len(logits) != len(wanted):
            raise NotImplementedError("the model ignores `logits_to_keep`")
        self._counts.read += len(tokens) - len(decoded)
        return logits

    def _last_place(self, sequence: CachedSequence) -> int:
        block, length = sequence.reply_spans[-1]
        return block.number * self.cache.tokens_per_block + length - 1


@torch.inference_mode()
def enable_paged_attention(network: Any) -> None:
    """Switch the model to this file's attention if that is exact, or raise PagingUnsupportedError.

    The test is whether a few sequences that are run together get the logits of plain passes.
    """
    _refuse_length_dependence(network.config)
    AttentionInterface.register(_ATTENTION_NAME, _attention_hook)
    AttentionMaskInterface.register(_ATTENTION_NAME, sdpa_mask)
    original = network.config._attn_implementation
    sequences = _probe_sequences(network.config.get_text_config().vocab_size)
    expected = torch.cat(
        [
            network(input_ids=torch.tensor([tokens], device=network.device)).logits[:, -1].float()
            for tokens in sequences
        ]
    )
    try:
        network.set_attn_implementation(_ATTENTION_NAME)
        error = _run_probe(network, sequences).float() - expected
        error -= error.mean(-1, keepdim=True)  # a shift of all logits changes no probability
        spread = expected - expected.mean(-1, keepdim=True)
        if error.norm() <= _TOLERANCES[network.dtype] * spread.norm():
            return
        relative_error = float(error.norm() / spread.norm())
        reason = f"its logits in a trial batch were off by {relative_error:.2%} of their spread"
    except torch.OutOfMemoryError:
        raise
    except (
        Exception
    ) as failure:  # an architecture or a device that does not fit can fail in any way
        cause = " ".join(str(failure).split())[:_MAX_CAUSE_CHARACTERS]
        reason = f"a trial batch failed ({type(failure).__name__}: {cause})"
    network.set_attn_implementation(original)
    raise PagingUnsupportedError(reason)


def _refuse_length_dependence(config: Any) -> None:
    """Raise PagingUnsupportedError if long inputs may be treated in a way that no short test shows."""
    text_config = config.get_text_config()
    rope = getattr(text_config, "rope_parameters", None) or {}
    # Llama 4's scaling of far queries may count positions from the model's own cache.
    if getattr(text_config, "attn_temperature_tuning", False) or "llama_4_scaling_beta" in rope:
        raise PagingUnsupportedError("it scales its queries by their position")
    ropes = [rope, *(value for value in rope.values() if isinstance(value, dict))]  # by layer type
    if any(
        kind in str(rope.get("rope_type")) for rope in ropes for kind in ("dynamic", "longrope")
    ):
        raise PagingUnsupportedError("its rotary embedding depends on a batch's longest sequence")
    if any(type(layer) is not DynamicLayer for layer in DynamicCache(config=config).layers):
        raise PagingUnsupportedError("it has sliding-window, chunked, sparse or recurrent layers")


def _probe_sequences(vocabulary_size: int) -> list[list[int]]:
    """Return three sequences. Two differ only in their last tokens, and the third begins as they do."""
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(vocabulary_size, (16,), generator=generator).tolist()
    other_token = (tokens[10] + 1) % vocabulary_size
    return [tokens[:11], [*tokens[:10], other_token], tokens[:3] + tokens[11:]]


def _run_probe(network: Any, sequences: list[list[int]]) -> Tensor:
    """Return the sequences' last logits, by way of a shared prefix, a branch and a mixed pass."""
    first, branch, other = sequences
    cache = PagedCache(max_tokens=64, tokens_per_block=4)
    paged = PagedNetwork(network, cache, TokenCounts())
    prompt = cache.start(first[:-2])
    paged.run([prompt])
    stem = cache.extend(prompt.sequence, first[-2])
    paged.run([stem])
    branches = [cache.extend(stem.sequence, tokens[-1]) for tokens in (first, branch)]
    return paged.run([*branches, cache.start(other)])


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
    for name, option in options.items():
        # A window, or a cap on the scores, may have no effect on a short test.
        if option is not None and name not in _PLAIN_OPTIONS:
            raise NotImplementedError(f"paged attention has no `{name}`")
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return attend(query, key, value, attention_mask, scale), None
