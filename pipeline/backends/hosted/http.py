"""One HTTP call to a hosted model."""

import random
import socket
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.body import Body
from pipeline.backends.hosted.endpoint import Request
from pipeline.backends.hosted.invariants import Exchange, checked
from pipeline.backends.hosted.responses import checked_value, interpret
from pipeline.backends.hosted.wire import WIRES
from pipeline.backends.protocol import Completion

REDACTED = "[key]"
_MAX_MESSAGE = 400
_KEEP_ALIVE_S = 30
_PAGE_TIMEOUT_S = 5
FAULTS = (Failure, aiohttp.ClientError, OSError)
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
# Seeded by the system in each worker. 52 bits survive any JSON parser.
_SEEDS = random.Random()


def open_session() -> aiohttp.ClientSession:
    # Idle connections close before a server's usual 5 s, or a call could meet one closing.
    connector = aiohttp.TCPConnector(
        limit=0, keepalive_timeout=4, ttl_dns_cache=60, socket_factory=_kept_alive
    )
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """Or a NAT forgets a call that is silent while the model thinks, and a dead one never ends."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # the second is macOS's first
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEP_ALIVE_S)
    return made


class Caller:
    """A request, with all that does not change between its calls worked out once."""

    def __init__(self, session: aiohttp.ClientSession, request: Request) -> None:
        self.request = request
        self.sends_seeds = request.seeded
        self._headers = CIMultiDict(request.headers)
        self._session = session
        self._wire = WIRES[request.backend]
        self._url = URL(request.url)
        self._timeout = aiohttp.ClientTimeout(total=request.timeout_s, sock_connect=30)
        self._bodies: dict[int, bytes] = {}

    async def call(self, count: int) -> tuple[Completion, Mapping[str, str]]:
        try:
            status, headers, body = await self._post(self._body(count))
            completion = interpret(body, status, headers, self.request.normal_ends)
            streamed = body.streamed_choices()
            completion = checked(Exchange(self.request, count, completion, headers, streamed))
        except FAULTS as error:
            raise safe_failure(error, self.request) from None
        return completion, headers

    async def call_with(self, request_body: dict[str, Any]) -> Any:
        """Send another body, and give the response's JSON."""
        try:
            status, headers, body = await self._post(msgspec.json.encode(request_body))
            return checked_value(body, status, headers)
        except FAULTS as error:
            raise safe_failure(error, self.request) from None

    async def get_page(self, path: str) -> str:
        """Return a page at the server's root, or nothing if it has none."""
        request = self.request
        try:
            async with self._session.get(
                request.url.removesuffix("/chat/completions").removesuffix("/v1") + path,
                headers=request.headers,
                proxy=request.proxy,
                timeout=aiohttp.ClientTimeout(total=_PAGE_TIMEOUT_S),
                allow_redirects=False,
            ) as response:
                return await response.text(errors="replace") if response.status == 200 else ""
        except _NEVER_SENT as error:
            raise safe_failure(error, request) from None
        except FAULTS:
            return ""

    def _body(self, count: int) -> bytes:
        if (body := self._bodies.get(count)) is None:
            body = msgspec.json.encode(self._wire.with_count(self.request.body, count))
            self._bodies[count] = body
        if self.sends_seeds:
            return b'%b,"seed":%d}' % (body[:-1], _SEEDS.getrandbits(52))
        return body

    async def _post(self, body: bytes) -> tuple[int, Mapping[str, str], Body]:
        async with self._session.post(
            self._url,
            data=body,
            headers=self._headers,
            proxy=self.request.proxy,
            timeout=self._timeout,
            allow_redirects=False,
        ) as response:
            received = Body(self._wire)
            while not response.content.at_eof():
                received.feed(await response.content.readany())
            return response.status, response.headers, received


def safe_failure(error: Exception, request: Request) -> Failure:
    """With no key in its message."""
    if isinstance(error, Failure):
        failure = error
    elif isinstance(error, aiohttp.ClientConnectorCertificateError):
        cure = "for a private CA, set SSL_CERT_FILE where the workers run"
        failure = Failure(Kind.MODEL_STOPPED, f"its certificate is not trusted; {cure} ({error})")
    elif isinstance(error, _NEVER_SENT):
        failure = Failure(Kind.UNREACHABLE, f"cannot connect: {error}")
    elif isinstance(error, aiohttp.ClientHttpProxyError):
        failure = Failure(Kind.UNREACHABLE, f"cannot connect: the proxy said {error.status}")
    elif isinstance(error, TimeoutError):
        failure = Failure(Kind.TIMED_OUT, f"no reply within {request.timeout_s:g} s")
    else:  # only its name: aiohttp's errors can carry the request's headers
        failure = Failure(Kind.BROKEN, f"the connection broke ({type(error).__name__})")
    return replace(failure, message=_safe(failure.message, request))


def _safe(message: str, request: Request) -> str:
    # Redacted before it is cut, or half a key could remain.
    for secret in (*request.secrets, urlsplit(request.proxy or "").password):
        if secret and len(secret) > 3:
            message = message.replace(secret, REDACTED)
            message = message.replace(secret.replace("/", "\\/"), REDACTED)
    shortened = " ".join(message[: 4 * _MAX_MESSAGE].split())[:_MAX_MESSAGE]
    return shortened.encode(errors="replace").decode()
