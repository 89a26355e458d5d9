"""What every backend is asked, and what it gives back."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from pipeline.reading.reasoning import split_reasoning

DEFAULT_MAX_TOKENS = 16_384


class Query(NamedTuple):
    """A prompt's messages, with its cell's settings."""

    messages: list[dict[str, str]]
    prefill: str
    sampling: dict[str, Any]
    extra: dict[str, Any]  # the thinking switch and the model's `extra`, merged

    @property
    def max_tokens(self) -> int:
        return int(self.sampling.get("max_tokens", DEFAULT_MAX_TOKENS))

    def sets(self, name: str) -> bool:
        """Return whether the study gives this field of the request."""
        return name in self.sampling or name in self.extra

    @property
    def text(self) -> str:
        return "".join(message["content"] for message in self.messages)


class Reply(NamedTuple):
    status: str  # ok, truncated, refused or blocked
    text: str
    reasoning: str | None
    finish_reason: str | None


def make_reply(
    status: str,
    text: str,
    finish_reason: str | None,
    reasoning: str | None = None,
    opened: bool = False,
) -> Reply:
    """Build a reply, with any reasoning in its text moved to `reasoning`.

    The `reasoning` argument is what came in a field of its own. `opened` says that the prompt
    began a think block.
    """
    parts = split_reasoning(text, opened, is_cut_off=status == "truncated")
    if parts is not None:
        text, inline = parts
        reasoning = "\n".join(part for part in (reasoning, *inline) if part)
    return Reply(status, text, reasoning or None, finish_reason)


class Usage(NamedTuple):
    """What a call is billed for."""

    input_tokens: int
    output_tokens: int  # thinking included
    cache_write_tokens: int = 0  # a part of the input
    tier: str | None = None


class Completion(NamedTuple):
    replies: list[Reply]
    served_model: str | None
    input_tokens: int | None
    output_tokens: int | None  # thinking included
    usage: Any = None
    reasoning_tokens: int = 0
    note: str | None = None
    id: str | None = None
    failed: int = 0  # choices that ended in a failure, and are not among the replies
    is_error: bool = False  # an error that stands for one reply, however many were asked for
    cache_write_tokens: int = 0
    tier: str | None = None  # the service tier that it was served at
    host: str | None = None  # that a router passed it to

    @property
    def billed(self) -> Usage | None:
        """None if the server did not say."""
        if not self.input_tokens or self.output_tokens is None:
            return None
        return Usage(self.input_tokens, self.output_tokens, self.cache_write_tokens, self.tier)


@dataclass
class StreamedChoice:
    """The pieces of one choice's text, as they came."""

    pieces: list[str] = field(default_factory=list)
    endings: int = 0  # how many events gave it a finish reason
    has_two_sources: bool = False  # it came twice in one event, or went on after its end


class Stream(Protocol):
    """Joins a streamed reply's events into the body that a whole reply would have had."""

    def add(self, event: Any) -> None: ...
    def whole(self) -> dict[str, Any]: ...
    def choices(self) -> list[StreamedChoice]: ...


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_nested else value
    return result
