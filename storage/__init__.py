"""The store: the folder or S3 prefix that holds a study's replies and records.

This is the only package that knows file names and formats. docs/reference/store.md describes them.
"""


class StoreError(Exception):
    """The store cannot be used as asked. The message names the cause and the fix."""


class StoreChanged(StoreError):
    """Another process changed the store while this one was reading it."""
