"""The rate limiter against simulated providers, on a simulated clock of ten ticks a second."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pytest

from pipeline.sampling.hosted.limiter import RateLimiter
from pipeline.sampling.hosted.messages import LimitUsage, Traffic
from pipeline.sampling.hosted.tokens import TokenPredictor

QUOTA_RESETS_AT_TICK = 3  # of each second, so that it is out of step with the limiter's epochs


class Simulation(NamedTuple):
    accepted_per_s: float
    throttled_share: float


def new_limiter(limits_per_minute=None, max_concurrency=100):
    return RateLimiter(limits_per_minute or {}, max_concurrency, now=0)


def simulate(limiter, quota_at, seconds=120, stray_share=0.0, advertised=None, tokens=(10, 10)):
    """Call at the limiter's rate a provider that accepts `quota_at(time)` calls in each second.

    The provider also throttles `stray_share` of all calls at random. As in a sweep, a new rate takes
    two ticks to act, and a run of throttled calls pauses all calls for their Retry-After.
    """
    rng = np.random.default_rng(0)
    delayed_rates = [limiter.calls_per_s] * 2
    limiter.tokens_per_call = tokens
    calls_due = total_accepted = total_throttled = throttled_in_a_row = 0
    for tick in range(10 * seconds):
        if tick == 0 or tick % 10 == QUOTA_RESETS_AT_TICK:
            quota_left = quota_at(tick / 10)
        rate = min(delayed_rates.pop(0), 5000)
        if tick / 10 >= limiter.paused_until:
            calls_due += rate / 10
        sent = int(calls_due)
        calls_due %= 1

        accepted = min(quota_left, sent - rng.binomial(sent, stray_share))
        throttled = sent - accepted
        quota_left -= accepted
        total_accepted += accepted
        total_throttled += throttled
        if accepted:
            throttled_in_a_row = 0
        if not quota_left:
            throttled_in_a_row += throttled

        traffic = Traffic(sent, accepted, throttled, advertised=advertised or {})
        traffic.tokens = (accepted * tokens[0], accepted * tokens[1])
        if throttled and throttled_in_a_row >= max(2, rate / 10):
            traffic.pause_s = 1.0
        limiter.observe(traffic, (tick + 1) / 10)
        delayed_rates.append(limiter.calls_per_s)
    return Simulation(
        total_accepted / seconds, total_throttled / (total_accepted + total_throttled)
    )


@pytest.mark.parametrize("quota", [5, 50, 1000])
def test_a_given_or_advertised_quota_is_used_and_an_unknown_one_is_learned(quota):
    limits = {"requests": 60 * quota}
    given = simulate(new_limiter(limits), lambda time: quota)
    advertised = simulate(new_limiter(), lambda time: quota, advertised=limits)
    for known in (given, advertised):
        assert known.accepted_per_s > 0.95 * quota
        assert known.throttled_share < 0.01
    learned = simulate(new_limiter(), lambda time: quota, seconds=300)
    assert learned.accepted_per_s > 0.85 * quota
    assert learned.throttled_share < 0.05


def test_it_follows_a_quota_that_changes():
    limiter = new_limiter()
    simulate(limiter, lambda time: 20 if time < 60 else 400)
    assert limiter.calls_per_s > 340


def test_it_recovers_from_minutes_of_refusing_everything():
    limiter = new_limiter()
    simulate(limiter, lambda time: 0 if 30 < time < 330 else 200, seconds=600)
    assert limiter.calls_per_s > 170


def test_stray_refusals_do_not_choke_it():
    assert simulate(new_limiter(), lambda time: 1000, stray_share=0.05).accepted_per_s > 700


def test_token_limits_set_the_pace():
    given = simulate(new_limiter({"tokens": 600_000}), lambda time: 9999, tokens=(100, 400))
    assert 19 < given.accepted_per_s <= 20
    advertised = simulate(
        new_limiter(), lambda time: 9999, tokens=(100, 400), advertised={"output_tokens": 240_000}
    )
    assert 9.5 < advertised.accepted_per_s <= 10


@pytest.mark.parametrize("long_share", [0, 0.02, 0.5, 1])
def test_a_token_limit_holds_though_short_replies_come_first(long_share):
    """Replies of 100 tokens take 0.5 s, and those of 10,000 take 50 s."""
    limiter = new_limiter({"tokens": 200_000}, max_concurrency=1024)
    predictor = TokenPredictor(worst_input=300, worst_output=16_384)
    rng = np.random.default_rng(0)
    calls_due = 1.0
    lengths_by_end_tick = defaultdict(list)
    tokens_started = np.zeros(12_000)  # by tick, for 20 minutes
    for tick in range(len(tokens_started)):
        in_flight = sum(map(len, lengths_by_end_tick.values()))
        limiter.tokens_per_call = predictor.per_call(in_flight)
        calls, calls_due = divmod(calls_due + limiter.calls_per_s / 10, 1)
        for _ in range(int(calls)):
            tokens = 10_000 if rng.random() < long_share else 100
            lengths_by_end_tick[tick + tokens // 20].append(tokens)
            tokens_started[tick] += tokens
        ended = np.array(lengths_by_end_tick.pop(tick, []), int)
        predictor.observe(LimitUsage(len(ended), 0, ended.sum(), ended @ ended))
        limiter.observe(Traffic(int(calls), len(ended), tokens=(0, ended.sum())), (tick + 1) / 10)
    share_of_limit_by_minute = tokens_started.reshape(-1, 600).sum(axis=1) / 200_000
    assert (share_of_limit_by_minute.cumsum() <= np.arange(1, 21)).all()
    assert 0.8 < share_of_limit_by_minute[10:].mean() <= 1


def test_concurrency_grows_only_with_replies():
    limiter = new_limiter(max_concurrency=1024)
    limiter.observe(Traffic(sent=16), 600)
    assert limiter.concurrency == 16
    limiter.observe(Traffic(accepted=16), 600.1)
    assert limiter.concurrency >= 64
