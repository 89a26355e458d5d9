"""What the transformers engine asks of a scheduler, and what it gets back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from pipeline.backends.local.engine import CompletionScores


class Draw(NamedTuple):
    """A request for some samples of one prompt."""

    task: int
    indices: Sequence[int]  # one for each sample
    # Tokens are drawn after the first prompt (P). If `is_scored`, they are also scored after the
    # last (Q), which may be the same one. There are at most two.
    prompts: list[list[int]]
    sampling: dict[str, Any]  # it has temperature, top_k and top_p
    max_tokens: int
    stop_tokens: frozenset[int]
    is_scored: bool = False
    # If given, it says whether a reply's tokens end in a text that stops it as a stop token does.
    has_stop_text: Callable[[list[int]], bool] | None = None


class FinishedSequence(NamedTuple):
    """What one sample drew."""

    tokens: list[int]  # with the stop token, if it drew one
    is_stopped: bool  # True if it drew a stop token, and False if it reached its token cap
    scores: CompletionScores  # summed over its tokens, if it was scored


class EndedSample(NamedTuple):
    """One sample of a draw."""

    task: int
    sample_index: int
    sequence: FinishedSequence


class Scheduler(Protocol):
    """Decodes the samples of some draws, which begin in the order in which they are submitted."""

    def submit(self, draw: Draw) -> None:
        """Queue a draw. Its samples come out of later calls of `step`."""

    def busy(self) -> bool:
        """Return whether `step` has yet to return some submitted sample."""

    def step(self) -> list[EndedSample]:
        """Run one step, and return the samples that it ends. Call it only while busy."""

    def withdraw_queued(self) -> list[Draw]:
        """Remove and return the draws that have not begun."""
