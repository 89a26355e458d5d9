"""What a local engine is: tokens in and tokens out."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.model_entry import LocalModel

WHOLE_DISTRIBUTION = {"temperature": 1.0, "top_p": 1.0, "top_k": 0}
ROUNDED_LOGITS = (
    "its output layer does not run in float32, so its exact and likelihood scores carry rounding "
    "error that no interval shows"
)

Step = int | frozenset[int]  # a token, or as an ending's last step any one of these
Ending = tuple[Step, ...]


class Job(NamedTuple):
    """Some samples of one prompt."""

    task: int
    indices: Sequence[int]
    tokens: list[int]
    sampling: dict[str, Any]  # complete: max_tokens, temperature, top_p and top_k


class Generated(NamedTuple):
    task: int
    position: int  # the sample's index
    tokens: list[int]  # without the end-of-turn token
    finish_reason: str


class LineJob(NamedTuple):
    """Some of the Actor's answer lines, each to be scored after the other role's prompt too."""

    task: int
    indices: Sequence[int]
    tokens: list[int]
    other: list[int]
    max_tokens: int


class LineScores(NamedTuple):
    kl: float  # its part of the estimate
    log_p: float
    log_q: float


class Line(NamedTuple):
    task: int
    position: int  # its index
    tokens: list[int]  # without an end-of-turn token
    is_whole: bool
    scores: LineScores


class Engine(Protocol):
    tokenizer: Any
    context_length: int
    vocabulary_size: int
    served_model: str
    warnings: list[str]  # for the sweep's log

    def submit(self, job: Job) -> None: ...
    def busy(self) -> bool: ...
    def close(self) -> None: ...

    def step(self) -> Iterable[Generated]:
        """Do a little work, and give the samples that it finished."""

    def unreleased(self) -> int:
        """How many samples are finished but wait for the rest of their batch."""

    def log_probabilities(
        self, asked: Sequence[tuple[list[int], Sequence[Ending]]]
    ) -> list[list[float]]:
        """Of each context's endings, at temperature 1. Only while not busy."""

    def draw_lines(self, jobs: Sequence[LineJob], line_ends: list[int]) -> list[Line]:
        """At temperature 1, and all at once, so that the short ones are not favoured. Likewise."""

    def __hash__(self) -> int: ...


def warn_of_unused_gpu(model: LocalModel, library: str) -> str:
    """Return the warning that a reserved GPU is unusable, or raise if the study asked for it."""
    problem = f"the {library} on the worker's node cannot use a GPU"
    suggestion = f"install a build of {library} for that GPU and its driver, or set `gpus: 0`"
    if model.gpus:
        raise Failure(Kind.MODEL_STOPPED, f"{problem}; {suggestion}")
    return f"{problem}, so it runs on the CPU; {suggestion}"
