"""Why a call gave no reply. Its kind is decided where it arises, and nothing reads its words."""

from dataclasses import dataclass
from enum import Enum, auto

from pipeline.backends.protocol import Usage


class Kind(Enum):
    THROTTLED = auto()
    UNREACHABLE = auto()  # never sent
    UNAVAILABLE = auto()  # the server's own trouble
    CROWDED = auto()  # the server had no room to finish so many calls at once
    TIMED_OUT = auto()
    BROKEN = auto()  # the connection, or the worker that held it
    UNUSABLE = auto()  # a response that holds no reply, though the model may have run
    CAP_TOO_HIGH = auto()
    REFUSED = auto()
    NOT_APPLIED = auto()  # the cell's variant would not reach the model
    MODEL_STOPPED = auto()


FREE_TO_RETRY = (Kind.THROTTLED, Kind.UNREACHABLE, Kind.UNAVAILABLE)
MAYBE_BILLED = (Kind.TIMED_OUT, Kind.BROKEN, Kind.UNUSABLE)
BAD_REQUEST = (Kind.CAP_TOO_HIGH, Kind.REFUSED)
# What the store's error log and `mindread status` call them.
LOGGED_AS = (
    dict.fromkeys([*FREE_TO_RETRY, Kind.CROWDED], "transient")
    | dict.fromkeys(MAYBE_BILLED, "unknown_outcome")
    | dict.fromkeys(BAD_REQUEST, "request_refused")
    | {Kind.THROTTLED: "rate_limited", Kind.MODEL_STOPPED: "model_stopped"}
    | {Kind.NOT_APPLIED: "request_refused"}
)


@dataclass(eq=False)
class Failure(Exception):
    kind: Kind
    message: str
    status: int | None = None
    wait_s: float | None = None
    fields: tuple[str, ...] = ()  # of the request: those that a refusal blames
    tokens: Usage | None = None  # if the server says that it used some

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}" if self.status else self.message

    def __reduce__(self) -> tuple[object, ...]:
        return Failure, (
            self.kind,
            self.message,
            self.status,
            self.wait_s,
            self.fields,
            self.tokens,
        )
