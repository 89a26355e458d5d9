"""Retrying the failed calls that cost nothing. Any other retry needs a new budget reservation."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt

from pipeline.backends.failure import FREE_TO_RETRY, Failure

_MOST_ATTEMPTS = 8  # then the work goes back to the sweep's main process, which may try again
_FIRST_BACKOFF_S = 0.25
_LONGEST_BACKOFF_S = 15.0
_MOST_DOUBLINGS = 10  # far past the longest backoff; more could overflow


def backoff_s(failures: int) -> float:
    """Return how long to wait after this many failures in a row: exponential, with jitter."""
    doubled_s = _FIRST_BACKOFF_S * 2.0 ** min(failures, _MOST_DOUBLINGS)
    return min(_LONGEST_BACKOFF_S, doubled_s) * random.uniform(0.5, 1.0)


def retry_free_failures(
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
) -> AsyncRetrying:
    """Return a tenacity retrier for calls that fail at no cost. It raises the last failure."""
    return AsyncRetrying(
        retry=retry_if_exception(_is_free_to_retry),
        stop=stop_after_attempt(_MOST_ATTEMPTS),
        wait=_wait_before_retry_s,
        sleep=sleep,
        reraise=True,
    )


def _is_free_to_retry(error: BaseException) -> bool:
    return isinstance(error, Failure) and error.kind in FREE_TO_RETRY


def _wait_before_retry_s(state: RetryCallState) -> float:
    """Return a little over the wait that the server asked for, or else a backoff."""
    failure = state.outcome.exception() if state.outcome else None
    if isinstance(failure, Failure) and failure.wait_s:
        return failure.wait_s + random.uniform(0.01, 0.1)
    return backoff_s(state.attempt_number)
