"""The events by which a sweep reports to its caller, and the flag by which the caller stops it.

A sweep prints nothing itself. It draws its samples in one or more rounds, and saves each round. A
prompt that quotes an earlier reply, for example, waits for the round after that reply.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Notice:
    """The sweep has something to tell the user, and nothing has failed."""

    text: str


@dataclass(frozen=True)
class Problem:
    """Something failed, and the sweep goes on as far as it can."""

    text: str


@dataclass(frozen=True)
class RoundBegan:
    """A round of sampling began. Until `RoundSaved`, some replies may not be in the store yet."""

    missing: Mapping[str, int]  # The samples to draw in this round, by model.


@dataclass(frozen=True)
class Speed:
    """How fast a local model is working."""

    tokens_per_s: float  # The tokens of replies, over all samples.
    # This is the time left for scoring options while it reads prompts, and otherwise for drawing.
    seconds_left: float | None = None
    assumes_token_cap: bool = False  # No reply has ended, so the time is as if none ends early.
    is_reading_prompts: bool = False  # It is drawing nothing, so the tokens are those of prompts.


@dataclass(frozen=True)
class Progress:
    """The sweep has got this far in the current round."""

    drawn: Mapping[str, int]  # The samples drawn in this round, by model.
    spent_usd: float = 0.0  # The spend of the whole store, including earlier sweeps.
    speeds: Mapping[str, Speed] = field(default_factory=dict)  # Of the local models at work.


@dataclass(frozen=True)
class RoundSaved:
    """The round ended, and every reply that arrived is in the store."""


Event = Notice | Problem | RoundBegan | Progress | RoundSaved
Listener = Callable[[Event], None]


@dataclass
class Stop:
    """A flag that a sweep polls. The caller sets it from a signal handler or another thread."""

    requested: bool = False  # Send no more calls, and wait for those in flight.
    at_once: bool = False  # Do not wait for the calls in flight either.

    def request(self, at_once: bool = False) -> None:
        """Ask the sweep to stop. A later request never undoes an earlier `at_once`."""
        if at_once:
            self.at_once = True
        self.requested = True
