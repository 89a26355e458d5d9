"""Describing an engine's errors, and telling which of them a new engine would raise again."""

from pipeline.backends.failure import Failure

# These come from a wrong argument or from a bug. Lack of memory, a faulty device and a dead process
# show as other types, mostly RuntimeError.
DETERMINISTIC_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
)
_LONGEST_DESCRIPTION = 1000


class EngineError(Exception):
    """An error that an engine reported, perhaps from another process. Its text names its type."""

    def __init__(self, description: str, is_deterministic: bool) -> None:
        super().__init__(description)
        self.is_deterministic = is_deterministic


def describe(error: Exception) -> str:
    """Return the error's type and message on one line."""
    if isinstance(error, EngineError | Failure):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:_LONGEST_DESCRIPTION]


def is_deterministic(error: Exception) -> bool:
    """Return whether a new engine would fail in the same way on the same work."""
    if isinstance(error, EngineError):
        return error.is_deterministic
    return isinstance(error, (Failure, *DETERMINISTIC_ERRORS))
