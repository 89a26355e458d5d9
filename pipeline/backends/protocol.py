"""The records that every backend shares: what a model is asked, and what it gives back."""

from typing import Any, NamedTuple

from pipeline.reading.reasoning import split_reasoning

DEFAULT_MAX_TOKENS = 16_384
# A router is a server that passes each call on to one of several hosts. All of a model's samples
# are held to one host, which is stored under this key among the sampling fields that we chose.
PINNED_HOST_KEY = "host"
# As a `chat_template`, this is the built-in format for base models. Any other is Jinja text.
PLAIN_TEMPLATE = "plain"


class ReplyStart(NamedTuple):
    """The first part of a stored reply, after which a local model is made to answer at once."""

    # It is None if the reply had no think block, and blank if nothing of that is kept.
    reasoning: str | None
    text: str  # empty unless the reasoning is None or blank
    thinking_off: dict[str, Any]  # the model's switch, which may show how a think block is closed

    @property
    def has_reasoning(self) -> bool:
        return bool(self.reasoning and not self.reasoning.isspace())

    @property
    def last_part(self) -> str:
        """The part that it ends in: its reasoning if it has any, and otherwise its text."""
        return (self.reasoning or "") if self.has_reasoning else self.text


class Query(NamedTuple):
    """A prompt's messages, with the settings that it is to be sampled with."""

    messages: list[dict[str, str]]
    prefill: str  # text that the reply is made to begin with
    # Those of max_tokens, temperature, top_p and top_k that the study sets.
    sampling: dict[str, Any]
    # Further request fields: the model's `extra`, and those that turn its thinking on or off.
    extra: dict[str, Any]
    chat_template: str | None = None  # for a local model, in place of its own
    reply_start: ReplyStart | None = None  # for a local model, it comes before the pre-fill

    @property
    def max_tokens(self) -> int:
        """The most tokens that a reply may have, thinking included."""
        return int(self.sampling.get("max_tokens", DEFAULT_MAX_TOKENS))

    @property
    def text(self) -> str:
        """The contents of all the messages, joined."""
        return "".join(message["content"] for message in self.messages)

    def has_setting(self, name: str) -> bool:
        """Return whether the study gives a value for this field of the request."""
        return name in self.sampling or name in self.extra


class Reply(NamedTuple):
    """One sample of a model's output."""

    status: str  # ok, truncated, refused or blocked
    text: str
    reasoning: str | None
    finish_reason: str | None  # as the server or the engine gave it


def make_reply(
    status: str,
    text: str,
    finish_reason: str | None,
    reasoning: str | None = None,
    opened: bool = False,
) -> Reply:
    """Build a reply, with any reasoning in its text moved to the reply's `reasoning`.

    The `reasoning` argument is what came in a field of its own. `opened` says that the prompt
    began a think block, so that the text starts inside it.
    """
    parts = split_reasoning(text, opened, is_truncated=status == "truncated")
    if parts is not None:
        text, inline_reasoning = parts
        reasoning = "\n".join(part for part in (reasoning, *inline_reasoning) if part)
    return Reply(status, text, reasoning or None, finish_reason)


class Usage(NamedTuple):
    """The tokens that a call is billed for."""

    input_tokens: int
    output_tokens: int  # thinking included
    cache_write_tokens: int = 0  # the part of the input that was written to a prompt cache
    tier: str | None = None  # the service tier that the call was served at


class Completion(NamedTuple):
    """The result of one call, which may ask for several samples (the API's "choices") at once."""

    replies: list[Reply]
    served_model: str | None  # the model that the server says it ran
    input_tokens: int | None
    output_tokens: int | None  # of all the replies together, thinking included
    usage: Any = None  # the server's own report of usage, unchanged
    # The part of the output that was thinking. If Anthropic gives no count, its thinking blocks
    # count as one token each.
    reasoning_tokens: int = 0
    note: str | None = None  # a caveat about the server, for whoever reads the results
    id: str | None = None  # the server's id for the response
    failed: int = 0  # how many choices ended in a failure, and so are not among the replies
    # An error response can stand for a reply, as when a filter blocks the output. It then stands
    # for one reply, however many were asked for.
    is_error: bool = False
    cache_write_tokens: int = 0  # the part of the input that was written to a prompt cache
    tier: str | None = None  # the service tier that the call was served at
    host: str | None = None  # the host that a router passed the call to

    @property
    def billed(self) -> Usage | None:
        """The usage to charge for, or None if the server did not report it."""
        if not self.input_tokens or self.output_tokens is None:
            return None
        return Usage(self.input_tokens, self.output_tokens, self.cache_write_tokens, self.tier)


def deep_merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `changes`. Where both hold a dict, those are merged in turn."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            result[key] = deep_merge(base[key], value)
        else:
            result[key] = value
    return result
