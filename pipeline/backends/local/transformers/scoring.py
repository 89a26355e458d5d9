"""Score given continuations of some prompts, running each distinct prefix only once.

The continuations of a prompt form a tree. Each node is a prefix, and the model's logits at that node
give the log-probability of every token that some continuation takes next.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pipeline.backends.local.engine import Continuation, TokenOrSet
from pipeline.backends.local.transformers.kv_budget import KVCacheBudget
from pipeline.backends.local.transformers.sequences import Prefill

_ROWS_PER_SOFTMAX = 16  # a few at a time, since each row is as wide as the vocabulary


class _Node(NamedTuple):
    """A prompt, by its number, and a prefix of some continuation of it."""

    prompt: int
    prefix: Continuation

    @property
    def parent(self) -> "_Node":
        return _Node(self.prompt, self.prefix[:-1])


class _ContinuationTree:
    """The steps that are wanted after each node, and their log-probabilities once they are known.

    A step is one token, or a set that stands for any one of its tokens. Only a continuation's last
    step may be a set, so a node's prefix is always plain tokens, which can be fed to the model.
    """

    def __init__(self, continuations_by_prompt: Sequence[Sequence[Continuation]]) -> None:
        self._next_steps: dict[_Node, set[TokenOrSet]] = defaultdict(set)
        self._log_probabilities: dict[tuple[_Node, TokenOrSet], float] = {}
        for prompt, continuations in enumerate(continuations_by_prompt):
            for continuation in continuations:
                for length, step in enumerate(continuation):
                    self._next_steps[_Node(prompt, continuation[:length])].add(step)

    def leaves(self) -> list[_Node]:
        """Return the nodes that have no children, sorted. Bare prompts are left out."""
        nodes = {node for node in self._next_steps if node.prefix}
        parents = {node.parent for node in nodes}
        return sorted(nodes - parents)

    def record_logits(self, nodes: list[_Node], logits: Tensor) -> None:
        """Keep the log-probability of each node's next steps, from `logits` [nodes, vocabulary]."""
        for start in range(0, len(nodes), _ROWS_PER_SOFTMAX):
            chunk = slice(start, start + _ROWS_PER_SOFTMAX)
            distributions = logits[chunk].float().log_softmax(-1).cpu()
            for node, log_probabilities in zip(nodes[chunk], distributions, strict=True):
                self._record_distribution(node, log_probabilities)

    def log_probability(self, prompt: int, continuation: Continuation) -> float:
        """Return the sum over a continuation's steps. All its nodes must have been recorded."""
        return sum(
            self._log_probabilities[_Node(prompt, continuation[:length]), step]
            for length, step in enumerate(continuation)
        )

    def _record_distribution(self, node: _Node, log_probabilities: Tensor) -> None:
        """Keep what the node's next steps need of `log_probabilities` [vocabulary]."""
        single_tokens = []
        for step in self._next_steps[node]:
            if isinstance(step, int):
                single_tokens.append(step)
            else:
                log_total = log_probabilities[list(step)].double().logsumexp(0)
                self._log_probabilities[node, step] = float(log_total)
        values = log_probabilities[single_tokens].tolist()
        for token, value in zip(single_tokens, values, strict=True):
            self._log_probabilities[node, token] = value


def score_continuations(
    prefill: Prefill,
    continuations_by_prompt: Sequence[Sequence[Continuation]],
    budget: KVCacheBudget,
) -> list[list[float]]:
    """Return, for each prompt of `prefill`, the log-probability of each of its continuations."""
    tree = _ContinuationTree(continuations_by_prompt)
    roots = [_Node(prompt, ()) for prompt in range(len(continuations_by_prompt))]
    tree.record_logits(roots, prefill.logits)

    leaves = tree.leaves()
    max_depth = max((len(leaf.prefix) for leaf in leaves), default=1)
    leaves_at_once = budget.rows_that_fit(prefill.batch.prompt_tokens_per_row + max_depth)
    for start in range(0, len(leaves), leaves_at_once):
        _decode_to_leaves(prefill, leaves[start : start + leaves_at_once], tree)

    return [
        [tree.log_probability(prompt, continuation) for continuation in continuations]
        for prompt, continuations in enumerate(continuations_by_prompt)
    ]


def _decode_to_leaves(prefill: Prefill, leaves: list[_Node], tree: _ContinuationTree) -> None:
    """Record the logits of every node on the way to the leaves, one level in each forward pass."""
    prompts = sorted({leaf.prompt for leaf in leaves})
    batch = prefill.batch.select(torch.tensor(prompts))
    row_of_node = {_Node(prompt, ()): row for row, prompt in enumerate(prompts)}
    max_depth = max(len(leaf.prefix) for leaf in leaves)
    for depth in range(1, max_depth + 1):
        deep_enough = [leaf for leaf in leaves if len(leaf.prefix) >= depth]
        ancestors = [_Node(leaf.prompt, leaf.prefix[:depth]) for leaf in deep_enough]
        nodes = list(dict.fromkeys(ancestors))  # the distinct ones, in order
        batch.select_in_place(torch.tensor([row_of_node[node.parent] for node in nodes]))
        last_tokens = torch.tensor([node.prefix[-1] for node in nodes])
        tree.record_logits(nodes, batch.decode(last_tokens))
        row_of_node = {node: row for row, node in enumerate(nodes)}
