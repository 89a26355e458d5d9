"""One set of rules says what an attempt costs and whether it counts, live or in a batch."""

import pytest

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.protocol import Usage
from pipeline.sampling.attempts import Attempt, AttemptLog, Bill, may_be_billed
from storage.runs import RunRecord

PROMPT_KEY = ("m", "colour", "default", "actor", 0)


def record(*attempts, is_priced=True):
    """Return a new run's record after these attempts, each of which could cost $2 a sample."""
    log = AttemptLog(RunRecord("run", "", 0))
    for attempt in attempts:
        log.record(PROMPT_KEY, attempt, worst_usd=2, is_priced=is_priced)
    return log.run


@pytest.mark.parametrize(
    ("failure", "counts_with_a_duration", "counts_without"),
    [
        (Failure(FailureKind.THROTTLED, "", 429), False, False),
        (Failure(FailureKind.UNREACHABLE, ""), False, False),
        (
            Failure(FailureKind.UNUSABLE, "after the model had begun", 429, tokens=Usage(9, 9)),
            True,
            True,
        ),
        (Failure(FailureKind.UNAVAILABLE, "", 500), True, True),
        (Failure(FailureKind.UNAVAILABLE, "", 503), True, False),
        (Failure(FailureKind.REFUSED, "flagged", 400), True, True),
        (Failure(FailureKind.REFUSED, "unknown field", 400, fields=("min_p",)), False, False),
        (Failure(FailureKind.NOT_APPLIED, ""), False, False),
        (Failure(FailureKind.MODEL_STOPPED, "", 401), True, False),
        (Failure(FailureKind.MODEL_STOPPED, "a cache"), False, False),
    ],
)
def test_which_failures_are_unlabelled_attempts(failure, counts_with_a_duration, counts_without):
    for took_s, counts in ((1.0, counts_with_a_duration), (None, counts_without)):
        run = record(Attempt(failure=failure, failed_samples=3, took_s=took_s))
        assert [(row.took_s, row.count) for row in run.failed] == ([(took_s, 3)] if counts else [])
        assert [error.count for error in run.errors] == [1]


def test_a_crowded_server_and_a_lost_reply_count_however_soon_they_came():
    crowded = Attempt(failure=Failure(FailureKind.CROWDED, ""), failed_samples=1, took_s=0.01)
    run = record(crowded, Attempt(failed_samples=1))
    assert [(row.took_s, row.count) for row in run.failed] == [(None, 2)]


def test_like_errors_share_a_row_that_has_the_latest_message():
    run = record(*(Attempt(failure=Failure(FailureKind.UNAVAILABLE, text, 500)) for text in "ab"))
    assert [(error.message, error.count) for error in run.errors] == [("b", 2)]
    assert run.failed == []


def test_a_bill_is_charged_in_dollars_or_else_in_tokens():
    attempt = Attempt(Bill(samples=1, input_tokens=20, output_tokens=10, usd=0.5, unmetered=3))
    priced = record(attempt).spend["m"]
    unpriced = record(attempt, is_priced=False).spend["m"]
    assert (priced.confirmed_usd, priced.unconfirmed_usd) == (0.5, 6)
    assert (unpriced.unpriced_input_tokens, unpriced.unpriced_output_tokens) == (20, 10)
    assert (priced.unpriced_input_tokens, unpriced.confirmed_usd) == (0, 0)


def test_an_error_in_a_batch_is_free_unless_it_reports_usage():
    unreadable_error = Failure(FailureKind.UNUSABLE, "", 502)
    assert may_be_billed(unreadable_error)
    assert not may_be_billed(unreadable_error, in_a_batch=True)
    assert may_be_billed(Failure(FailureKind.UNUSABLE, "", 200), in_a_batch=True)
    assert may_be_billed(
        Failure(FailureKind.UNUSABLE, "", 502, tokens=Usage(9, 9)), in_a_batch=True
    )
