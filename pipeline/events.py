"""What a sweep tells its caller as it goes, and how it is stopped. The library prints nothing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Problem:
    """Something failed, and the sweep goes on as far as it can."""

    text: str


@dataclass(frozen=True)
class RoundBegan:
    """From here until `RoundSaved`, there may be replies that are not yet in the store."""

    missing: Mapping[str, int]  # by model


@dataclass(frozen=True)
class Progress:
    drawn: Mapping[str, int]  # in this round, by model
    spent_usd: float = 0.0  # in the whole store


@dataclass(frozen=True)
class RoundSaved:
    pass


Event = Notice | Problem | RoundBegan | Progress | RoundSaved
Listener = Callable[[Event], None]


@dataclass
class Stop:
    """Set by the caller, from a signal handler or another thread."""

    requested: bool = False  # send no more calls, and wait for those in flight
    at_once: bool = False  # do not wait

    def request(self, at_once: bool = False) -> None:
        self.at_once, self.requested = self.at_once or at_once, True
