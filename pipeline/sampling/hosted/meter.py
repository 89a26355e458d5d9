"""A worker's count of what one lane's calls used: for the bill, and against the token limit."""

import math

from pipeline.backends.hosted.endpoint import Request
from pipeline.backends.protocol import Usage
from pipeline.sampling.hosted.messages import Calls

_GENERATING_AFTER_S = 2.0


class Meter:
    def __init__(self) -> None:
        self._tokens_in = self._tokens_out = 0
        self._generated, self._generating_s = 0, 0.0

    def take_tokens(self) -> tuple[int, int]:
        """In and out, against the limit, since the last time."""
        tokens = (self._tokens_in, self._tokens_out)
        self._tokens_in = 0
        self._tokens_out = 0
        return tokens

    def charge(self, calls: Calls, request: Request, samples: int, usage: Usage | None) -> None:
        calls.bill.add_call(request.tariff, usage, samples)
        if usage is not None and usage.input_tokens:
            tokens_out = max(usage.output_tokens, samples * request.counted_tokens)
            self._count(calls, usage.input_tokens, tokens_out)

    def note_pace(self, tokens_out: int, took_s: float) -> None:
        self._generated += tokens_out
        self._generating_s += took_s

    def count_unfinished(self, calls: Calls, request: Request, samples: int, took_s: float) -> None:
        """A call that failed late was generating until then, at about the pace of the replies."""
        if took_s > _GENERATING_AFTER_S:
            guess = took_s * self._generated / self._generating_s if self._generated else math.inf
            self._count(calls, 0, int(min(guess, samples * request.max_tokens)))

    def _count(self, calls: Calls, tokens_in: int, tokens_out: int) -> None:
        self._tokens_in += tokens_in
        self._tokens_out += tokens_out
        calls.usage.calls += 1
        calls.usage.input_tokens += tokens_in
        calls.usage.output_tokens += tokens_out
        calls.usage.output_squares += tokens_out**2
