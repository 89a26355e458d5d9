"""The errors that the library raises. Each message names the cause and the cure."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The study, an option or the store cannot be used as given. Nothing was drawn."""


class SweepError(Exception):
    """A sweep had begun and could not go on. What it stored is safe, and the next one resumes."""


@contextmanager
def store_faults_as(kind: type[Exception]) -> Iterator[None]:
    from storage import StoreError  # late, so that an entry point can first choose which `storage`

    try:
        yield
    except (StoreError, OSError) as error:
        raise kind(str(error)) from error
