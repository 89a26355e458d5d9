"""Telling the user why a hosted model is slow, so that a sweep never crawls in silence.

A rate-limit group is the calls that share an address, a key and a model. A token cap is a request's
`max_tokens`. An `Allowance` is what the budget lets each model have in flight.
"""

from pipeline.backends.protocol import DEFAULT_MAX_TOKENS
from pipeline.events import Listener, Notice, Problem
from pipeline.sampling.hosted.rate_limit_group import RateLimitGroup
from pipeline.sampling.ledger import Allowance
from pipeline.text import duration, usd

_REPORT_SILENCE_AFTER_S = 30.0
_REPORT_BUDGET_AFTER_S = 5.0
_REPORT_AGAIN_AT_FACTOR = 4  # when the budget allows this many times fewer calls than was reported


class SlowdownReporter:
    """Reports each cause of slowness once, and again only if it gets much worse."""

    def __init__(self, emit: Listener) -> None:
        self._emit = emit
        self._reported_silence_s: dict[RateLimitGroup, float] = {}
        self._reported_token_cap: set[RateLimitGroup] = set()
        self._reported_calls_by_model: dict[str, int] = {}
        self._held_back_s_by_model: dict[str, float] = {}
        self._budget_checked_at: float | None = None

    def check_silence(self, group: RateLimitGroup, now: float) -> None:
        """Report a server that answers nothing, each time the silence is twice as long as before."""
        model = group.models[0]  # all of them call one model, so the first stands for the group
        silent_s = now - group.last_heard_at
        first_report_s = min(_REPORT_SILENCE_AFTER_S, model.timeout_s / 2)
        if silent_s <= max(first_report_s, 2 * self._reported_silence_s.get(group, 0)):
            return
        self._reported_silence_s[group] = silent_s
        self._emit(
            Problem(
                f"{model.name}: no reply for {duration(silent_s)}, with {group.limiter.in_flight:,} "
                f"calls in flight. Each may take {duration(model.timeout_s)} (`timeout_s`)."
            )
        )

    def check_token_cap(self, group: RateLimitGroup) -> None:
        """Report a provider that counts our large default token cap against its token limit."""
        is_slowed = group.counted_cap == DEFAULT_MAX_TOKENS and group.limiter.limits_tokens
        if not is_slowed or group in self._reported_token_cap:
            return
        self._reported_token_cap.add(group)
        self._emit(
            Notice(
                f"{group.models[0].name}: its provider counts the whole cap of "
                f"{group.counted_cap:,} tokens against the token limit, which allows about "
                f"{60 * group.limiter.calls_per_s:,.0f} calls a minute. "
                "To go faster, lower `max_tokens`."
            )
        )

    def check_budget(self, allowance: Allowance, now: float) -> None:
        """Report a budget that allows few calls at a time, and again if that number falls far."""
        elapsed_s = now - (self._budget_checked_at or now)  # 0 at the first check
        self._budget_checked_at = now
        for model, task in allowance.held_back.items():
            held_back_s = self._held_back_s_by_model.get(model, 0) + elapsed_s
            self._held_back_s_by_model[model] = held_back_s
            worst_usd = allowance.worst_by_task[task]
            calls = max(1, int(allowance.model_limit // worst_usd))
            reported_calls = self._reported_calls_by_model.get(model)
            is_worth_saying = (
                reported_calls is None or _REPORT_AGAIN_AT_FACTOR * calls <= reported_calls
            )
            if held_back_s > _REPORT_BUDGET_AFTER_S and is_worth_saying:
                self._reported_calls_by_model[model] = calls
                self._emit(
                    Notice(
                        f"{model}: the budget allows {calls:,} at a time, as a call may cost "
                        f"{usd(worst_usd)}. To go faster, raise it or lower `max_tokens`."
                    )
                )
