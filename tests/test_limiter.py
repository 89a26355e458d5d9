"""The limiter against simulated providers, on a simulated clock."""

import numpy as np
import pytest

from pipeline.sampling.limiter import Limiter
from pipeline.sampling.messages import Traffic


def drive(limiter, quota, seconds=120, stray=0.0, advertised=None, tokens=(10, 10)):
    """Gives the accepted calls a second and the share refused. `quota(t)` holds for each second."""
    rng, credit, accepted, refused = np.random.default_rng(0), 0.0, 0, 0
    for tick in range(10 * seconds):
        if tick % 10 == 0:
            left = quota(tick / 10)
        credit += min(limiter.calls_per_s, 5000) / 10
        sent = int(credit)
        credit -= sent
        good = min(left, sent - rng.binomial(sent, stray))
        left, accepted, refused = left - good, accepted + good, refused + sent - good
        used = (good * tokens[0], good * tokens[1])
        limiter.observe(
            Traffic(sent, good, sent - good, tokens=used, advertised=advertised or {}),
            (tick + 1) / 10,
        )
    return accepted / seconds, refused / (accepted + refused)


@pytest.mark.parametrize("quota", [5, 50, 1000])
def test_a_given_or_advertised_quota_is_used_and_an_unknown_one_is_learned(quota):
    limit = {"requests": 60 * quota}
    for limiter, advertised in ((Limiter(limit, 100, 0), None), (Limiter({}, 100, 0), limit)):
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
