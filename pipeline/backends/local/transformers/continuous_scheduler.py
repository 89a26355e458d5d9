"""Draw independent samples of many prompts in one batch, which new rows join as others end.

Samples that agree so far share one row. Each still draws every token with a random number of its
own, so the samples are exactly independent, and a sample's index says nothing about its reply. When
the samples of a row draw different tokens, the row splits, and the rows form a prefix tree.

Samples have priority in the order in which they were submitted, and a row has that of its first
sample. When the cache is full, the last rows give up their blocks and are later recomputed from
their tokens. No token is ever drawn twice, so a lack of memory cannot favour short replies.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pipeline.backends.local.engine import NEUTRAL_SAMPLING, CompletionScores, TokenCounts
from pipeline.backends.local.transformers.draws import Draw, EndedSample, FinishedSequence
from pipeline.backends.local.transformers.paged_cache import CachedSequence, CacheFullError, Feed
from pipeline.backends.local.transformers.paged_network import TOKENS_PER_PASS, PagedNetwork
from pipeline.backends.local.transformers.sampler import draw_tokens, score_tokens

# A first guess of a reply's length. It counts as one reply in the mean of those that have ended.
_FIRST_EXPECTED_LENGTH = 1024
_SHARE_KEPT_FROM_WAITING_ROWS = 0.25  # of the cache
# A step's rows times the longest of them. Attention's working memory grows with this, even where
# the rows share a prompt and so take little of the cache.
_MAX_ATTENDED_TOKENS = 1 << 19


@dataclass(slots=True)
class _Row:
    """The samples of one draw that have the same tokens so far."""

    draw: Draw
    first_priority: int  # of the draw's first sample
    samples: list[int]  # their positions in the draw's indices, in order
    tokens: list[int]
    scores: CompletionScores
    # For each of the draw's prompts, the cache of all but the last of `tokens`. It is None if the
    # row is new, or has given up its blocks.
    sequences: list[CachedSequence] | None = None
    was_in_last_step: bool = False  # a branch that has just split off was not

    @property
    def priority(self) -> int:
        """Its place in the order of submission. The lowest goes first."""
        return self.first_priority + self.samples[0]


class ContinuousScheduler:
    """A Scheduler for a model that runs on a paged cache."""

    def __init__(
        self, paged: PagedNetwork, max_rows: int, generator: torch.Generator, counts: TokenCounts
    ) -> None:
        """Prepare to decode up to `max_rows` sequences at once, and add their tokens to `counts`."""
        self._paged = paged
        self._max_rows = max_rows
        self._generator = generator
        self._counts = counts
        self._queued: deque[_Row] = deque()  # the draws that have not begun
        self._rows: list[_Row] = []  # by priority
        self._submitted_samples = 0
        # These are by task, since one prompt's replies may be far longer than another's.
        self._ended_tokens: Counter[int] = Counter()
        self._ended_samples: Counter[int] = Counter()

    def submit(self, draw: Draw) -> None:
        samples = list(range(len(draw.indices)))
        if samples:
            scores = CompletionScores(0.0, 0.0, 0.0)
            self._queued.append(_Row(draw, self._submitted_samples, samples, [], scores))
        self._submitted_samples += len(samples)

    def busy(self) -> bool:
        return bool(self._rows or self._queued)

    def withdraw_queued(self) -> list[Draw]:
        draws = [row.draw for row in self._queued]
        self._queued.clear()
        return draws

    def restart(self, paged: PagedNetwork, max_rows: int) -> None:
        """Go on with a new cache, after a step that ran out of memory. Every token is kept."""
        self._paged = paged
        self._max_rows = max_rows
        for row in self._rows:
            row.sequences = None
            row.was_in_last_step = False

    def step(self) -> list[EndedSample]:
        feeds_by_row = self._schedule()
        rows = [self._rows[number] for number in feeds_by_row]
        logits = self._paged.run([feed for feeds in feeds_by_row.values() for feed in feeds])
        # Each row's logits after its first prompt and after its last, which may be the same one.
        prompt_counts = torch.tensor([len(row.draw.prompts) for row in rows])
        last_feeds = prompt_counts.cumsum(0) - 1
        logits_p = logits if len(logits) == len(rows) else logits[last_feeds + 1 - prompt_counts]
        branches = self._draw_branches(rows, logits_p)
        added_scores = None
        if any(row.draw.is_scored for row in rows):
            parents = [number for number, samples in enumerate(branches) for _ in samples]
            tokens = [token for samples in branches for token in samples]
            added_scores = score_tokens(
                logits_p, logits[last_feeds], torch.tensor(parents), torch.tensor(tokens)
            )

        # Nothing from here on can run out of device memory, so a step is taken whole or not at all.
        self._rows = [row for number, row in enumerate(self._rows) if number not in feeds_by_row]
        for row in self._rows:
            row.was_in_last_step = False
        children = _make_children(rows, list(feeds_by_row.values()), branches, added_scores)
        ended = []
        for child in children:
            ended += self._queue_or_end(child)
        self._rows.sort(key=lambda row: row.priority)
        return ended

    def _schedule(self) -> dict[int, list[Feed]]:
        """Choose this step's rows. Return their feeds, by the rows' positions in `_rows`.

        A row joins the batch only if the cache has room for it and the rows before it to grow as
        long as they are expected to, since recomputing a row costs as much as decoding it.
        """
        feeds_by_row: dict[int, list[Feed]] = {}
        width = 0
        longest = 0
        prefill_tokens = 0
        reserved_blocks = sum(
            self._blocks_to_grow(row) for row in self._rows if row.was_in_last_step
        )
        is_open = True  # once a row has had to wait, no later one joins ahead of it
        number = 0
        while width < self._max_rows:
            is_queued = number == len(self._rows)
            if is_queued and not (is_open and self._queued):
                break
            row = self._queued[0] if is_queued else self._rows[number]
            longest = max(longest, max(map(len, row.draw.prompts)) + len(row.tokens))
            if width * longest > _MAX_ATTENDED_TOKENS:
                break
            if feeds_by_row and not row.was_in_last_step:
                reserved_blocks += self._blocks_to_grow(row)
                needed_blocks = reserved_blocks + self._blocks_to_compute(row)
                has_room = is_open and self._make_room(needed_blocks, number)
                has_time = row.sequences is not None or prefill_tokens < TOKENS_PER_PASS
                is_open = has_room and has_time
                if not is_open:
                    number += not is_queued
                    continue
            if is_queued:
                self._rows.append(self._queued.popleft())
            feeds = self._make_feeds(number, is_first=not feeds_by_row)
            if feeds is None:
                break
            feeds_by_row[number] = feeds
            width += len(feeds)
            if row.sequences is None:
                prefill_tokens += sum(len(feed.tokens) for feed in feeds)
            number += 1
        return feeds_by_row

    def _make_room(self, blocks: int, number: int) -> bool:
        """Return whether so many blocks are free for the row at this position to join the batch.

        Branches that wait could otherwise fill the cache, and leave the batch narrow. So the last
        of them give up their blocks while the cache is nearly full.
        """
        cache = self._paged.cache
        enough = min(blocks, int(_SHARE_KEPT_FROM_WAITING_ROWS * cache.block_count))
        for later in range(len(self._rows) - 1, number, -1):
            if cache.free_blocks >= enough:
                break
            if not self._rows[later].was_in_last_step:
                self._rows[later].sequences = None
        return cache.free_blocks >= blocks

    def _blocks_to_grow(self, row: _Row) -> int:
        """Return how many more blocks the row is expected to need as it is decoded."""
        length = len(row.tokens)
        task = row.draw.task
        ended_tokens = _FIRST_EXPECTED_LENGTH + self._ended_tokens[task]
        mean_length = ended_tokens // (1 + self._ended_samples[task])
        # A reply that is near the mean or past it is expected to go on for half as long again.
        expected_length = max(mean_length, length + length // 2 + 1)
        tokens_left = min(expected_length, row.draw.max_tokens) - length
        return len(row.draw.prompts) * self._paged.cache.blocks_for(tokens_left)

    def _blocks_to_compute(self, row: _Row) -> int:
        """Return the most blocks that it takes to put a row into the cache."""
        if row.sequences is not None:
            return 0
        lengths = (len(prompt) + len(row.tokens) for prompt in row.draw.prompts)
        return sum(map(self._paged.cache.blocks_for, lengths))

    def _make_feeds(self, number: int, is_first: bool) -> list[Feed] | None:
        """Find places for a row's next tokens, evicting later rows as needed. Return None if it fails.

        Raise CacheFullError if the first row does not fit even in an empty cache.
        """
        cache = self._paged.cache
        row = self._rows[number]
        while True:
            try:
                if row.sequences is None:
                    return [cache.start(prompt + row.tokens) for prompt in row.draw.prompts]
                return cache.extend_all(row.sequences, row.tokens[-1])
            except CacheFullError:
                # The first row's own blocks may be partly empty, so it too may gain by starting anew.
                evictable = self._rows[number if is_first else number + 1 :]
                victim = next((row for row in reversed(evictable) if row.sequences), None)
                if victim is None and is_first:
                    raise
                if victim is None:
                    return None
                victim.sequences = None
                victim.was_in_last_step = False

    def _draw_branches(self, rows: list[_Row], logits: Tensor) -> list[dict[int, list[int]]]:
        """Draw a token for each sample. Return, for each row, its samples by the token they drew."""
        rows_by_sampling: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for number, row in enumerate(rows):
            settings = tuple(row.draw.sampling[name] for name in NEUTRAL_SAMPLING)
            rows_by_sampling[settings].append(number)

        branches: list[dict[int, list[int]]] = [defaultdict(list) for _ in rows]
        for numbers in rows_by_sampling.values():
            sample_counts = torch.tensor([len(rows[number].samples) for number in numbers])
            drawn = draw_tokens(
                logits if len(numbers) == len(rows) else logits[numbers],
                torch.repeat_interleave(sample_counts),
                rows[numbers[0]].draw.sampling,
                self._generator,
            )
            samples = ((number, sample) for number in numbers for sample in rows[number].samples)
            for (number, sample), token in zip(samples, drawn.tolist(), strict=True):
                branches[number][token].append(sample)
        return branches

    def _queue_or_end(self, row: _Row) -> list[EndedSample]:
        """Keep a row that has just drawn a token, or return its samples if that was their last."""
        draw = row.draw
        self._counts.drawn += len(row.samples)
        is_stopped = row.tokens[-1] in draw.stop_tokens
        if draw.has_stop_text is not None:
            is_stopped = is_stopped or draw.has_stop_text(row.tokens)
        if not is_stopped and len(row.tokens) < draw.max_tokens:
            self._rows.append(row)
            return []
        self._ended_samples[draw.task] += len(row.samples)
        self._ended_tokens[draw.task] += len(row.samples) * len(row.tokens)
        sequence = FinishedSequence(row.tokens, is_stopped, row.scores)
        return [EndedSample(draw.task, draw.indices[sample], sequence) for sample in row.samples]


def _make_children(
    rows: Sequence[_Row],
    feeds_by_row: Sequence[list[Feed]],
    branches: Sequence[dict[int, list[int]]],
    added_scores: Tensor | None,
) -> list[_Row]:
    """Return a row for each branch. `added_scores` is [branches, 3], or None if none is scored."""
    children = []
    for row, feeds, samples_by_token in zip(rows, feeds_by_row, branches, strict=True):
        sequences = [feed.sequence for feed in feeds]
        for token, samples in samples_by_token.items():
            child = _Row(row.draw, row.first_priority, samples, [*row.tokens, token], row.scores)
            child.sequences = sequences
            child.was_in_last_step = samples[0] == row.samples[0]
            children.append(child)
    if added_scores is not None:
        for child, added in zip(children, added_scores.tolist(), strict=True):
            child.scores = CompletionScores(*map(sum, zip(child.scores, added, strict=True)))
    return children
