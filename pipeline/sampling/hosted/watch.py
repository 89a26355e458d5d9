"""Saying why a hosted model is slow, so that a sweep never crawls in silence."""

from pipeline.backends.protocol import DEFAULT_MAX_TOKENS
from pipeline.events import Listener, Notice, Problem
from pipeline.sampling.hosted.lane import Lane
from pipeline.sampling.ledger import Allowance
from pipeline.text import duration, usd

_SILENCE_S = 30.0
_HELD_BACK_S = 5.0


class Watch:
    def __init__(self, emit: Listener) -> None:
        self._emit = emit
        self._mentioned_silence_s: dict[Lane, float] = {}
        self._mentioned_cap: set[Lane] = set()
        self._mentioned_calls: dict[str, int] = {}
        self._held_back_s: dict[str, float] = {}
        self._looked_at: float | None = None

    def silence(self, lane: Lane, now: float) -> None:
        """Mentioned again each time it is twice as long as ever before."""
        silent_s, model = now - lane.heard_at, lane.model
        least_s = min(_SILENCE_S, model.timeout_s / 2)
        if silent_s > max(least_s, 2 * self._mentioned_silence_s.get(lane, 0)):
            self._mentioned_silence_s[lane] = silent_s
            self._emit(
                Problem(
                    f"{model.name}: no reply for {duration(silent_s)}, with {lane.limiter.in_flight:,} "
                    f"calls in flight. Each may take {duration(model.timeout_s)} (`timeout_s`)."
                )
            )

    def token_cap(self, lane: Lane) -> None:
        cap = lane.counted_cap
        if (
            cap == DEFAULT_MAX_TOKENS
            and lane.limiter.limits_tokens
            and lane not in self._mentioned_cap
        ):
            self._mentioned_cap.add(lane)
            self._emit(
                Notice(
                    f"{lane.model.name}: its provider counts the whole cap of {cap:,} tokens against the token "
                    f"limit, which allows about {60 * lane.limiter.calls_per_s:,.0f} calls a minute. "
                    "To go faster, lower `max_tokens`."
                )
            )

    def budget(self, allowance: Allowance, now: float) -> None:
        """Mentioned again each time the calls allowed have fallen to a quarter."""
        elapsed_s, self._looked_at = now - (self._looked_at or now), now
        for model, task in allowance.held_back.items():
            self._held_back_s[model] = self._held_back_s.get(model, 0) + elapsed_s
            calls = max(1, int(allowance.share // allowance.worst[task]))
            is_news = 4 * calls <= self._mentioned_calls.get(model, 4 * calls)
            if self._held_back_s[model] > _HELD_BACK_S and is_news:
                self._mentioned_calls[model] = calls
                self._emit(
                    Notice(
                        f"{model}: the budget allows {calls:,} at a time, as a call may cost "
                        f"{usd(allowance.worst[task])}. To go faster, raise it or lower `max_tokens`."
                    )
                )
