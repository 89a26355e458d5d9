"""The errors that mindread raises to its users. Each message names the cause and how to fix it."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The study, an option or the store cannot be used as given. Nothing was drawn."""


class SweepError(Exception):
    """A sweep had begun and could not go on. What it stored is safe, and the next one resumes."""


@contextmanager
def store_faults_as(error_type: type[Exception]) -> Iterator[None]:
    """Raise any error of the store or the file system as `error_type`, with the same message.

    Use it in a `with` statement or as a decorator.
    """
    # This import is late so that an entry point can first make sure that `storage` is mindread's
    # package, and not one of the user's with the same name.
    from storage import StoreError

    try:
        yield
    except (StoreError, OSError) as error:
        raise error_type(str(error)) from error
