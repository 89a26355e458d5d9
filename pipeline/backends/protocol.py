"""What every backend gives back, and the two shapes a backend takes: wire format or engine."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple, Protocol

DEFAULT_MAX_TOKENS = 16_384
REDACTED = "[key]"


class Prompt(NamedTuple):
    user: str
    system: str | None
    prefill: str
    sampling: dict[str, Any]
    extra: dict[str, Any]  # the thinking switch and the model's `extra`, merged

    @property
    def messages(self) -> list[dict[str, str]]:
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, {"role": "user", "content": self.user}]


class Reply(NamedTuple):
    status: str  # ok, truncated, refused or blocked
    text: str
    reasoning: str | None
    finish_reason: str | None


class Completion(NamedTuple):
    replies: list[Reply]
    served_model: str | None
    input_tokens: int | None
    output_tokens: int | None  # thinking included
    usage: Any = None
    reasoning_tokens: int = 0
    note: str | None = None


class Verdict(Enum):
    """What a failure means for the work."""

    THROTTLED = "rate_limited"
    TRANSIENT = "transient"
    UNKNOWN = "unknown_outcome"  # it may have been billed
    CELL = "request_refused"
    MODEL = "model_stopped"


class Failure(Exception):
    def __init__(
        self, verdict: Verdict, message: str, status: int | None = None, wait_s: float | None = None
    ) -> None:
        super().__init__(verdict, message, status, wait_s)
        self.verdict = verdict
        self.message = message
        self.status = status
        self.wait_s = wait_s

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}" if self.status else self.message


class Wire(Protocol):
    """A provider's wire format: pure functions, one module each."""

    BASE_URL: str
    KEY_VARIABLE: str

    def url(self, base_url: str, model: str) -> str: ...
    def headers(self, key: str | None, prompt: Prompt) -> dict[str, str]: ...
    def body(self, model: str, prompt: Prompt, max_tokens: int | None) -> dict[str, Any]: ...
    def with_count(self, body: dict[str, Any], count: int) -> dict[str, Any]: ...
    def read(self, reply: Any) -> Completion: ...


class Job(NamedTuple):
    """Some samples of one prompt, for a local engine."""

    stream: int
    indices: Sequence[int]
    tokens: list[int]
    sampling: dict[str, Any]  # complete: max_tokens, temperature, top_p and top_k


class Generated(NamedTuple):
    stream: int
    position: int  # the sample's index
    tokens: list[int]  # without the end-of-turn token
    finish_reason: str


class Engine(Protocol):
    """A model in this process, seen as tokens in and tokens out."""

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


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_nested else value
    return result
