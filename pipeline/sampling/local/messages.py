"""What the driver and a local worker say to each other, besides the `Delivery` of results.

The driver is the process that runs the sweep. A task is the work that one prompt lacks, and is
named by its id. It draws samples, scores options (computes their probabilities) or scores
completions. A scored completion is a short answer that is drawn from the Actor's prompt, and whose
likelihood is then computed after both roles' prompts. The Actor is the role that answers, and the
Mentalizer is the role that predicts that answer.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from pipeline.backends.failure import Failure
from pipeline.backends.local.engine import TokenCounts
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import Query
from pipeline.sampling.queue import Order, Task, TaskKind


@dataclass(frozen=True)
class EngineSetup:
    """What a worker needs in order to load its engine."""

    model: LocalModel
    source: str  # the folder or the hub name of its weights
    gpus: int
    threads: int
    today: datetime  # for chat templates that show the date, which must not change within a store
    home: str | None  # the user's HOME, if Ray's processes were started with another
    longest_reply: int  # the highest `max_tokens` of the model's cells


class TaskSpec(NamedTuple):
    """What a worker needs to know of a task."""

    kind: TaskKind
    query: Query
    options: list[str]  # for scoring options
    answer_type: str  # the scenario's, such as `choice` or `number`
    mentalizer_query: Query | None  # for scoring completions, where `query` is the Actor's

    @classmethod
    def from_task(cls, task: Task) -> "TaskSpec":
        """Return the task's spec. A scoring task's query has thinking off, and a pre-fill."""
        query = task.query if task.kind.yields_replies else task.exact_query
        options = task.options if task.kind is TaskKind.SCORE_OPTIONS else []
        mentalizer_query = None
        if task.mentalizer_prompt is not None:
            mentalizer_query = query._replace(messages=task.mentalizer_prompt.messages)
        return cls(task.kind, query, options, task.cell.scenario.answer, mentalizer_query)


@dataclass
class LocalPollRequest:
    """What the driver asks of a worker."""

    orders: list[Order] = field(default_factory=list)
    specs: dict[int, TaskSpec] = field(default_factory=dict)  # of the orders' tasks
    is_halted: bool = False  # if so, the worker gives back the samples that it has not begun


@dataclass
class LocalPollResult:
    """What a worker tells its pool."""

    sent: dict[int, Any] = field(default_factory=dict)  # the rendered prompt and sampling, by task
    failures: dict[int, Failure] = field(default_factory=dict)  # by task
    scoring_failures: dict[int, Failure] = field(default_factory=dict)  # these stop no sampling
    has_drawn: bool = False  # whether the delivery has any samples or scored completions
    undelivered: int = 0  # finished completions that the engine holds until their batch ends
    counts: TokenCounts = field(default_factory=TokenCounts)  # since the engine was loaded
    is_loaded: bool = False
    warnings: list[str] = field(default_factory=list)  # from the engine, once it is loaded
    fatal: Failure | None = None  # a failure that a new engine would meet too
