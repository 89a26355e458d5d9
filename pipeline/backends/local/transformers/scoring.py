"""Score given continuations of some prompts, running each distinct prefix only once.

The continuations of a prompt form a tree. Each node is a prefix, and the model's logits at that node
give the log-probability of every token that some continuation takes next.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pipeline.backends.local.engine import (
    Continuation,
    PromptContinuations,
    TokenCounts,
    TokenOrSet,
)
from pipeline.backends.local.transformers.kv_budget import KVCacheBudget
from pipeline.backends.local.transformers.paged_cache import CacheFullError, Feed, Span
from pipeline.backends.local.transformers.paged_network import (
    TOKENS_PER_PASS,
    PagedNetwork,
    Segment,
)
from pipeline.backends.local.transformers.sequences import Prefill, prefill_native

_ROWS_PER_SOFTMAX = 16  # a few at a time, since each row is as wide as the vocabulary
_NODES_PER_SEGMENT = 128

# The tokens after the prompt. It is empty for the prompt itself, which is the tree's root.
_Node = tuple[int, ...]


class _ContinuationTree:
    """The steps that are wanted after each node, and their log-probabilities once they are known.

    A step is one token, or a set that stands for any one of its tokens. Only a continuation's last
    step may be a set, so a node is always plain tokens, which can be fed to the model.
    """

    def __init__(self, continuations: Sequence[Continuation]) -> None:
        self._continuations = continuations
        self._next_steps: dict[Any, set[TokenOrSet]] = defaultdict(set)  # by node
        self._log_probabilities: dict[tuple[Continuation, TokenOrSet], float] = {}
        for continuation in continuations:
            for length, step in enumerate(continuation):
                self._next_steps[continuation[:length]].add(step)

    def nodes(self) -> list[_Node]:
        """Return all the nodes but the root, depth first."""
        return sorted(node for node in self._next_steps if node)

    def leaves(self) -> list[_Node]:
        """Return the nodes that have no children, sorted. The root is left out."""
        nodes = self.nodes()
        parents = {node[:-1] for node in nodes}
        return [node for node in nodes if node not in parents]

    def record(self, node: _Node, log_probabilities: NDArray[np.float32]) -> None:
        """Keep what the node's next steps need of `log_probabilities` [vocabulary]."""
        for step in self._next_steps[node]:
            if isinstance(step, int):
                value = log_probabilities[step]
            else:
                value = np.logaddexp.reduce(log_probabilities[_as_array(step)], dtype=np.float64)
            self._log_probabilities[node, step] = float(value)

    def scores(self) -> list[float]:
        """Return each continuation's log-probability. All the nodes must have been recorded."""
        return [
            sum(
                self._log_probabilities[continuation[:length], step]
                for length, step in enumerate(continuation)
            )
            for continuation in self._continuations
        ]


@functools.lru_cache(maxsize=64)
def _as_array(tokens: frozenset[int]) -> NDArray[np.int64]:
    return np.array(sorted(tokens), dtype=np.int64)


def _record_logits(nodes: Sequence[tuple[_ContinuationTree, _Node]], logits: Tensor) -> None:
    """Give each node's tree its row of `logits` [nodes, vocabulary]."""
    for start in range(0, len(nodes), _ROWS_PER_SOFTMAX):
        chunk = slice(start, start + _ROWS_PER_SOFTMAX)
        distributions = logits[chunk].float().log_softmax(-1).cpu().numpy()
        for (tree, node), log_probabilities in zip(nodes[chunk], distributions, strict=True):
            tree.record(node, log_probabilities)


class PagedScorer:
    """Scores on a paged cache. A tree goes through the model at once, with all of its levels."""

    def __init__(self, paged: PagedNetwork) -> None:
        self._paged = paged
        self._latest_prompt: Feed | None = None  # kept for the next prompt to share
        # The segments that wait for a full pass, the nodes that they give logits for, and their
        # blocks, which must not be handed out again before then.
        self._segments: list[Segment] = []
        self._nodes: list[tuple[_ContinuationTree, _Node]] = []
        self._held_spans: list[Span] = []

    def score(self, requests: Sequence[PromptContinuations]) -> list[list[float]]:
        """Return, for each prompt, the log-probability of each of its continuations."""
        trees = [_ContinuationTree(continuations) for _, continuations in requests]
        # In sorted order, no earlier prompt shares more with a prompt than the one just before it.
        for number in sorted(range(len(requests)), key=lambda number: requests[number][0]):
            tree = trees[number]
            self._add_prompt(requests[number][0], tree)
            nodes = tree.nodes()
            for start in range(0, len(nodes), _NODES_PER_SEGMENT):
                self._add_nodes(nodes[start : start + _NODES_PER_SEGMENT], tree)
        self._run_segments()
        return [tree.scores() for tree in trees]

    def _add_prompt(self, prompt: list[int], tree: _ContinuationTree) -> None:
        """Queue the part of a prompt that is not in the cache."""
        cache = self._paged.cache
        room_for_nodes = cache.blocks_for(min(len(tree.nodes()), 2 * _NODES_PER_SEGMENT))
        if cache.free_blocks < cache.blocks_for(len(prompt)) + room_for_nodes:
            self._run_segments()
        try:
            feed = cache.start(prompt, spare_blocks=room_for_nodes)
        except CacheFullError:
            self._latest_prompt = None
            feed = cache.start(prompt)
        self._latest_prompt = feed
        self._queue(list(self._paged.split_prompt(feed)), [(tree, ())], feed.sequence.spans)

    def _add_nodes(self, nodes: list[_Node], tree: _ContinuationTree) -> None:
        """Queue a run of the latest prompt's nodes. Each attends to the prompt and its ancestors."""
        assert self._latest_prompt is not None
        cache = self._paged.cache
        prompt = self._latest_prompt.sequence
        # In depth-first order, only the ancestors of the run's first node can lie before the run.
        ancestors = [nodes[0][:depth] for depth in range(1, len(nodes[0]))]
        members = ancestors + nodes
        if cache.free_blocks < cache.blocks_for(len(members)):
            self._run_segments()
        spans = prompt.spans + cache.allocate(len(members))

        row_of_node = {node: row for row, node in enumerate(members)}
        is_visible = np.zeros((len(members), prompt.length + len(members)), dtype=np.bool_)
        is_visible[:, : prompt.length] = True
        for row, node in enumerate(members):
            if len(node) > 1:
                is_visible[row] = is_visible[row_of_node[node[:-1]]]
            is_visible[row, prompt.length + row] = True
        segment = Segment(
            tokens=[node[-1] for node in members],
            positions=[prompt.length + len(node) - 1 for node in members],
            context=cache.places(spans),
            is_visible=torch.from_numpy(is_visible),
            logits_wanted=range(len(ancestors), len(members)),
        )
        self._queue([segment], [(tree, node) for node in nodes], spans)

    def _queue(
        self,
        segments: list[Segment],
        nodes: list[tuple[_ContinuationTree, _Node]],
        spans: Sequence[Span],
    ) -> None:
        """Add segments to those that wait, and run them all if they fill a pass."""
        self._segments += segments
        self._nodes += nodes
        self._held_spans += spans
        if sum(len(segment.tokens) for segment in self._segments) >= TOKENS_PER_PASS:
            self._run_segments()

    def _run_segments(self) -> None:
        for logits in self._paged.run_segments(iter(self._segments)):
            _record_logits(self._nodes[: len(logits)], logits)
            del self._nodes[: len(logits)]
        self._segments.clear()
        self._held_spans.clear()


def score_natively(
    network: Any, request: PromptContinuations, budget: KVCacheBudget, counts: TokenCounts
) -> list[float]:
    """Return the log-probability of each continuation of one prompt, with the model's own cache."""
    prompt, continuations = request
    tree = _ContinuationTree(continuations)
    prefill = prefill_native(network, prompt)
    counts.read += len(prompt)
    _record_logits([(tree, ())], prefill.logits)

    leaves = tree.leaves()
    leaves_at_once = budget.rows_that_fit(len(prompt) + max(map(len, leaves), default=1))
    for start in range(0, len(leaves), leaves_at_once):
        counts.read += _decode_to_leaves(prefill, leaves[start : start + leaves_at_once], tree)
    return tree.scores()


def _decode_to_leaves(prefill: Prefill, leaves: list[_Node], tree: _ContinuationTree) -> int:
    """Record every node on the way to the leaves, one level in each pass. Return how many."""
    batch = prefill.batch.select(torch.tensor([0]))
    row_of_node: dict[_Node, int] = {(): 0}
    node_count = 0
    for depth in range(1, max(map(len, leaves)) + 1):
        ancestors = [leaf[:depth] for leaf in leaves if len(leaf) >= depth]
        nodes = list(dict.fromkeys(ancestors))  # the distinct ones, in order
        batch.select_in_place(torch.tensor([row_of_node[node[:-1]] for node in nodes]))
        last_tokens = torch.tensor([node[-1] for node in nodes])
        _record_logits([(tree, node) for node in nodes], batch.decode(last_tokens))
        row_of_node = {node: row for row, node in enumerate(nodes)}
        node_count += len(nodes)
    return node_count
