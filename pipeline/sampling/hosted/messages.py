"""What the driver and a hosted worker say to each other at each poll, besides the `Delivery`.

A rate-limit group is the calls that share an address, a key and a model, and so one set of limits.
Tasks and groups are named by their ids.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.backends.failure import Failure
from pipeline.backends.hosted.endpoint import Request
from pipeline.sampling.attempts import Bill
from pipeline.sampling.queue import Order


class Share(NamedTuple):
    """One worker's part of one rate-limit group's limits."""

    slots: int  # calls in flight at once
    calls_per_s: float
    pause_s: float  # before its next call


class OptionsToScore(NamedTuple):
    """The options whose probabilities are wanted, after a reply that is pre-filled with `prefix`."""

    prefix: str
    options: list[str]


class Route(NamedTuple):
    """How to make the calls of one task."""

    group: int
    revision: int  # goes up each time that the driver changes the request
    request: Request
    scoring: OptionsToScore | None = None  # for a task that scores options


@dataclass
class HostedPollRequest:
    """What the driver asks of a worker."""

    routes: dict[int, Route] = field(default_factory=dict)  # by task; sent only when one changes
    orders: list[Order] = field(default_factory=list)
    recall: set[int] = field(default_factory=set)  # the tasks whose unsent work is wanted back
    shares: dict[int, Share] = field(default_factory=dict)  # by rate-limit group


class FailedCall(NamedTuple):
    """A call that gave no reply for these indices."""

    revision: int  # of the route that it was sent by
    failure: Failure
    indices: range
    took_s: float | None  # None if it counts as an unlabelled attempt however soon it came


@dataclass
class LimitUsage:
    """What some calls took of a token limit, which may be more than they are billed for."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    output_squares: int = 0  # the sum of the square of each call's output tokens


@dataclass
class CallReport:
    """What happened in one task's calls since the last poll."""

    bill: Bill = field(default_factory=Bill)
    usage: LimitUsage = field(default_factory=LimitUsage)
    failures: list[FailedCall] = field(default_factory=list)
    # Calls whose connections broke together. Unlike other failures, they are not yet released.
    dropped: list[FailedCall] = field(default_factory=list)
    most_returned: int | None = None  # choices, by a call that gave fewer than were asked for
    note: str | None = None  # for the task's cell
    host: str | None = None  # that a router named in the latest reply; empty if it named none
    # For each call with several choices: their number, and their hash if they were all the same.
    choices: list[tuple[int, int | None]] = field(default_factory=list)
    longest_s: float = 0.0
    # For each call: its reply's id, a hash of its text, and its indices. A response cache shows by
    # repeating ids. These are plain tuples, which are quicker to pickle than named ones.
    reply_ids: list[tuple[str, int, range]] = field(default_factory=list)


@dataclass
class Traffic:
    """Counts of one rate-limit group's calls on one worker since the last poll."""

    sent: int = 0
    accepted: int = 0
    throttled: int = 0
    timed_out: int = 0
    crowded: int = 0  # the server had no room to finish them
    refused: int = 0  # failed in any way, the three above included
    active: int = 0  # in flight now
    pause_s: float = 0.0  # the longest wait that the server asked for
    tokens: tuple[int, int] = (0, 0)  # input and output, as counted against the limit
    advertised: dict[str, float] = field(default_factory=dict)  # the limits in its headers


@dataclass
class HostedPollResult:
    """What a worker tells its pool."""

    calls: dict[int, CallReport] = field(default_factory=lambda: defaultdict(CallReport))  # by task
    traffic: dict[int, Traffic] = field(default_factory=dict)  # by rate-limit group
    scoring_failures: dict[int, Failure] = field(default_factory=dict)  # by task
