"""What a local engine is: tokens in and tokens out."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol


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


class Engine(Protocol):
    tokenizer: Any
    context_length: int
    served_model: str

    def submit(self, job: Job) -> None: ...
    def busy(self) -> bool: ...
    def close(self) -> None: ...

    def step(self) -> Iterable[Generated]:
        """Do a little work, and give the samples that it finished."""

    def unreleased(self) -> int:
        """How many samples are finished but wait for the rest of their batch."""

    def log_probabilities(self, context: list[int], endings: list[list[int]]) -> list[float]:
        """Of each ending after the context, at temperature 1. Only while not busy."""
