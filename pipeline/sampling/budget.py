"""The ledger. A call's worst case is on disk before it is sent, and settled by its usage."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from pipeline.backends.protocol import DEFAULT_MAX_TOKENS, Prompt
from pipeline.sampling.messages import Outcome
from pipeline.sampling.streams import Stream
from storage.schema import RunRecord, Spend

# For the chat template, and any system prompt that the provider adds.
_HIDDEN_INPUT_TOKENS = 256
# Reserved beyond need, so that the ledger is not written for every batch.
_HEADROOM = 0.1


def worst_tokens(prompt: Prompt) -> tuple[int, int]:
    # No tokeniser makes more than a token of a byte, and every cap covers thinking.
    size = len(f"{prompt.system or ''}{prompt.user}".encode())
    return size + _HIDDEN_INPUT_TOKENS, prompt.sampling.get("max_tokens", DEFAULT_MAX_TOKENS)


class Ledger:
    def __init__(
        self, run: RunRecord, streams: Sequence[Stream], budget: float | None, earlier: float
    ) -> None:
        """`earlier` is what the store's other runs are charged."""
        self._spend = run.spend
        self._left_at_start = math.inf if budget is None else budget - earlier
        self._worst: dict[Stream, float] = {}
        for stream in streams:
            model = stream.cell.model
            if not model.is_local:
                self._spend.setdefault(model.name, Spend())
            if model.price and (worst := model.price.usd(*worst_tokens(stream.prompt))):
                self._worst[stream] = worst
        self._metered: Counter[str] = Counter()
        self._metered_usd: dict[str, float] = defaultdict(float)
        self._tokens = np.zeros(2)
        self._on_disk = -math.inf
        self.review()

    def review(self) -> None:
        """Once a tick: add up the reservations, and share out what is left."""
        self._reserved: dict[str, float] = defaultdict(float)
        for stream, worst in self._worst.items():
            self._reserved[stream.cell.model.name] += stream.outstanding * worst
        self._unspent = self._left_at_start - self._settled()
        self._free = self._unspent - sum(self._reserved.values())
        self._level = math.inf
        self._fair_share = math.inf
        if self._unspent < math.inf:
            self._share_out()

    def grant(self, stream: Stream, count: int) -> int:
        """Reserve for as many of the stream's next `count` samples as the budget allows."""
        if (worst := self._worst.get(stream)) is None:
            return count
        name = stream.cell.model.name
        if self._unspent < math.inf:
            held = self._reserved[name]
            fair = max((self._fair_share - held) // worst, 0 if held else 1)
            even = -((stream.next_index - self._level) // stream.step)
            count = max(0, int(min(count, self._free // worst, fair, even)))
        self._reserved[name] += count * worst
        self._free -= count * worst
        return count

    def exhausted_for(self, stream: Stream) -> bool:
        """True if no settling of calls in flight could leave enough for one more sample."""
        return self._worst.get(stream, -math.inf) > self._unspent

    def settle(self, stream: Stream, outcome: Outcome) -> None:
        model = stream.cell.model
        if model.is_local:
            return
        spend = self._spend[model.name]
        if model.price is None:
            spend.unpriced_input_tokens += outcome.input_tokens
            spend.unpriced_output_tokens += outcome.output_tokens
        elif stream in self._worst:
            confirmed = model.price.usd(outcome.input_tokens, outcome.output_tokens)
            unconfirmed = outcome.unmetered * self._worst[stream]
            spend.confirmed_usd += confirmed
            spend.unconfirmed_usd += unconfirmed
            if outcome.stored:
                self._metered[model.name] += len(outcome.stored)
                self._metered_usd[model.name] += confirmed + unconfirmed
                self._tokens += (outcome.input_tokens, outcome.output_tokens)
            # A server that exceeds our worst case will do so again.
            self._worst[stream] = max(self._worst[stream], model.price.usd(*outcome.dearest))

    def outruns_disk(self) -> bool:
        committed = self._settled() + sum(self._reserved.values())
        return bool(self._worst) and committed > self._on_disk

    def post(self) -> float:
        """Put the reservations into the run's record, and give the total that it then covers."""
        reserved = sum(self._reserved.values())
        headroom = min(_HEADROOM, max(self._free, 0) / reserved) if reserved else 0
        for name, spend in self._spend.items():
            spend.reserved_usd = self._reserved[name] * (1 + headroom)
        return self._settled() + reserved * (1 + headroom)

    def written(self, covered: float) -> None:
        self._on_disk = covered

    def _settled(self) -> float:
        return sum(spend.confirmed_usd + spend.unconfirmed_usd for spend in self._spend.values())

    def _share_out(self) -> None:
        """Find the index that every cell can be expected to reach, and hold all to it.

        Otherwise the fastest model would spend the whole budget.
        """
        waiting = [s for s in self._worst if s.has_work and not self.exhausted_for(s)]
        if not waiting:
            return
        self._fair_share = self._unspent / len({stream.cell.model.name for stream in waiting})
        starts = np.array([stream.next_index for stream in waiting])
        steps = np.array([stream.step for stream in waiting])
        owed = np.array([stream.missing - stream.outstanding for stream in waiting])
        costs = np.array([self._expected(stream) for stream in waiting])
        money = self._unspent - sum(s.outstanding * self._expected(s) for s in self._worst)
        low, high = int(starts.min()) + 1, int((starts + owed * steps).max()) + 1
        while low < high:
            middle = (low + high + 1) // 2
            fits = np.clip((middle - starts) / steps, 0, owed) @ costs <= money
            low, high = (middle, high) if fits else (low, middle - 1)
        self._level = low

    def _expected(self, stream: Stream) -> float:
        model = stream.cell.model
        if count := self._metered[model.name]:
            return self._metered_usd[model.name] / count
        # Going by the others' replies: at its worst case, a silent model would hold them all up.
        if model.price and self._tokens.any():
            return model.price.usd(*self._tokens / self._metered.total())
        return self._worst[stream]
