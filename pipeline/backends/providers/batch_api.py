"""What a provider's batch API must do.

A batch is a file of requests, one on each line, which the provider runs within a day or two at a
discount. Each batch of ours has a nonce: a random name, by which it can be found again if the answer
to its creation is lost.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from datetime import datetime
from typing import IO, Any, ClassVar, NamedTuple, Protocol

DAY_S = 86_400.0
CHUNK_BYTES = 1 << 16
PAGE_SIZE = 100  # batches in one page of a listing


class RemoteBatch(NamedTuple):
    """A batch as its provider reports it."""

    id: str
    created_at: float  # in seconds since the epoch
    is_over: bool  # it has ended in any way: done, failed, expired or cancelled
    is_complete: bool = False  # it is over, and every request in it has a result
    is_validating: bool = False  # it is being validated, and may yet be refused as a whole
    nonce: str | None = None  # None if the provider keeps no names; "" if this batch has none
    request_count: int | None = None  # how many requests it has, if the provider says
    answered: int = 0  # how many of them have succeeded
    refusal: str | None = None  # why none of it was run
    queue_is_full: bool = False  # it was refused because too much was queued
    results: Any = None  # where the results are, in the provider's own terms


class BatchResult(NamedTuple):
    """The outcome of one request in a batch."""

    id: str  # the id that we gave the request
    status: int | None  # the HTTP status that a live call would have had; None if it was never run
    body: Any = None  # the JSON that a live call would have had


class BatchTransport(Protocol):
    """Sends authenticated HTTP requests. Each method raises Failure unless it succeeds.

    `options` are the keyword arguments of an aiohttp request, such as `json` and `params`.
    """

    base_url: str

    def is_same_origin(self, url: str) -> bool:
        """Return whether this URL has the scheme, host and port of `base_url`."""

    async def json(self, method: str, url: str, **options: Any) -> Any:
        """Send a request, and return the response's JSON."""

    async def json_and_headers(
        self, method: str, url: str, **options: Any
    ) -> tuple[Any, Mapping[str, str]]:
        """Send a request, and return the response's JSON and its headers."""

    async def download(self, url: str, into: IO[bytes]) -> None:
        """Append the file at this URL to `into`, followed by a line break."""


class BatchApi(ABC):
    """One provider's batch API. It has no state."""

    max_requests: ClassVar[int]  # the most that we put in one batch
    completion_window_s: ClassVar[float]  # how long a batch may run before it expires
    results_retention_s: ClassVar[float]  # how long after its creation its results are kept
    # What stands before, between and after the request lines in a batch's file.
    file_delimiters: ClassVar[tuple[bytes, bytes, bytes]] = (b"", b"\n", b"\n")

    @abstractmethod
    def request_line(self, request_id: str, body: dict[str, Any]) -> dict[str, Any]:
        """Return the line of a batch's file that holds this request body."""

    @abstractmethod
    def parse_result(self, line: Any) -> BatchResult:
        """Return the outcome in one decoded line of a batch's results."""

    @abstractmethod
    async def upload(self, client: BatchTransport, file: IO[bytes], nonce: str) -> Any:
        """Upload a file of requests, and return what `create` needs. Nothing is bought yet."""

    @abstractmethod
    async def create(
        self, client: BatchTransport, uploaded: Any, nonce: str, model_id: str
    ) -> RemoteBatch:
        """Start a batch of the uploaded requests. This is the step that spends money."""

    @abstractmethod
    async def get(self, client: BatchTransport, batch_id: str) -> RemoteBatch:
        """Return a batch's present state."""

    @abstractmethod
    async def cancel(self, client: BatchTransport, batch_id: str) -> None:
        """Ask the provider to stop a batch."""

    @abstractmethod
    async def download(self, client: BatchTransport, batch: RemoteBatch, into: IO[bytes]) -> None:
        """Write the results of a batch that is over, as JSON lines."""

    @abstractmethod
    def list_batches(self, client: BatchTransport, since: float) -> AsyncIterator[RemoteBatch]:
        """Yield the account's batches: at least all those created since this time."""


async def list_newest_first(
    client: BatchTransport,
    url: str,
    *,
    cursor_parameter: str,
    parse_batch: Callable[[Any], RemoteBatch],
    since: float,
) -> AsyncIterator[RemoteBatch]:
    """Yield batches from a paged listing that starts with the newest, until it passes `since`.

    The next page is asked for by giving the last id of this one as `cursor_parameter`.
    """
    cursor: dict[str, str] = {}
    while True:
        page = await client.json("GET", url, params={"limit": PAGE_SIZE, **cursor})
        batches = [parse_batch(entry) for entry in page["data"]]
        for batch in batches:
            yield batch
        if not batches or not page.get("has_more") or batches[-1].created_at < since:
            return
        cursor = {cursor_parameter: batches[-1].id}


async def read_chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    """Yield a file from its start, as a request body that is never in memory all at once."""
    file.seek(0)
    while chunk := file.read(CHUNK_BYTES):
        yield chunk


def parse_timestamp(text: str) -> float:
    """Return an ISO 8601 time in seconds since the epoch."""
    return datetime.fromisoformat(text).timestamp()
