"""Draw independent samples with a model's own KV cache, which holds one prompt at a time.

Samples that agree so far share one sequence, which is one row of a batch. Each sample still draws
every token with a random number of its own. So the samples are exactly independent, and their order
says nothing about them. When the samples of a row draw different tokens, the row splits, and the
sequences form a prefix tree.

If there are more rows than the KV-cache budget allows, they are divided into groups, which are
decoded depth first. A waiting group keeps its cache if there is memory for it. Otherwise its cache
is recomputed from its tokens when its turn comes. No token is ever drawn twice, so a lack of memory
cannot favour short replies.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pipeline.backends.local.engine import CompletionScores, TokenCounts
from pipeline.backends.local.transformers.draws import Draw, EndedSample, FinishedSequence
from pipeline.backends.local.transformers.kv_budget import KVCacheBudget
from pipeline.backends.local.transformers.sampler import draw_tokens, score_tokens
from pipeline.backends.local.transformers.sequences import NativeCacheBatch, Prefill, prefill_native


@dataclass
class _SequenceGroup:
    """Rows that are decoded together. Each row's last token has not been fed to the model yet."""

    tokens: Tensor  # [rows, tokens drawn so far]
    scores: Tensor  # [rows, 3]: the fields of CompletionScores, summed so far
    samples: Tensor  # [samples]: the indices of the samples that these rows stand for
    row_of_sample: Tensor  # [samples]
    # The KV caches, one for each prompt. None means that they must be recomputed from `tokens`.
    batches: list[NativeCacheBatch] | None = None

    def subset(self, rows: Tensor) -> "_SequenceGroup":
        """Return a group of these rows, which must be sorted, and their samples. It has no cache."""
        is_included = torch.isin(self.row_of_sample, rows)
        return _SequenceGroup(
            tokens=self.tokens[rows],
            scores=self.scores[rows],
            samples=self.samples[is_included],
            row_of_sample=torch.searchsorted(rows, self.row_of_sample[is_included]),
        )


class NativeScheduler:
    """A Scheduler for any architecture. It finishes each draw before it begins the next."""

    def __init__(
        self, network: Any, budget: KVCacheBudget, generator: torch.Generator, counts: TokenCounts
    ) -> None:
        """Prepare to decode as many rows as `budget` allows, and add their tokens to `counts`."""
        self._network = network
        self._budget = budget
        self._generator = generator
        self._counts = counts
        self._draws: deque[Draw] = deque()  # the first has begun if any group is waiting
        self._prefills: list[Prefill] = []  # of the first draw's prompts
        self._waiting: list[_SequenceGroup] = []  # a stack
        self._ended: list[EndedSample] = []  # kept here, in case their step runs out of memory

    def submit(self, draw: Draw) -> None:
        if draw.indices:
            self._draws.append(draw)

    def busy(self) -> bool:
        return bool(self._draws)

    def withdraw_queued(self) -> list[Draw]:
        begun = [self._draws.popleft()] if self._waiting else []
        queued = list(self._draws)
        self._draws = deque(begun)
        return queued

    def restart(self, budget: KVCacheBudget) -> None:
        """Go on with a smaller budget, after a step that ran out of memory. Every token is kept."""
        self._budget = budget
        groups = self._waiting
        self._waiting = []
        for group in groups:
            for rows in reversed(self._divide(group, torch.arange(len(group.tokens)))):
                self._waiting.append(group.subset(rows))

    def step(self) -> list[EndedSample]:
        if self._waiting:
            group = self._waiting[-1]
            self._extend(group, self._decode(group))
        else:
            self._begin_draw()
        if not self._waiting:
            self._draws.popleft()
            self._prefills = []
        ended = self._ended
        self._ended = []
        return ended

    def _begin_draw(self) -> None:
        """Run the first draw's prompts, and draw from one empty row that all its samples share."""
        draw = self._draws[0]
        self._prefills = [prefill_native(self._network, prompt) for prompt in draw.prompts]
        self._counts.read += sum(map(len, draw.prompts))
        root = _SequenceGroup(
            tokens=torch.zeros((1, 0), dtype=torch.long),
            scores=torch.zeros((1, len(CompletionScores._fields)), dtype=torch.float64),
            samples=torch.tensor(draw.indices),
            row_of_sample=torch.zeros(len(draw.indices), dtype=torch.long),
            batches=self._copy_prompts(rows=1),
        )
        self._extend(root, [prefill.logits for prefill in self._prefills])

    def _copy_prompts(self, rows: int) -> list[NativeCacheBatch]:
        """Return, for each prompt, a new batch whose rows hold only that prompt."""
        first_row = torch.zeros(rows, dtype=torch.long)
        return [prefill.batch.select(first_row) for prefill in self._prefills]

    def _decode(self, group: _SequenceGroup) -> list[Tensor]:
        """Feed each row's last token, and return the logits [rows, vocabulary] for each prompt."""
        if group.batches is None:  # recompute its cache, one token at a time
            group.batches = self._copy_prompts(len(group.tokens))
            for earlier_tokens in group.tokens.T[:-1]:
                for batch in group.batches:
                    batch.decode(earlier_tokens)
                    self._counts.read += len(earlier_tokens)
        return [batch.decode(group.tokens[:, -1]) for batch in group.batches]

    def _extend(self, group: _SequenceGroup, logits: list[Tensor]) -> None:
        """Draw each sample's next token, record the samples that end, and queue the other rows."""
        draw = self._draws[0]
        children, parent_rows = self._draw_children(group, logits)
        if self._waiting:  # the group leaves the stack only once its children are drawn
            self._waiting.pop()
        self._counts.drawn += len(children.samples)
        stop_tokens = torch.tensor(list(draw.stop_tokens), dtype=torch.long)
        is_stopped = torch.isin(children.tokens[:, -1], stop_tokens)
        if draw.has_stop_text is not None:
            is_stopped |= torch.tensor(
                [draw.has_stop_text(row) for row in children.tokens.tolist()]
            )
        has_ended = is_stopped | (children.tokens.shape[1] >= draw.max_tokens)
        self._record_ended(children, has_ended, is_stopped)
        running_rows = (~has_ended).nonzero()[:, 0]
        if len(running_rows):
            self._queue_children(group, children, parent_rows, running_rows)

    def _draw_children(
        self, group: _SequenceGroup, logits: list[Tensor]
    ) -> tuple[_SequenceGroup, Tensor]:
        """Draw a token for each sample, and make a child row for each distinct (row, token) pair.

        Return the children, sorted by parent and with no cache, and each one's row in `group`.
        """
        draw = self._draws[0]
        vocabulary_size = logits[0].shape[1]
        drawn = draw_tokens(logits[0], group.row_of_sample, draw.sampling, self._generator)
        # A pair is packed into one integer, so that `unique` can find the distinct ones.
        pairs, child_of_sample = torch.unique(
            group.row_of_sample * vocabulary_size + drawn, return_inverse=True
        )
        parent_rows = pairs // vocabulary_size
        new_tokens = pairs % vocabulary_size

        scores = group.scores[parent_rows]
        if draw.is_scored:
            scores += score_tokens(logits[0], logits[-1], parent_rows, new_tokens)
        children = _SequenceGroup(
            tokens=torch.cat([group.tokens[parent_rows], new_tokens[:, None]], dim=1),
            scores=scores,
            samples=group.samples,
            row_of_sample=child_of_sample,
        )
        return children, parent_rows

    def _record_ended(self, group: _SequenceGroup, has_ended: Tensor, is_stopped: Tensor) -> None:
        """Keep the result of every sample whose row has ended. Both masks are [rows]."""
        ended_rows = has_ended.nonzero()[:, 0]
        sequences = [
            FinishedSequence(tokens, drew_stop_token, CompletionScores(*scores))
            for tokens, drew_stop_token, scores in zip(
                group.tokens[ended_rows].tolist(),
                is_stopped[ended_rows].tolist(),
                group.scores[ended_rows].tolist(),
                strict=True,
            )
        ]
        sample_has_ended = has_ended[group.row_of_sample]
        ended_samples = group.samples[sample_has_ended].tolist()
        sequence_numbers = torch.searchsorted(ended_rows, group.row_of_sample[sample_has_ended])
        for index, number in zip(ended_samples, sequence_numbers.tolist(), strict=True):
            self._ended.append(EndedSample(self._draws[0].task, index, sequences[number]))

    def _queue_children(
        self,
        parent: _SequenceGroup,
        children: _SequenceGroup,
        parent_rows: Tensor,
        running_rows: Tensor,
    ) -> None:
        """Divide the children's `running_rows` into groups that fit the budget, and queue them.

        `parent_rows` [children] has each child's row in `parent`, whose cache it inherits.
        """
        assert parent.batches is not None
        rows_by_group = self._divide(children, running_rows)
        groups = [children.subset(rows) for rows in rows_by_group]
        # They are queued before they get caches, since copying a cache may run out of memory.
        self._waiting += reversed(groups)

        # The groups that must wait get copies of the parent's cache, while there is memory for them.
        for group, rows in zip(groups[1:], rows_by_group[1:], strict=True):
            if self._can_wait_with_cache(group):
                group.batches = [batch.select(parent_rows[rows]) for batch in parent.batches]

        # The first group is decoded next, and takes over the parent's cache itself.
        inherited_rows = parent_rows[rows_by_group[0]]
        # The cache needs no reordering if every row has exactly one child in this group.
        if not torch.equal(inherited_rows, torch.arange(len(parent.tokens))):
            for batch in parent.batches:
                batch.select_in_place(inherited_rows)
        groups[0].batches = parent.batches

    def _divide(self, group: _SequenceGroup, rows: Tensor) -> tuple[Tensor, ...]:
        """Divide some of a group's rows into the fewest parts that each fit the budget."""
        rows_per_part = self._budget.rows_that_fit(self._cached_length(group))
        return rows.tensor_split(math.ceil(len(rows) / rows_per_part))

    def _can_wait_with_cache(self, new_group: _SequenceGroup) -> bool:
        """Return whether a group's cache fits the budget beside those of the waiting groups."""
        cached_groups = [group for group in self._waiting if group.batches is not None]
        tokens_used = sum(
            self._budget.tokens_used(len(group.tokens), self._cached_length(group))
            for group in (new_group, *cached_groups)
        )
        return tokens_used <= self._budget.max_tokens // 2

    def _cached_length(self, group: _SequenceGroup) -> int:
        """Return how many tokens each of a group's rows holds, over the caches of all prompts."""
        drawn_length = group.tokens.shape[1]
        return sum(drawn_length + len(prompt) for prompt in self._draws[0].prompts)
