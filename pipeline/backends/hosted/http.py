"""Sends HTTP requests to a hosted model's server, for live calls and for its batch API.

Whatever goes wrong is raised as a Failure, with every secret removed from its message.
"""

import random
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import IO, Any
from urllib.parse import urlsplit

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.hosted.body import ResponseBody
from pipeline.backends.hosted.endpoint import Request
from pipeline.backends.hosted.invariants import Exchange, check_exchange
from pipeline.backends.hosted.responses import read_completion, read_json
from pipeline.backends.protocol import Completion
from pipeline.backends.providers.batch_api import CHUNK_BYTES
from pipeline.backends.providers.registry import PROVIDERS

REDACTED = "[key]"
_MIN_SECRET_LENGTH = 4
_MAX_MESSAGE_LENGTH = 400

_CALL_ERRORS = (Failure, aiohttp.ClientError, OSError)
_NEVER_SENT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)

_CONNECT_TIMEOUT_S = 30
_PAGE_TIMEOUT_S = 5
_BATCH_TIMEOUT = aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_S, sock_read=600)
_MAX_BATCH_REDIRECTS = 3
# Servers usually close an idle connection after 5 s. We close ours sooner, so that no call is sent
# on a connection just as the server closes it.
_IDLE_CONNECTION_S = 4
_TCP_KEEP_ALIVE_S = 30

_SEED_SOURCE = random.Random()  # the system seeds it in each worker
# Some JSON parsers read every number as a float64, which holds an integer of this size exactly.
SEED_BITS = 52


def open_session() -> aiohttp.ClientSession:
    """Return a session that keeps no cookies and allows any number of connections."""
    connector = aiohttp.TCPConnector(
        limit=0,
        keepalive_timeout=_IDLE_CONNECTION_S,
        ttl_dns_cache=60,
        socket_factory=_open_keep_alive_socket,
    )
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _open_keep_alive_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    """Return a socket that sends TCP keep-alive probes.

    Without them, a NAT forgets a call that is silent while the model thinks, and a dead call never
    ends.
    """
    family, socket_type, protocol, *_ = address_info
    new_socket = socket.socket(family, socket_type, protocol)
    new_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # TCP_KEEPALIVE is macOS's name for TCP_KEEPIDLE.
    for option in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):
        if hasattr(socket, option):
            new_socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _TCP_KEEP_ALIVE_S)
    return new_socket


class RequestSender:
    """Sends one request again and again. What is the same for each call is worked out once."""

    def __init__(self, session: aiohttp.ClientSession, request: Request) -> None:
        self.request = request
        self.sends_seeds = request.sends_seeds  # the caller clears it if seeds crash the server
        self._session = session
        self._provider = PROVIDERS[request.backend]
        self._url = URL(request.url)
        self._headers = CIMultiDict(request.headers)
        self._timeout = aiohttp.ClientTimeout(
            total=request.timeout_s, sock_connect=_CONNECT_TIMEOUT_S
        )
        self._body_by_count: dict[int, bytes] = {}

    async def call(self, count: int) -> tuple[Completion, Mapping[str, str]]:
        """Ask for `count` samples, and return the checked completion and the response's headers."""
        try:
            status, headers, body = await self._post(self._encode_body(count))
            completion = read_completion(body, status, headers, self.request.normal_ends)
            exchange = Exchange(self.request, count, completion, headers, body.streamed_choices())
            return check_exchange(exchange), headers
        except _CALL_ERRORS as error:
            raise redacted_failure(error, self.request) from None

    async def call_with(self, request_body: dict[str, Any]) -> Any:
        """Send another body to the same address, and return the response's JSON."""
        try:
            status, headers, body = await self._post(msgspec.json.encode(request_body))
            return read_json(body, status, headers)
        except _CALL_ERRORS as error:
            raise redacted_failure(error, self.request) from None

    async def get_page(self, path: str) -> str:
        """Return the text of a page at the server's root, such as "/version", or "" if it has none.

        The request's URL must be in OpenAI's form. Raise Failure only if the server is unreachable.
        """
        root = self.request.url.removesuffix("/chat/completions").removesuffix("/v1")
        try:
            async with self._session.get(
                root + path,
                headers=self.request.headers,
                proxy=self.request.proxy,
                timeout=aiohttp.ClientTimeout(total=_PAGE_TIMEOUT_S),
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    return ""
                return await response.text(errors="replace")
        except _NEVER_SENT_ERRORS as error:
            raise redacted_failure(error, self.request) from None
        except _CALL_ERRORS:
            return ""

    def _encode_body(self, count: int) -> bytes:
        """Return the JSON of a request for `count` samples, with a new seed if seeds are sent."""
        body = self._body_by_count.get(count)
        if body is None:
            body = msgspec.json.encode(self._provider.with_choice_count(self.request.body, count))
            self._body_by_count[count] = body
        if self.sends_seeds:
            # The seed goes in before the closing brace, so that the rest is encoded only once.
            return b'%b,"seed":%d}' % (body[:-1], _SEED_SOURCE.getrandbits(SEED_BITS))
        return body

    async def _post(self, data: bytes) -> tuple[int, Mapping[str, str], ResponseBody]:
        """Post the data, and return the response's status, headers and whole body."""
        async with self._session.post(
            self._url,
            data=data,
            headers=self._headers,
            proxy=self.request.proxy,
            timeout=self._timeout,
            allow_redirects=False,
        ) as response:
            body = ResponseBody(self._provider)
            while not response.content.at_eof():
                body.feed(await response.content.readany())
            return response.status, response.headers, body


class BatchClient:
    """Sends a batch API's requests. The key goes to the model's own address and nowhere else.

    `options` are the keyword arguments of an aiohttp request, such as `json` and `params`.
    """

    def __init__(self, session: aiohttp.ClientSession, base_url: str, request: Request) -> None:
        """`request` is any live request to the model. Its key, headers and proxy are used."""
        self.base_url = base_url
        self._session = session
        self._request = request

    def is_same_origin(self, url: str) -> bool:
        """Return whether this URL has the scheme, host and port of the model's base URL."""
        return URL(url).origin() == URL(self.base_url).origin()

    async def json(self, method: str, url: str, **options: Any) -> Any:
        """Send a request, and return the response's JSON."""
        value, _ = await self.json_and_headers(method, url, **options)
        return value

    async def json_and_headers(
        self, method: str, url: str, **options: Any
    ) -> tuple[Any, Mapping[str, str]]:
        """Send a request, and return the response's JSON and its headers."""
        async with self._open(method, url, **options) as response:
            body = await self._read_body(response)
            return body.value(), response.headers

    async def download(self, url: str, into: IO[bytes]) -> None:
        """Append the file at this URL to `into`, followed by a line break."""
        async with self._open("GET", url) as response:
            async for chunk in response.content.iter_chunked(CHUNK_BYTES):
                into.write(chunk)
        into.write(b"\n")

    @asynccontextmanager
    async def _open(
        self, method: str, url: str, headers: Mapping[str, str] | None = None, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield the response to a request, or raise Failure unless it is a success.

        A GET follows a few redirects, since files may be served elsewhere.
        """
        options.update(proxy=self._request.proxy, timeout=_BATCH_TIMEOUT, allow_redirects=False)
        redirects_left = _MAX_BATCH_REDIRECTS if method == "GET" else 0
        try:
            while True:
                all_headers = self._model_headers_for(url) | dict(headers or {})
                sending = self._session.request(method, url, headers=all_headers, **options)
                async with sending as response:
                    if response.status < 300:
                        yield response
                        return
                    location = response.headers.get("Location")
                    if response.status >= 400 or not location or redirects_left == 0:
                        # `read_json` raises the Failure that the error means. It returns only for an
                        # error that a live call would store as a reply, such as a filter's block.
                        read_json(
                            await self._read_body(response), response.status, response.headers
                        )
                        raise Failure(FailureKind.REFUSED, "it was refused", response.status)
                    url = str(response.url.join(URL(location)))
                    redirects_left -= 1
        except _CALL_ERRORS as error:
            raise redacted_failure(error, self._request) from None

    def _model_headers_for(self, url: str) -> dict[str, str]:
        """Return the model's headers, which hold its key, or none if the URL is another host's.

        `Content-Type` is left out, since not every request of a batch API has a JSON body.
        """
        if not self.is_same_origin(url):
            return {}
        headers = self._request.headers
        return {name: value for name, value in headers.items() if name != "Content-Type"}

    async def _read_body(self, response: aiohttp.ClientResponse) -> ResponseBody:
        body = ResponseBody(PROVIDERS[self._request.backend])
        async for chunk in response.content.iter_chunked(CHUNK_BYTES):
            body.feed(chunk)
        return body


def redacted_failure(error: Exception, request: Request) -> Failure:
    """Return the error as a Failure whose message is short, and holds none of the request's secrets."""
    failure = _as_failure(error, request)
    message = failure.message
    proxy_password = urlsplit(request.proxy or "").password
    # The message is redacted before it is shortened, or half a key could remain.
    for secret in (*request.secrets, proxy_password):
        if secret and len(secret) >= _MIN_SECRET_LENGTH:
            message = message.replace(secret, REDACTED)
            message = message.replace(secret.replace("/", "\\/"), REDACTED)  # as JSON may escape it
    # The first slice only bounds the work, and leaves room for the whitespace that collapses.
    one_line = " ".join(message[: 4 * _MAX_MESSAGE_LENGTH].split())
    valid_unicode = one_line[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()
    return replace(failure, message=valid_unicode)


def _as_failure(error: Exception, request: Request) -> Failure:
    """Return the Failure that an error from sending this request amounts to."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        fix = "for a private CA, set SSL_CERT_FILE where the workers run"
        problem = f"its certificate is not trusted; {fix} ({error})"
        return Failure(FailureKind.MODEL_STOPPED, problem)
    if isinstance(error, _NEVER_SENT_ERRORS):
        return Failure(FailureKind.UNREACHABLE, f"cannot connect: {error}")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Failure(FailureKind.UNREACHABLE, f"cannot connect: the proxy said {error.status}")
    if isinstance(error, TimeoutError):
        return Failure(FailureKind.TIMED_OUT, f"no reply within {request.timeout_s:g} s")
    # Only the error's name is given, since aiohttp's errors can carry the request's headers.
    return Failure(FailureKind.BROKEN, f"the connection broke ({type(error).__name__})")
