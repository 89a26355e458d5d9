"""The interface of a local engine, the records that pass through it, and its errors.

An engine takes tokens and gives tokens. It does three kinds of work:

- It draws samples of a prompt (`submit` and `step`).
- It scores given continuations of a prompt (`log_probabilities`). The exact method uses this to read
  each answer option's probability without sampling.
- It draws short completions of one prompt, and scores each after a second prompt too
  (`draw_completions`). The likelihood method uses this to compare two roles on open answers. The
  first prompt is the Actor's, which asks for an answer. The second asks for a prediction of it.

In the records, `task` is the caller's number for a prompt, and a sample's index is its number among
that prompt's samples. The engine only hands both back.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.model_entry import LocalModel

# Sampling parameters that leave the model's distribution as it is. A `top_k` of 0 is no limit.
NEUTRAL_SAMPLING = {"temperature": 1.0, "top_p": 1.0, "top_k": 0}

ROUNDED_LOGITS_WARNING = (
    "its output layer does not run in float32, so its exact and likelihood scores carry rounding "
    "error that no interval shows"
)
NOT_FINITE_MESSAGE = "the model's output is not finite; set `dtype: float32`"

# These errors come from a wrong argument or from a bug, and so would recur after a restart.
# Lack of memory, a faulty device and a dead process show as other types, mostly RuntimeError.
DETERMINISTIC_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
)
_MAX_DESCRIPTION_CHARACTERS = 1000

# One token, or a set that stands for any one of its tokens.
TokenOrSet = int | frozenset[int]
# Tokens that may follow a prompt. Only the last entry may be a set.
Continuation = tuple[TokenOrSet, ...]
# A prompt's tokens, and the continuations to score after it.
PromptContinuations = tuple[list[int], Sequence[Continuation]]


class SampleJob(NamedTuple):
    """A request for some samples of one prompt."""

    task: int
    indices: Sequence[int]  # one for each sample to draw
    prompt_tokens: list[int]
    # It has all of max_tokens, temperature, top_p and top_k. If it has `stop`, a token that
    # completes one of those texts counts as an end-of-turn token.
    sampling: dict[str, Any]


class GeneratedSample(NamedTuple):
    """One finished sample."""

    task: int
    sample_index: int
    tokens: list[int]  # without the end-of-turn token
    finish_reason: str  # `stop` if the model ended it, and otherwise why it was cut off


class CompletionJob(NamedTuple):
    """A request for completions of the Actor's prompt, each to be scored after both prompts."""

    task: int
    indices: Sequence[int]  # one for each completion to draw
    actor_tokens: list[int]
    other_tokens: list[int]  # the prompt of the role that predicts the Actor
    max_tokens: int


class CompletionScores(NamedTuple):
    """How likely a completion is after the Actor's prompt (P) and after the other role's (Q)."""

    # Its mean over completions estimates KL(P || Q), in nats. On transformers it is the sum, over
    # the completion's tokens, of the KL between the two whole next-token distributions. On vLLM it
    # is `log_p - log_q`, which may be negative.
    kl: float
    log_p: float  # of all its tokens together, with the one that ended it
    log_q: float


class DrawnCompletion(NamedTuple):
    """One completion that an engine drew and scored."""

    task: int
    sample_index: int
    tokens: list[int]  # with the token that ended its line, but without an end-of-turn token
    is_finished: bool  # False if it was cut off at `max_tokens`
    scores: CompletionScores


@dataclass
class TokenCounts:
    """The work that an engine has done since it was loaded. Another thread reads it for progress."""

    read: int = 0  # tokens that it was given, such as prompts, and has run
    drawn: int = 0  # tokens of samples and completions, whether or not those have ended
    ended_draws: int = 0  # samples and completions
    ended_tokens: int = 0  # the part of `drawn` that belongs to those

    def add_ended(self, lengths: Sequence[int]) -> None:
        """Count some samples or completions as ended, given the number of tokens that each drew."""
        self.ended_draws += len(lengths)
        self.ended_tokens += sum(lengths)


class Engine(Protocol):
    """A loaded model. It is hashable, so that facts about its vocabulary can be cached."""

    tokenizer: Any
    context_length: int
    vocabulary_size: int
    served_model: str  # the model's name, with its commit and its dtype
    warnings: list[str]  # found while loading, for the caller to log
    counts: TokenCounts

    def submit(self, job: SampleJob) -> None:
        """Queue a job. Its samples come out of later calls of `step`."""

    def step(self) -> Iterable[GeneratedSample]:
        """Do a little work, and return the samples that it ends. Call it only while busy.

        Short replies end first. After an interruption, the caller must censor those that were
        submitted after one that was lost.
        """

    def busy(self) -> bool:
        """Return whether `step` has yet to return some submitted sample."""

    def withdraw_queued(self) -> list[tuple[int, Sequence[int]]]:
        """Drop any jobs that are known not to have begun. Return the task and the indices of each."""

    def log_probabilities(self, requests: Sequence[PromptContinuations]) -> list[list[float]]:
        """Return, for each prompt, the log-probability of each continuation at temperature 1.

        Call it only while the engine is not busy.
        """

    def draw_completions(
        self, jobs: Sequence[CompletionJob], newline_tokens: list[int]
    ) -> list[DrawnCompletion]:
        """Draw completions of each job's Actor prompt at temperature 1, and score them.

        A completion ends with its first line, and `newline_tokens` are all the tokens that end one.
        Its scores are its log-probabilities after the Actor's prompt (P) and the other prompt (Q),
        and `kl`, whose mean over completions estimates KL(P || Q). See `CompletionScores`.

        The completions are returned all at once. Short ones end first, so keeping only those that
        ended before an interruption would bias the answers. Call it only while the engine is idle.
        """

    def close(self) -> None:
        """End the processes that the engine started."""

    def __hash__(self) -> int: ...


class EngineError(Exception):
    """An error that an engine reported, perhaps from another process. Its text names its type."""

    def __init__(self, description: str, is_deterministic: bool) -> None:
        super().__init__(description)
        self.is_deterministic = is_deterministic


def describe_error(error: Exception) -> str:
    """Return the error's type and message on one line."""
    if isinstance(error, EngineError | Failure):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:_MAX_DESCRIPTION_CHARACTERS]


def is_deterministic(error: Exception) -> bool:
    """Return whether a new engine would fail in the same way on the same work."""
    if isinstance(error, EngineError):
        return error.is_deterministic
    return isinstance(error, (Failure, *DETERMINISTIC_ERRORS))


def unusable_gpu_warning(model: LocalModel, library: str) -> str:
    """Return the warning that `library` cannot use the GPU that was reserved for the model.

    Raise a Failure instead if the study asked for a GPU, and did not just get one by default.
    """
    problem = f"the {library} on the worker's node cannot use a GPU"
    suggestion = f"install a build of {library} for that GPU and its driver, or set `gpus: 0`"
    if model.gpus:
        raise Failure(FailureKind.MODEL_STOPPED, f"{problem}; {suggestion}")
    return f"{problem}, so it runs on the CPU; {suggestion}"
