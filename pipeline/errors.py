"""Exit statuses, and how an error becomes one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.terminal import warn
from storage import StoreError

STOPPED_SHORT = 1
BAD_INPUT = 2


class InputError(Exception):
    """The user's input is wrong. The message names the cause and the cure."""


@contextmanager
def exit_on_error(status: int = BAD_INPUT, last_words: str = "") -> Iterator[None]:
    try:
        yield
    except (InputError, StoreError, OSError) as error:
        warn(f"error: {error}")
        if last_words:
            warn(last_words)
        sys.exit(status)
