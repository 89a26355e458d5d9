"""How much a provider's batch queue will take from one model, and whether to go on offering it more.

Providers limit the prompt tokens that an account may have queued, and seldom say how many. So the
limit is learned from refusals, which cost nothing.

Each line of a batch asks for one sample. A batch is "open" until its results are collected.
"""

import math
import re
import time
from collections.abc import Sequence

from pipeline.backends.failure import Failure
from pipeline.backends.providers.batch_api import DAY_S
from pipeline.events import Notice
from pipeline.sampling.batch.endpoint import BatchEndpoint
from pipeline.sampling.state import SweepState
from pipeline.text import duration
from storage.layout import CellKey
from storage.prompts import FullPromptKey
from storage.runs import Batch, RunRecord, open_batches

_MOST_OPEN_BATCHES = 100  # Gemini's limit
_STATED_LIMIT = re.compile(r"Limit: (\d[\d,]*) enqueued tokens")  # in OpenAI's refusal
_USED_SHARE_OF_LIMIT = 0.9  # since our count of tokens may be off
# A limit that a refusal stated is trusted for this long, so that the next day's sweep still has it.
_STATED_LIMIT_KEEPS_S = 2 * DAY_S


def parse_token_limit(refusal: str) -> float | None:
    """Return how many tokens we may queue, going by the text of a refusal, or None if it has none."""
    match = _STATED_LIMIT.search(refusal)
    if match is None:
        return None
    return _USED_SHARE_OF_LIMIT * int(match[1].replace(",", ""))


class BatchQuota:
    """One model's room in its provider's batch queue, and what the user has been told of it."""

    def __init__(
        self, batch_endpoint: BatchEndpoint, runs: Sequence[RunRecord], state: SweepState
    ) -> None:
        """`runs` are the store's run records, which the caller keeps up to date."""
        self.batch_endpoint = batch_endpoint
        self.model = batch_endpoint.model
        self.most_lines = batch_endpoint.api.max_requests  # in one batch; callers may lower it
        self.refused_prompts: set[FullPromptKey] = set()  # submitter.py batches none of these
        self.is_stopped = False  # no more batches are made
        self.is_unreachable = False  # set by scheduler.py, which then stops polling its batches
        self._runs = runs
        self._state = state
        # Both count prompt tokens queued at once. The first is the limit as far as it is known. The
        # second is what to try now, which falls after refusals and grows back after successes.
        self._token_limit = self.model.batch_queue_tokens or self._recently_stated_limit()
        self._tokens_to_try: float = self._token_limit
        self._paused_until: float | None = None
        self._failing_since: float | None = None
        self._reported_topics: set[str] = set()

    @property
    def open_batches(self) -> list[Batch]:
        return [batch for _, batch in open_batches(self._runs) if batch.model == self.model.name]

    @property
    def is_paused(self) -> bool:
        """Whether it takes no batch just now, but may do so later."""
        return not self.is_stopped and self._paused_until is not None

    def free_tokens(self) -> float:
        """Return how many more prompt tokens may be submitted now."""
        batches = self.open_batches
        if self.is_stopped or self.is_paused or len(batches) >= _MOST_OPEN_BATCHES:
            return 0
        return self._tokens_to_try - sum(batch.tokens for batch in batches)

    def pause(self, seconds: float | None = None) -> None:
        """Submit nothing for at least this long, by default one polling interval."""
        self._paused_until = time.monotonic() + (seconds or self.model.batch_poll_s)

    def resume_if_due(self) -> None:
        """End a pause whose time is up.

        A pause never ends by itself. If it did, a caller could find no room and then no pause, and
        so give up on work that only had to wait.
        """
        if self._paused_until is not None and time.monotonic() >= self._paused_until:
            self._paused_until = None

    def record_success(self) -> None:
        """Try larger batches again: a refusal may have been temporary, and costs nothing."""
        self._failing_since = None
        self._tokens_to_try = min(self._token_limit, 2 * self._tokens_to_try)

    def record_failure(self, cause: str) -> None:
        """Note a failure to submit that may pass.

        The model stops once such failures have lasted for its `patience_s` with no batch open.
        """
        if self._failing_since is None or self.open_batches:
            self._failing_since = time.monotonic()
        elif time.monotonic() - self._failing_since > self.model.patience_s:
            self.stop(f"no batch could be made for {duration(self.model.patience_s)} ({cause})")

    def record_queue_full(self, tokens: int, lines: int, refusal: str) -> None:
        """Learn from the refusal of a batch of this size. Others may be using the queue too."""
        queued = sum(batch.tokens for batch in self.open_batches)
        stated_limit = parse_token_limit(refusal)
        if stated_limit is not None and stated_limit < queued + tokens:
            self._token_limit = min(self._token_limit, stated_limit)
            self._tokens_to_try = self._token_limit
            return
        # One refusal may be due to a burst of calls, so only the next makes a batch smaller.
        if stated_limit is None and (queued or self._failing_since is not None):
            # Halve by whole lines, rounding up, so that a batch of one line is not made smaller.
            about_half = math.ceil((queued + tokens) * math.ceil(lines / 2) / lines)
            self._tokens_to_try = min(self._tokens_to_try, max(queued, about_half))
        self.pause()
        self.record_failure(refusal)

    def stop_prompt(self, prompt_key: FullPromptKey, failure: Failure) -> None:
        """Submit no more of a prompt that was refused. The user is told once for each cell."""
        self.refused_prompts.add(prompt_key)
        cell = str(CellKey(*prompt_key[:3]))
        if cell not in self._reported_topics:
            self._reported_topics.add(cell)
            self._state.report_stop(f"Stopped prompts of {cell}: {failure}")

    def stop(self, reason: str) -> None:
        """Submit no more of this model's batches in this sweep."""
        if not self.is_stopped:
            self.is_stopped = True
            self._state.report_stop(f"Stopped {self.model.name}: {reason}")

    def notify(self, text: str) -> None:
        self._state.emit(Notice(f"{self.model.name}: {text}"))

    def notify_once(self, topic: str, text: str) -> None:
        if topic not in self._reported_topics:
            self._reported_topics.add(topic)
            self.notify(text)

    def _recently_stated_limit(self) -> float:
        """Return the lowest token limit that the model's recent batches were told of, or infinity."""
        limit = math.inf
        for run in self._runs:
            batch = run.batch
            is_recent = time.time() - run.updated_at < _STATED_LIMIT_KEEPS_S
            if batch and batch.model == self.model.name and batch.queue_tokens and is_recent:
                limit = min(limit, batch.queue_tokens)
        return limit
