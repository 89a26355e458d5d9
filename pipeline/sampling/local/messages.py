"""What the driver and a local worker say to each other, besides the delivery."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from pipeline.backends.failure import Failure
from pipeline.backends.local.lines import ScoredLine
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import Query
from pipeline.sampling.queue import Order


@dataclass(frozen=True)
class Setup:
    model: LocalModel
    source: str
    gpus: int
    threads: int
    today: datetime
    home: str | None  # the user's own, which an embedded Ray's processes were not given
    longest_reply: int  # the highest `max_tokens` of the model's cells


class Scoring(NamedTuple):
    task: int
    query: Query
    options: list[str]
    kind: str  # of answer


class LineOrder(NamedTuple):
    order: Order
    query: Query
    other: Query


@dataclass
class Instructions:
    queries: dict[int, Query] = field(default_factory=dict)  # by task
    orders: list[Order] = field(default_factory=list)
    scorings: list[Scoring] = field(default_factory=list)
    lines: list[LineOrder] = field(default_factory=list)


@dataclass
class News:
    """The mappings are by task."""

    sent: dict[int, Any] = field(default_factory=dict)
    scores: dict[int, list[float]] = field(default_factory=dict)
    failures: dict[int, Failure] = field(default_factory=dict)
    score_failures: dict[int, Failure] = field(default_factory=dict)  # these stop no sampling
    lines: list[ScoredLine] = field(default_factory=list)
    served_model: str = ""
    drew: bool = False
    undelivered: int = 0
    loaded: bool = False
    warnings: list[str] = field(default_factory=list)  # the loaded engine's
    fatal: Failure | None = None  # a new engine would fail in the same way
