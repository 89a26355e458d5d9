"""One endpoint, key and model's limits for the whole cluster: those given, and those learned."""

import math
from collections.abc import Mapping, Sequence

from pipeline.sampling.messages import Traffic
from pipeline.study.model import Model

_MARGIN = 0.98  # for the network's jitter
_FIRST_RATE = 20.0
_LOWEST_RATE = 1 / 60
_HIGHEST_RATE = 1e6
_GROWTH_PER_REPLY = 5.0
_EPOCH_S = 1.0
_STRAY_REFUSALS = 3  # the first few are not taken for a limit
_GUESSED_TOKENS = (200.0, 800.0)


def given_limits(models: Sequence[Model]) -> dict[str, float]:
    """Per minute. Where entries that share a lane differ, the lowest holds."""
    stated = {
        "requests": [m.requests_per_minute for m in models if m.requests_per_minute],
        "tokens": [m.tokens_per_minute for m in models if m.tokens_per_minute],
    }
    return {kind: min(limits) for kind, limits in stated.items() if limits}


class Limiter:
    def __init__(self, given: Mapping[str, float], concurrency: int, now: float) -> None:
        """`given` holds per-minute limits on `requests` and `tokens`."""
        self.concurrency = self._most_concurrency = concurrency
        self.paused_until = 0.0
        self._given = dict(given)
        self._advertised: dict[str, float] = {}
        self._searching = "requests" not in given
        self._learned = _FIRST_RATE if self._searching else _HIGHEST_RATE
        self._tokens_per_call: tuple[float, float] | None = None
        self._token_debt = {"tokens": 0.0, "input_tokens": 0.0, "output_tokens": 0.0}
        self._observed_at = self._epoch_began = now
        self._epoch = Traffic()
        self._calm_epochs = self._refusals = 0
        self._last_cut_share = 0.0
        self._background_share = 0.0

    @property
    def calls_per_s(self) -> float:
        rate = self._learned
        tokens = _by_kind(self._tokens_per_call or _GUESSED_TOKENS)
        for kind, limit in self._limits().items():
            if kind == "requests":
                rate = min(rate, limit)
            else:
                # Tokens are known only afterwards, so an excess is paid back by going slower.
                slowdown = 1 + self._token_debt[kind] / (2 * limit)
                rate = min(rate, limit / max(tokens[kind], 1) / slowdown)
        return rate

    def observe(self, traffic: Traffic, now: float) -> None:
        self._advertised |= traffic.advertised
        self.paused_until = max(self.paused_until, now + traffic.pause_s)
        self._count_tokens(traffic, now)
        epoch = self._epoch
        epoch.sent += traffic.sent
        epoch.accepted += traffic.accepted
        epoch.throttled += traffic.throttled
        epoch.timed_out += traffic.timed_out
        if self._searching and not self._too_many_refused():
            self._learned = min(self._learned + _GROWTH_PER_REPLY * traffic.accepted, _HIGHEST_RATE)
        if not (epoch.sent or epoch.accepted or epoch.throttled) and now < self.paused_until:
            self._epoch_began = now
        elif now - self._epoch_began >= _EPOCH_S and (
            epoch.accepted or epoch.throttled or epoch.timed_out
        ):
            self._adjust(now - self._epoch_began)
            self._epoch, self._epoch_began = Traffic(), now

    def _limits(self) -> dict[str, float]:
        sources = (self._given, self._advertised)
        return {
            kind: _MARGIN * min(limits.get(kind, math.inf) for limits in sources) / 60
            for kind in self._given | self._advertised
        }

    def _count_tokens(self, traffic: Traffic, now: float) -> None:
        if traffic.accepted and any(traffic.tokens):
            weight = min(1.0, traffic.accepted / 20) if self._tokens_per_call else 1.0
            mean_in, mean_out = self._tokens_per_call or (0.0, 0.0)
            self._tokens_per_call = (
                mean_in + weight * (traffic.tokens[0] / traffic.accepted - mean_in),
                mean_out + weight * (traffic.tokens[1] / traffic.accepted - mean_out),
            )
        limits = self._limits()
        for kind, used in _by_kind(traffic.tokens).items():
            if kind in limits:
                allowed = limits[kind] * (now - self._observed_at)
                self._token_debt[kind] = max(0.0, self._token_debt[kind] + used - allowed)
        self._observed_at = now

    def _too_many_refused(self) -> bool:
        epoch = self._epoch
        expected = self._background_share * (epoch.accepted + epoch.throttled)
        return epoch.throttled > expected + 3 * math.sqrt(expected)

    def _adjust(self, elapsed_s: float) -> None:
        epoch = self._epoch
        if epoch.timed_out > epoch.accepted:  # a server that queues what it cannot run
            self.concurrency = max(1, self.concurrency // 2)
        else:
            self.concurrency = min(self.concurrency + epoch.accepted, self._most_concurrency)
        if not self._too_many_refused():
            self._last_cut_share = 0.0
            self._background_share *= 0.99
            self._calm_epochs += 1
            # Slowly past the rate that was last refused, then faster in case the limit has risen.
            # At a low rate one refusal is a large share, so there it is slower still.
            growth = min(0.25, 0.001 * self._calm_epochs**1.5) * min(1, 0.1 + epoch.sent / 40)
            self._learned = min(self._learned * (1 + growth), _HIGHEST_RATE)
            return
        self._refusals += epoch.throttled
        if self._refusals <= _STRAY_REFUSALS:
            return
        share = epoch.throttled / max(epoch.sent, epoch.accepted + epoch.throttled)
        slowing_did_not_help = 0 < self._last_cut_share / 2 <= share and self._last_cut_share < 0.2
        if slowing_did_not_help and share < 0.2 and not self._background_share > share:
            # Such refusals are the provider's own trouble, and no sign of our limit.
            self._background_share, self._searching = share, True
            self._last_cut_share = 0.0
            return
        # A handful of calls, sent between pauses, says little about the rate that was refused.
        sent_per_s = max(epoch.sent / elapsed_s, _FIRST_RATE)
        cut = min(self.calls_per_s, sent_per_s) * max(0.5, 1 - share) * 0.97
        self._learned = max(cut, _LOWEST_RATE)
        self._searching, self._calm_epochs, self._last_cut_share = False, 0, share


def _by_kind(tokens: tuple[float, float]) -> dict[str, float]:
    return {"tokens": sum(tokens), "input_tokens": tokens[0], "output_tokens": tokens[1]}
