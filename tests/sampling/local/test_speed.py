"""A local model's speed and time left, from its engines' token counts."""

import pytest

from pipeline.backends.local.engine import TokenCounts
from pipeline.events import Speed
from pipeline.sampling.local.speed import ScoringProgress, SpeedMeter, WorkLeft


def meter_after(*reports):
    """Return a meter that has had these reports from one replica, a second apart."""
    meter, previous = SpeedMeter(), TokenCounts()
    for second, counts in enumerate(reports):
        meter.add(previous, counts, second)
        previous = counts
    return meter


def test_reading_prompts_has_a_speed_and_no_time_left():
    assert meter_after(TokenCounts()).estimate(WorkLeft(4, 400), []) is None
    meter = meter_after(TokenCounts(), TokenCounts(read=50))
    assert meter.estimate(WorkLeft(4, 400), []) == Speed(50, is_reading_prompts=True)


def test_scoring_has_a_time_left_before_any_score_arrives():
    meter = meter_after(TokenCounts(), TokenCounts(read=50))
    meter.follow_scoring(ScoringProgress(done=0, left=4000))
    assert meter.estimate(WorkLeft(4, 400), []) == Speed(50, 19, is_reading_prompts=True)


def test_the_scores_so_far_set_the_tokens_that_a_character_costs():
    meter = meter_after(TokenCounts(), TokenCounts(read=50))
    meter.follow_scoring(ScoringProgress(done=1000, left=3000))
    assert meter.estimate(WorkLeft(0, 0), []).seconds_left == pytest.approx(3)
    meter.add(TokenCounts(read=50), TokenCounts(read=100), 2)
    meter.follow_scoring(ScoringProgress(done=1000, left=3000))
    assert meter.estimate(WorkLeft(0, 0), []).seconds_left == pytest.approx(2)


def test_before_any_reply_ends_the_time_left_assumes_the_cap():
    latest = TokenCounts(read=50, drawn=20)
    meter = meter_after(TokenCounts(), TokenCounts(read=50, drawn=10), latest)
    assert meter.estimate(WorkLeft(4, 400), [latest]) == Speed(10, 38, assumes_token_cap=True)


@pytest.mark.parametrize(("most_tokens_left", "seconds_left"), [(3000, 9), (50, 2.5)])
def test_a_short_first_reply_does_not_set_the_expected_length(most_tokens_left, seconds_left):
    latest = TokenCounts(drawn=30, ended_draws=1, ended_tokens=5)
    meter = meter_after(TokenCounts(drawn=20), latest)
    assert meter.estimate(WorkLeft(3, most_tokens_left), [latest]) == Speed(10, seconds_left)


def test_the_lengths_of_completions_say_nothing_about_the_samples_that_follow():
    latest = TokenCounts(drawn=30, ended_draws=10, ended_tokens=30)
    meter = meter_after(TokenCounts(drawn=20), latest)
    assert meter.estimate(WorkLeft(10, 320, 1000), [latest]) == Speed(10, 103, True)
    meter.forget_lengths()
    assert meter.estimate(WorkLeft(2, 1000), [latest]) == Speed(10, 100, True)
