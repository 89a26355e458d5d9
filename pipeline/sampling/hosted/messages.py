"""What the driver and a hosted worker say to each other at each poll, besides the `Delivery`.

A rate-limit group is the calls that share an address, a key and a model, and so one set of limits.
Tasks and groups are named by their ids.

The driver is the process that runs the sweep. A task is the work that one prompt lacks, and its
samples are numbered by index. An order hands a worker some indices, and the worker "releases" those
that it gives back undone. "Choices" are the replies of a call that asks for several. A router is a
service that passes each call on to one of several hosts.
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

    group: int  # the id of its rate-limit group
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
    # Analysis excuses a failure that came too soon to depend on the answer. None is never excused.
    took_s: float | None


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
    # Calls whose connections broke together. Unlike other failures, they are not yet released:
    # `HostedPool._take_back_dropped_calls` does that.
    dropped: list[FailedCall] = field(default_factory=list)
    # The most choices that any call gave, among the calls that gave fewer than were asked for.
    most_returned: int | None = None
    note: str | None = None  # to show beside the task's cell in the tables
    # The host that the latest reply named: empty if it named none, None with no normal reply.
    host: str | None = None
    # For each call with several choices: their number, and their hash if they were all the same.
    choices: list[tuple[int, int | None]] = field(default_factory=list)
    longest_s: float = 0.0  # the duration of the slowest call
    # For each call: its reply's id, a hash of its text, and its indices. A response cache shows by
    # repeating ids. These are plain tuples, which are quicker to pickle than named ones.
    reply_ids: list[tuple[str, int, range]] = field(default_factory=list)


@dataclass
class Traffic:
    """Counts of one rate-limit group's calls on one worker since the last poll."""

    sent: int = 0
    accepted: int = 0  # ended in a reply
    throttled: int = 0  # were turned away by a rate limit
    timed_out: int = 0
    crowded: int = 0  # the server had no room to finish them
    refused: int = 0  # failed in any way, the three above included
    active: int = 0  # in flight now
    pause_s: float = 0.0  # the longest wait that the server asked for
    tokens: tuple[int, int] = (0, 0)  # input and output, as counted against the limit
    advertised: dict[str, float] = field(default_factory=dict)  # per-minute limits, from headers


@dataclass
class HostedPollResult:
    """What a worker tells its pool."""

    calls: dict[int, CallReport] = field(default_factory=lambda: defaultdict(CallReport))  # by task
    traffic: dict[int, Traffic] = field(default_factory=dict)  # by rate-limit group
    scoring_failures: dict[int, Failure] = field(default_factory=dict)  # by task
