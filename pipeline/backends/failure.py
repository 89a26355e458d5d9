"""The exception for a call that gave no reply.

A failure's kind is decided where the failure arises. Other code acts on that kind, and never
parses the message.
"""

from dataclasses import dataclass
from enum import Enum, auto

from pipeline.backends.protocol import Usage


class FailureKind(Enum):
    """Why a call gave no reply."""

    THROTTLED = auto()  # a rate limit was reached
    UNREACHABLE = auto()  # the request was never sent
    UNAVAILABLE = auto()  # the server had trouble of its own
    CROWDED = auto()  # the server had no room to finish so many calls at once
    TIMED_OUT = auto()  # no whole response came within the model's `timeout_s`
    BROKEN = auto()  # the connection broke, or the worker that held it died
    UNUSABLE = auto()  # the response holds no reply, though the model may have run
    CAP_TOO_HIGH = auto()  # the server refuses so high a `max_tokens`
    REFUSED = auto()  # the server refuses this request for another reason
    NOT_APPLIED = auto()  # a system prompt, pre-fill or thinking switch would not reach the model
    MODEL_STOPPED = auto()  # no call to this model can succeed, as with a bad key


# With these kinds, the model did not run, so the call cost nothing.
FREE_TO_RETRY = (FailureKind.THROTTLED, FailureKind.UNREACHABLE, FailureKind.UNAVAILABLE)
# The model may have run, so the call may be charged for.
MAYBE_BILLED = (FailureKind.TIMED_OUT, FailureKind.BROKEN, FailureKind.UNUSABLE)
# The same request would be refused again.
BAD_REQUEST = (FailureKind.CAP_TOO_HIGH, FailureKind.REFUSED)

# What the store's error log and `mindread status` call each kind.
LOGGED_AS = {
    FailureKind.THROTTLED: "rate_limited",
    FailureKind.UNREACHABLE: "transient",
    FailureKind.UNAVAILABLE: "transient",
    FailureKind.CROWDED: "transient",
    FailureKind.TIMED_OUT: "unknown_outcome",
    FailureKind.BROKEN: "unknown_outcome",
    FailureKind.UNUSABLE: "unknown_outcome",
    FailureKind.CAP_TOO_HIGH: "request_refused",
    FailureKind.REFUSED: "request_refused",
    FailureKind.NOT_APPLIED: "request_refused",
    FailureKind.MODEL_STOPPED: "model_stopped",
}

# `Failure.fields` names what in a request caused the failure, so that the next request can avoid
# it. Besides real fields of the request, it may hold these two markers. The code that acts on them
# is `Endpoint.drop_unsupported_parameter`.
BLAME_NOT_STREAMING = "whole"  # the reply was asked for whole, and must be streamed
BLAME_WIRE_FORMAT = "backend"  # the server must be called in another provider's format


@dataclass(eq=False)
class Failure(Exception):
    """A call that gave no reply."""

    kind: FailureKind
    message: str
    status: int | None = None  # of the HTTP response, if there was one
    wait_s: float | None = None  # how long the server asks us to wait before trying again
    fields: tuple[str, ...] = ()  # the request's fields that are to blame, the likeliest first
    tokens: Usage | None = None  # what the server says that the call used, although it failed

    def __str__(self) -> str:
        if self.status:
            return f"HTTP {self.status}: {self.message}"
        return self.message

    def __reduce__(self) -> tuple[object, ...]:
        # An exception is pickled by its `args`, which lack whatever was given by keyword.
        values = (self.kind, self.message, self.status, self.wait_s, self.fields, self.tokens)
        return Failure, values
