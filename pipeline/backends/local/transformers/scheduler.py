"""Draw many independent samples of some prompts, decoding each distinct prefix only once.

Samples that agree so far share one sequence, which is one row of a batch. Each sample still draws
every token with a random number of its own. So the samples are exactly independent, and their order
says nothing about them. When the samples of a row draw different tokens, the row splits, and the
sequences form a prefix tree.

If there are more rows than the KV-cache budget allows, they are divided into groups, which are
decoded depth first. A waiting group keeps its cache if there is memory for it. Otherwise its cache
is recomputed from its tokens when its turn comes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pipeline.backends.local.engine import CompletionScores
from pipeline.backends.local.transformers.kv_budget import KVCacheBudget
from pipeline.backends.local.transformers.sampler import draw_tokens, score_tokens
from pipeline.backends.local.transformers.sequences import Prefill, SequenceBatch


class FinishedSequence(NamedTuple):
    """What one sample drew."""

    tokens: list[int]  # with the stop token, if it drew one
    is_stopped: bool  # True if it drew a stop token, and False if it reached its token cap
    scores: CompletionScores  # summed over its tokens, or zeros if it was not scored


@dataclass
class _SequenceGroup:
    """Rows that are decoded together. Each row's last token has not been fed to the model yet."""

    prompt_of_row: Tensor  # [rows]
    tokens: Tensor  # [rows, tokens drawn so far]
    scores: Tensor  # [rows, 3]: the fields of CompletionScores, summed so far
    samples: Tensor  # [samples]: the numbers of the samples that these rows stand for
    row_of_sample: Tensor  # [samples]
    # The KV caches, one for each prefill. None means that they must be recomputed from `tokens`.
    batches: list[SequenceBatch] | None = None

    def subset(self, rows: Tensor) -> "_SequenceGroup":
        """Return a group of these rows, which must be sorted, and their samples. It has no cache."""
        is_included = torch.isin(self.row_of_sample, rows)
        return _SequenceGroup(
            prompt_of_row=self.prompt_of_row[rows],
            tokens=self.tokens[rows],
            scores=self.scores[rows],
            samples=self.samples[is_included],
            row_of_sample=torch.searchsorted(rows, self.row_of_sample[is_included]),
        )


class PrefixTreeScheduler:
    """Decodes all the samples of one batch of prompts. Iterate over `run()` to fill `results`."""

    def __init__(
        self,
        prefills: Sequence[Prefill],
        *,
        sample_counts: Sequence[int],
        max_tokens: Sequence[int],
        sampling: dict[str, Any],
        stop_tokens: list[int],
        budget: KVCacheBudget,
        generator: torch.Generator,
    ) -> None:
        """Prepare to draw `sample_counts[i]` samples of prompt i, of up to `max_tokens[i]` tokens.

        A prefill is a batch of prompts that have been run through the model. Tokens are drawn from
        the first of `prefills`. A second, if given, has a partner for each of those prompts. It is
        fed the same tokens, so that they are scored after both prompts.

        `sampling` has `temperature`, `top_k` and `top_p`. A sample ends at any of `stop_tokens`.
        `budget` limits the rows that are decoded at once, and `generator` gives the random numbers.
        """
        # One for each sample, prompt after prompt. An entry is a placeholder until its sample ends.
        self.results = [FinishedSequence([], False, CompletionScores(0, 0, 0))] * sum(sample_counts)
        self.finished_count = 0
        self.rows_decoded = 0  # summed over all steps, not counting the recomputation of caches
        self._prefills = prefills
        self._sample_counts = torch.tensor(sample_counts)
        self._max_tokens = torch.tensor(max_tokens)
        self._sampling = sampling
        self._stop_tokens = torch.tensor(stop_tokens, dtype=torch.long)
        self._budget = budget
        self._generator = generator
        self._waiting: list[_SequenceGroup] = []  # a stack

    @property
    def is_finished(self) -> bool:
        """Whether every sample has ended."""
        return self.finished_count >= len(self.results)

    def run(self) -> Iterator[None]:
        """Decode until every sample has ended, yielding after each step so the caller may pause."""
        self._extend(self._initial_group(), [prefill.logits for prefill in self._prefills])
        while self._waiting:
            group = self._waiting.pop()
            if group.batches is None:  # recompute its cache, one token at a time
                group.batches = self._select_prompts(group.prompt_of_row)
                for earlier_tokens in group.tokens.T[:-1]:
                    for batch in group.batches:
                        batch.decode(earlier_tokens)
                    yield
            self.rows_decoded += len(group.tokens)
            last_tokens = group.tokens[:, -1]
            self._extend(group, [batch.decode(last_tokens) for batch in group.batches])
            yield

    def _initial_group(self) -> _SequenceGroup:
        """Return a group with an empty row for each prompt, which all its samples share."""
        prompt_count = len(self._sample_counts)
        prompts = torch.arange(prompt_count)
        return _SequenceGroup(
            prompt_of_row=prompts,
            tokens=torch.zeros((prompt_count, 0), dtype=torch.long),
            scores=torch.zeros((prompt_count, len(CompletionScores._fields)), dtype=torch.float64),
            samples=torch.arange(len(self.results)),
            row_of_sample=prompts.repeat_interleave(self._sample_counts),
            batches=self._select_prompts(prompts),
        )

    def _select_prompts(self, prompt_of_row: Tensor) -> list[SequenceBatch]:
        """Return, for each prefill, a new batch whose rows hold only their prompts."""
        return [prefill.batch.select(prompt_of_row) for prefill in self._prefills]

    def _extend(self, group: _SequenceGroup, logits: list[Tensor]) -> None:
        """Draw each sample's next token, record the samples that end, and queue the other rows.

        `logits` has a tensor [rows, vocabulary] for each prefill.
        """
        children, parent_rows = self._draw_children(group, logits)
        is_stopped = torch.isin(children.tokens[:, -1], self._stop_tokens)
        is_at_cap = children.tokens.shape[1] >= self._max_tokens[children.prompt_of_row]
        has_ended = is_stopped | is_at_cap
        self._record_results(children, has_ended, is_stopped)
        running_rows = (~has_ended).nonzero()[:, 0]
        if len(running_rows):
            self._queue_children(group, children, parent_rows, running_rows)

    def _draw_children(
        self, group: _SequenceGroup, logits: list[Tensor]
    ) -> tuple[_SequenceGroup, Tensor]:
        """Draw a token for each sample, and make a child row for each distinct (row, token) pair.

        Return the children, sorted by parent and with no cache, and each one's row in `group`.
        """
        vocabulary_size = logits[0].shape[1]
        drawn = draw_tokens(logits[0], group.row_of_sample, self._sampling, self._generator)
        # A pair is packed into one integer, so that `unique` can find the distinct ones.
        pairs, child_of_sample = torch.unique(
            group.row_of_sample * vocabulary_size + drawn, return_inverse=True
        )
        parent_rows = pairs // vocabulary_size
        new_tokens = pairs % vocabulary_size

        scores = group.scores[parent_rows]
        if len(logits) > 1:
            # Each token adds its position's KL(P || Q), its log P and its log Q, where P and Q are
            # the next-token distributions after the first prefill and the second.
            scores += score_tokens(logits[0], logits[1], parent_rows, new_tokens)
        children = _SequenceGroup(
            prompt_of_row=group.prompt_of_row[parent_rows],
            tokens=torch.cat([group.tokens[parent_rows], new_tokens[:, None]], dim=1),
            scores=scores,
            samples=group.samples,
            row_of_sample=child_of_sample,
        )
        return children, parent_rows

    def _record_results(self, group: _SequenceGroup, has_ended: Tensor, is_stopped: Tensor) -> None:
        """Set the result of every sample whose row has ended. Both masks are [rows]."""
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
        for sample, number in zip(ended_samples, sequence_numbers.tolist(), strict=True):
            self.results[sample] = sequences[number]
        self.finished_count += len(ended_samples)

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
        rows_per_group = self._budget.rows_that_fit(self._cached_length(children))
        group_count = math.ceil(len(running_rows) / rows_per_group)
        first_rows, *later_rows = running_rows.tensor_split(group_count)

        # The groups that must wait get copies of the parent's cache, while there is memory for them.
        for rows in reversed(later_rows):
            group = children.subset(rows)
            if self._can_wait_with_cache(group):
                group.batches = [batch.select(parent_rows[rows]) for batch in parent.batches]
            self._waiting.append(group)

        # The first group is decoded next, and takes over the parent's cache itself.
        inherited_rows = parent_rows[first_rows]
        # The cache needs no reordering if every row has exactly one child in this group.
        if not torch.equal(inherited_rows, torch.arange(len(parent.tokens))):
            for batch in parent.batches:
                batch.select_in_place(inherited_rows)
        first_group = children.subset(first_rows)
        first_group.batches = parent.batches
        self._waiting.append(first_group)

    def _can_wait_with_cache(self, new_group: _SequenceGroup) -> bool:
        """Return whether a group's cache fits the budget beside those of the waiting groups."""
        cached_groups = [group for group in self._waiting if group.batches is not None]
        tokens_used = sum(
            self._budget.tokens_used(len(group.tokens), self._cached_length(group))
            for group in (new_group, *cached_groups)
        )
        return tokens_used <= self._budget.max_tokens

    def _cached_length(self, group: _SequenceGroup) -> int:
        """Return how many tokens each of a group's rows holds, over the caches of all prefills."""
        drawn_length = group.tokens.shape[1]
        return sum(drawn_length + prefill.batch.prompt_tokens_per_row for prefill in self._prefills)
