"""HTTP for a batch API. The key goes to the model's own address and nowhere else."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import IO, Any

import aiohttp
from yarl import URL

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.body import Body
from pipeline.backends.hosted.endpoint import Request
from pipeline.backends.hosted.http import FAULTS, safe_failure
from pipeline.backends.hosted.responses import checked_value
from pipeline.backends.hosted.wire import WIRES

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=600)
_MOST_REDIRECTS = 3
_CHUNK_BYTES = 1 << 16


class Client:
    def __init__(self, session: aiohttp.ClientSession, base_url: str, request: Request) -> None:
        """`request` is an ordinary one, for its key, its headers and its proxy."""
        self.base_url, self._session, self._request = base_url, session, request

    def is_own(self, url: str) -> bool:
        return URL(url).origin() == URL(self.base_url).origin()

    async def json(self, method: str, url: str, **options: Any) -> Any:
        return (await self.json_and_headers(method, url, **options))[0]

    async def json_and_headers(
        self, method: str, url: str, **options: Any
    ) -> tuple[Any, Mapping[str, str]]:
        async with self._opened(method, url, **options) as response:
            return (await self._body(response)).value(), response.headers

    async def download(self, url: str, into: IO[bytes]) -> None:
        async with self._opened("GET", url) as response:
            async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
                into.write(chunk)
        into.write(b"\n")

    @asynccontextmanager
    async def _opened(
        self, method: str, url: str, headers: Mapping[str, str] | None = None, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises Failure for all but a success."""
        own = {
            name: value for name, value in self._request.headers.items() if name != "Content-Type"
        }
        options |= {"proxy": self._request.proxy, "timeout": _TIMEOUT, "allow_redirects": False}
        try:
            for redirects in range(_MOST_REDIRECTS + 1):
                sent = (own if self.is_own(url) else {}) | dict(headers or {})
                async with self._session.request(method, url, headers=sent, **options) as response:
                    moved = (
                        response.headers.get("Location") if 300 <= response.status < 400 else None
                    )
                    if moved and method == "GET" and redirects < _MOST_REDIRECTS:
                        url = str(response.url.join(URL(moved)))  # files may be served elsewhere
                        continue
                    if response.status >= 300:
                        checked_value(await self._body(response), response.status, response.headers)
                        raise Failure(Kind.REFUSED, "it was refused", response.status)
                    yield response
                    return
        except FAULTS as error:
            raise safe_failure(error, self._request) from None

    async def _body(self, response: aiohttp.ClientResponse) -> Body:
        body = Body(WIRES[self._request.backend])
        async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
            body.feed(chunk)
        return body


async def chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk
