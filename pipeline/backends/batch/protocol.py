"""What a provider's batch API must do. Each is one module."""

from collections.abc import AsyncIterator, Callable
from datetime import datetime
from typing import IO, Any, NamedTuple, Protocol

from pipeline.backends.batch.client import Client

DAY_S = 86_400.0


class Remote(NamedTuple):
    """A batch as its provider sees it."""

    id: str
    created_at: float
    is_over: bool
    is_whole: bool = False  # it is over, and was neither cancelled nor left to expire
    is_checking: bool = False  # it may yet be refused as a whole
    nonce: str | None = None  # None where the provider keeps no name of ours
    lines: int | None = None
    answered: int = 0
    refusal: str | None = None  # why none of it was run
    queue_is_full: bool = False  # and that was the cause
    results: Any = None  # where they are, in the provider's own terms


class Result(NamedTuple):
    id: str
    status: int | None  # as an ordinary call would have had; None if it was never answered
    body: Any = None


class BatchApi(Protocol):
    MOST_LINES: int
    ENDS_WITHIN_S: float
    RESULTS_KEEP_S: float  # from its creation
    FRAME: tuple[bytes, bytes, bytes]  # what stands before, between and after the lines

    def line(self, id: str, body: dict[str, Any]) -> dict[str, Any]: ...
    def result(self, line: Any) -> Result: ...

    async def upload(self, client: Client, file: IO[bytes], nonce: str) -> Any:
        """What `create` needs. Nothing is bought yet."""

    async def create(self, client: Client, uploaded: Any, nonce: str, model: str) -> Remote: ...
    async def get(self, client: Client, id: str) -> Remote: ...
    async def cancel(self, client: Client, id: str) -> None: ...
    async def download(self, client: Client, batch: Remote, into: IO[bytes]) -> None: ...

    def listed(self, client: Client, since: float) -> AsyncIterator[Remote]:
        """At least those created since then."""


async def newest_first(
    client: Client, url: str, cursor: str, remote: Callable[[Any], Remote], since: float
) -> AsyncIterator[Remote]:
    """OpenAI's and Anthropic's pages of batches. `cursor` is the parameter that asks for the next."""
    after: dict[str, str] = {}
    while True:
        page = await client.json("GET", url, params={"limit": 100, **after})
        for batch in (batches := list(map(remote, page["data"]))):
            yield batch
        if not (batches and page.get("has_more")) or batches[-1].created_at < since:
            return
        after = {cursor: batches[-1].id}


def timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
