"""What the driver and a hosted worker say to each other, besides the delivery."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.backends.failure import Failure
from pipeline.backends.hosted.endpoint import Request
from pipeline.sampling.ledger import Bill
from pipeline.sampling.queue import Order


class Share(NamedTuple):
    """One worker's part of one lane's limits."""

    slots: int
    calls_per_s: float
    pause_s: float


class Route(NamedTuple):
    """How to call for one task."""

    lane: int
    revision: int
    request: Request


class Scoring(NamedTuple):
    task: int
    lane: int
    request: Request
    prefix: str
    options: list[str]


@dataclass
class Instructions:
    routes: dict[int, Route] = field(default_factory=dict)  # by task; sent when one changes
    orders: list[Order] = field(default_factory=list)
    recall: set[int] = field(default_factory=set)  # tasks whose unsent work is wanted back
    shares: dict[int, Share] = field(default_factory=dict)  # by lane
    scoring: Scoring | None = None


class FailedCall(NamedTuple):
    revision: int  # of its route
    failure: Failure
    indices: range
    took_s: float | None  # None if it counts as an unlabelled attempt however soon it came


@dataclass
class LimitUsage:
    """What some calls took of a token limit, which may be more than they are billed for."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    output_squares: int = 0  # the sum over calls


@dataclass
class Calls:
    """One task's calls since the last poll."""

    bill: Bill = field(default_factory=Bill)
    usage: LimitUsage = field(default_factory=LimitUsage)
    failures: list[FailedCall] = field(default_factory=list)
    dropped: list[FailedCall] = field(default_factory=list)  # at once, and not yet released
    most_returned: int | None = None  # by a call that gave fewer than were asked for
    note: str | None = None
    host: str | None = None  # that a router named in the latest reply; empty if it named none
    # For each call with several choices: their number, and their hash if they were all the same.
    choices: list[tuple[int, int | None]] = field(default_factory=list)
    longest_s: float = 0.0
    ids: list[tuple[str, int, range]] = field(default_factory=list)  # with a hash of the text


@dataclass
class Traffic:
    """One lane's calls on one worker since the last poll."""

    sent: int = 0
    accepted: int = 0
    throttled: int = 0
    timed_out: int = 0
    crowded: int = 0
    refused: int = 0  # in any way
    active: int = 0
    pause_s: float = 0.0
    tokens: tuple[int, int] = (0, 0)
    advertised: dict[str, float] = field(default_factory=dict)


@dataclass
class News:
    calls: dict[int, Calls] = field(default_factory=lambda: defaultdict(Calls))  # by task
    traffic: dict[int, Traffic] = field(default_factory=dict)  # by lane
    scored: list[float] | Failure | None = None
