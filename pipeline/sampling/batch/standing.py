"""One model's standing with its provider's batch queue, and what the user has been told of it."""

import math
import re
import time
from collections.abc import Sequence

from pipeline.backends.batch.protocol import DAY_S
from pipeline.backends.failure import Failure
from pipeline.events import Listener, Notice, Problem
from pipeline.sampling.batch.provider import Provider
from pipeline.sampling.recorder import Recorder
from pipeline.text import duration
from storage.runs import Asked, Batch, RunRecord, open_batches

_MOST_OPEN = 100  # Gemini's limit
_STATED_LIMIT = re.compile(r"Limit: (\d[\d,]*) enqueued tokens")  # OpenAI's


def stated_limit(refusal: str) -> float | None:
    """With room for our count of tokens being off."""
    stated = _STATED_LIMIT.search(refusal)
    return 0.9 * int(stated[1].replace(",", "")) if stated else None


class Standing:
    def __init__(
        self, provider: Provider, runs: Sequence[RunRecord], recorder: Recorder, emit: Listener
    ) -> None:
        """`runs` are the store's, and are kept up to date by the caller."""
        self.provider, self.model = provider, provider.model
        self._runs, self._recorder, self._emit = runs, recorder, emit
        # What the provider said of its queue holds until tomorrow's sweep has collected.
        stated = [
            run.batch.queue_tokens
            for run in runs
            if run.batch and run.batch.model == self.model.name and run.batch.queue_tokens
            if time.time() - run.updated_at < 2 * DAY_S
        ]
        # Of prompts, queued at once: as far as is known, and as far as is worth trying just now.
        self._most_tokens: float = self.model.batch_queue_tokens or min(stated, default=math.inf)
        self.tokens = self._most_tokens
        self.lines = provider.api.MOST_LINES  # in one batch
        self.refused: set[Asked] = set()
        self.is_stopped = False  # no more batches are made
        self.is_out_of_reach = False  # nor are those that it has followed
        self._not_before = 0.0
        self._failing_since: float | None = None
        self._mentioned: set[str] = set()

    @property
    def batches(self) -> list[Batch]:
        """Those that are open."""
        return [batch for _, batch in open_batches(self._runs) if batch.model == self.model.name]

    @property
    def is_resting(self) -> bool:
        return not self.is_stopped and time.monotonic() < self._not_before

    def room(self) -> float:
        """In prompt tokens."""
        if self.is_stopped or self.is_resting or len(batches := self.batches) >= _MOST_OPEN:
            return 0
        return self.tokens - sum(batch.tokens for batch in batches)

    def rest(self, seconds: float | None = None) -> None:
        self._not_before = time.monotonic() + (seconds or self.model.batch_poll_s)

    def succeeded(self) -> None:
        """A refusal may have been a passing one, and another costs nothing."""
        self._failing_since = None
        self.tokens = min(self._most_tokens, 2 * self.tokens)

    def failed(self, cause: str) -> None:
        """In a way that may pass."""
        if self._failing_since is None or self.batches:
            self._failing_since = time.monotonic()
        elif time.monotonic() - self._failing_since > self.model.patience_s:
            self.halt(f"no batch could be made for {duration(self.model.patience_s)} ({cause})")

    def found_full(self, tokens: int, lines: int, message: str) -> None:
        """A batch of this size did not fit beside ours. Others may be using the queue too."""
        queued = sum(batch.tokens for batch in self.batches)
        limit = stated_limit(message)
        if limit is not None and limit < queued + tokens:
            self.tokens = self._most_tokens = min(self._most_tokens, limit)
            return
        # One refusal may be a burst of calls, so it is only the next that makes a batch smaller.
        if limit is None and (queued or self._failing_since is not None):
            smaller = max(queued, math.ceil((queued + tokens) * math.ceil(lines / 2) / lines))
            self.tokens = min(self.tokens, smaller)
        self.rest()
        self.failed(message)

    def refuse(self, asked: Asked, failure: Failure) -> None:
        self.refused.add(asked)
        if (cell := " / ".join(asked[:3])) not in self._mentioned:
            self._mentioned.add(cell)
            self._emit(Problem(self._recorder.add_reason(f"Stopped prompts of {cell}: {failure}")))

    def halt(self, reason: str) -> None:
        if not self.is_stopped:
            self.is_stopped = True
            self._emit(Problem(self._recorder.add_reason(f"Stopped {self.model.name}: {reason}")))

    def say(self, text: str) -> None:
        self._emit(Notice(f"{self.model.name}: {text}"))

    def say_once(self, topic: str, text: str) -> None:
        if topic not in self._mentioned:
            self._mentioned.add(topic)
            self.say(text)
