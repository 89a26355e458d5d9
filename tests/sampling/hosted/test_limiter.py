"""The limiter against simulated providers, on a simulated clock."""

from collections import defaultdict

import numpy as np
import pytest

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.sampling.hosted.limiter import Limiter
from pipeline.sampling.hosted.messages import LimitUsage, Traffic
from pipeline.sampling.hosted.tokens import TokenEstimate, TokenMix
from tests.support.work import queue_of


def drive(limiter, quota, seconds=120, stray=0.0, advertised=None, tokens=(10, 10), phase=3):
    """Gives the accepted calls a second and the share refused.

    `quota(t)` holds for each second. As in a sweep, a new rate takes two ticks to act, and a run
    of refusals pauses the lane for their Retry-After.
    """
    rng, rates = np.random.default_rng(0), [limiter.calls_per_s] * 2
    limiter.tokens_per_call = tokens
    credit = accepted = refused = in_a_row = 0
    for tick in range(10 * seconds):
        if tick == 0 or tick % 10 == phase:
            left = quota(tick / 10)
        rate = min(rates.pop(0), 5000)
        credit += rate / 10 * (tick / 10 >= limiter.paused_until)
        sent, credit = int(credit), credit % 1
        good = min(left, sent - rng.binomial(sent, stray))
        left, accepted, refused = left - good, accepted + good, refused + sent - good
        in_a_row = (0 if good else in_a_row) + (0 if left else sent - good)
        traffic = Traffic(sent, good, sent - good, advertised=advertised or {})
        traffic.tokens = (good * tokens[0], good * tokens[1])
        traffic.pause_s = float(sent > good and in_a_row >= max(2, rate / 10))
        limiter.observe(traffic, (tick + 1) / 10)
        rates.append(limiter.calls_per_s)
    return accepted / seconds, refused / (accepted + refused)


@pytest.mark.parametrize("quota", [5, 50, 1000])
def test_a_given_or_advertised_quota_is_used_and_an_unknown_one_is_learned(quota):
    limit = {"requests": 60 * quota}
    for limiter, advertised in (
        (Limiter(limit, 100, 0), None),
        (Limiter({}, 100, 0), limit),
    ):
        rate, refused = drive(limiter, lambda t: quota, advertised=advertised)
        assert rate > 0.95 * quota
        assert refused < 0.01
    rate, refused = drive(Limiter({}, 100, 0), lambda t: quota, seconds=300)
    assert rate > 0.85 * quota
    assert refused < 0.05


def test_it_follows_a_quota_that_changes():
    limiter = Limiter({}, 100, 0)
    drive(limiter, lambda t: 20 if t < 60 else 400)
    assert limiter.calls_per_s > 340


def test_it_recovers_from_minutes_of_refusing_everything():
    limiter = Limiter({}, 100, 0)
    drive(limiter, lambda t: 0 if 30 < t < 330 else 200, seconds=600)
    assert limiter.calls_per_s > 170


def test_stray_refusals_do_not_choke_it():
    assert drive(Limiter({}, 100, 0), lambda t: 1000, stray=0.05)[0] > 700


def test_token_limits_set_the_pace():
    rate, _ = drive(Limiter({"tokens": 600_000}, 100, 0), lambda t: 9999, tokens=(100, 400))
    assert 19 < rate <= 20
    rate, _ = drive(
        Limiter({}, 100, 0),
        lambda t: 9999,
        tokens=(100, 400),
        advertised={"output_tokens": 240_000},
    )
    assert 9.5 < rate <= 10


@pytest.mark.parametrize("long_share", [0, 0.02, 0.5, 1])
def test_a_token_limit_holds_though_short_replies_come_first(long_share):
    """Replies of 100 tokens take 0.5 s, and those of 10,000 take 50 s."""
    limiter, rng = Limiter({"tokens": 200_000}, 1024, 0), np.random.default_rng(0)
    estimate, credit, ending, sent = (
        TokenEstimate((300, 16_384)),
        1.0,
        defaultdict(list),
        np.zeros(12_000),
    )
    for tick in range(len(sent)):
        limiter.tokens_per_call = estimate.per_call(sum(map(len, ending.values())))
        calls, credit = divmod(credit + limiter.calls_per_s / 10, 1)
        for _ in range(int(calls)):
            tokens = 10_000 if rng.random() < long_share else 100
            ending[tick + tokens // 20].append(tokens)
            sent[tick] += tokens
        ended = np.array(ending.pop(tick, []), int)
        estimate.observe(LimitUsage(len(ended), 0, ended.sum(), ended @ ended))
        limiter.observe(Traffic(int(calls), len(ended), tokens=(0, ended.sum())), (tick + 1) / 10)
    by_minute = sent.reshape(-1, 600).sum(axis=1) / 200_000
    assert (by_minute.cumsum() <= np.arange(1, 21)).all()
    assert 0.8 < by_minute[10:].mean() <= 1


def test_concurrency_grows_only_with_replies():
    limiter = Limiter({}, 1024, 0)
    limiter.observe(Traffic(sent=16), 600)
    assert limiter.concurrency == 16
    limiter.observe(Traffic(accepted=16), 600.1)
    assert limiter.concurrency >= 64


def test_short_replies_of_one_entry_say_nothing_of_another():
    short, _, long, _ = tasks = queue_of(1, "ab", max_tokens=16_000).tasks
    mix = TokenMix({task: Endpoint(task.cell.model, None) for task in tasks})
    for _ in range(100):
        mix.leased(short)
        mix.observe(short, LimitUsage(100, 100, 100 * 50, 100 * 50**2))
    assert mix.per_call({})[1] == pytest.approx(52, abs=1)
    for _ in range(8):
        mix.leased(long)
    assert mix.per_call({long: 8})[1] > 8000
