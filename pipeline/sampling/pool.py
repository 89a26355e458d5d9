"""The driver's handle on a worker, and what the coordinator asks of a pool of them."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Protocol

from pipeline.sampling.messages import Instructions, Report


@dataclass(eq=False)
class Worker:
    actor: Any
    created_at: float
    node: str | None = None
    pending: Any = None  # the poll that it has not yet answered
    polled_at: float = 0.0
    has_reported: bool = False
    outstanding: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    in_flight: dict[int, int] = field(default_factory=dict)
    known: dict[int, int] = field(default_factory=dict)  # the revision it has of each stream
    unreleased: int = 0


class Pool(Protocol):
    workers: list[Worker]
    silence_s: float  # after this long without an answer, a worker is given up

    def has_work(self) -> bool: ...

    def tend(self, now: float) -> None:
        """Start and retire workers."""

    def instruct(self, worker: Worker, now: float, halted: bool) -> Instructions: ...

    def absorb(self, worker: Worker, report: Report, now: float) -> None:
        """Called after the books have taken in the report's rows and outcomes."""

    def lose(self, worker: Worker, reason: str) -> None:
        """Called after its work has gone back to the streams."""

    def close(self) -> None: ...
