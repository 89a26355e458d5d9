"""One HTTP call to a hosted model."""

import random
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import urlsplit

import aiohttp
import msgspec
from yarl import URL

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.endpoint import Request
from pipeline.backends.hosted.responses import interpret
from pipeline.backends.hosted.wire import WIRES
from pipeline.backends.protocol import Completion

MAX_REPLY_BYTES = 32 << 20
REDACTED = "[key]"
_MAX_MESSAGE = 400
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
# Seeded by the system in each worker. 52 bits survive any JSON parser.
_SEEDS = random.Random()


def open_session() -> aiohttp.ClientSession:
    # Idle connections close before a server's usual 5 s, or a call could meet one closing.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4, ttl_dns_cache=60)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


class Caller:
    """A request, with all that does not change between its calls worked out once."""

    def __init__(self, session: aiohttp.ClientSession, request: Request) -> None:
        self.request = request
        self._session = session
        self._wire = WIRES[request.backend]
        self._url = URL(request.url)
        self._timeout = aiohttp.ClientTimeout(total=request.timeout_s, sock_connect=30)
        self._bodies: dict[int, bytes] = {}

    async def call(self, count: int) -> tuple[Completion, Mapping[str, str]]:
        try:
            status, headers, data = await self._post(self._body(count))
            return interpret(self._wire, status, headers, data), headers
        except Failure as error:
            failure = error
        except _NEVER_SENT as error:
            failure = Failure(Kind.UNREACHABLE, f"cannot connect: {error}")
        except aiohttp.ClientHttpProxyError as error:
            failure = Failure(Kind.UNREACHABLE, f"cannot connect: the proxy said {error.status}")
        except TimeoutError:
            failure = Failure(Kind.TIMED_OUT, f"no reply within {self.request.timeout_s:g} s")
        except (aiohttp.ClientError, OSError) as error:
            # Only its name: aiohttp's errors can carry the request's headers.
            failure = Failure(Kind.BROKEN, f"the connection broke ({type(error).__name__})")
        raise replace(failure, message=self._safe(failure.message))

    def _body(self, count: int) -> bytes:
        if (body := self._bodies.get(count)) is None:
            body = msgspec.json.encode(self._wire.with_count(self.request.body, count))
            self._bodies[count] = body
        if self.request.seeded:
            return b'%b,"seed":%d}' % (body[:-1], _SEEDS.getrandbits(52))
        return body

    async def _post(self, body: bytes) -> tuple[int, Mapping[str, str], bytes]:
        async with self._session.post(
            self._url,
            data=body,
            headers=self.request.headers,
            proxy=self.request.proxy,
            timeout=self._timeout,
            allow_redirects=False,
        ) as response:
            chunks, size = [], 0
            while not response.content.at_eof():
                chunks.append(await response.content.readany())
                size += len(chunks[-1])
                if size > MAX_REPLY_BYTES:
                    raise Failure(
                        Kind.UNUSABLE,
                        f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB; lower "
                        "`max_tokens` or `samples_per_request`",
                    )
            return response.status, response.headers, b"".join(chunks)

    def _safe(self, message: str) -> str:
        # Redacted before it is cut, or half a key could remain.
        for secret in (self.request.key, urlsplit(self.request.proxy or "").password):
            if secret and len(secret) > 3:
                message = message.replace(secret, REDACTED)
                message = message.replace(secret.replace("/", "\\/"), REDACTED)
        return " ".join(message[: 4 * _MAX_MESSAGE].split())[:_MAX_MESSAGE]
