"""The store: the only code that knows the files. docs/store.md describes the format."""


class StoreError(Exception):
    """The store cannot be used as asked. The message names the cause and the cure."""


class StoreChanged(StoreError):
    """Another process changed the store while this one was reading it."""
