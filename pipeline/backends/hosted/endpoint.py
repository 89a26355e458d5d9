"""One hosted model's address and key, and the requests that its server will accept."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from pipeline.backends.failure import Failure
from pipeline.backends.hosted.servers import (
    LLAMA_CPP_ONLY,
    SERVERS,
    Server,
    is_self_hosted,
    server_of,
)
from pipeline.backends.hosted.wire import WIRES
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS, Query, merged
from pipeline.study.model import HostedModel

KEY_FOLDER = "~/.config/mindread/keys"


@dataclass(frozen=True)
class Request:
    """What a worker needs to call for one prompt."""

    backend: str
    url: str
    body: dict[str, Any]
    max_count: int
    max_tokens: int
    seeded: bool
    timeout_s: float
    may_serve: tuple[str, ...]  # the model's names; none if it cannot be checked
    normal_ends: tuple[str, ...]
    counted_tokens: int  # for each sample, against the token limit, however few it uses
    requests_are_daily: bool
    headers: dict[str, str] = field(repr=False)
    key: str | None = field(repr=False)
    proxy: str | None = field(repr=False)


def address_of(model: HostedModel) -> str:
    return model.base_url or WIRES[model.backend].BASE_URL


def key_variable(model: HostedModel) -> str | None:
    """A provider's default key goes to that provider alone."""
    wire = WIRES[model.backend]
    is_provider = model.base_url in (None, wire.BASE_URL)
    return model.api_key_env or (wire.KEY_VARIABLE if is_provider else None)


def find_key(model: HostedModel) -> str | None:
    variable = key_variable(model)
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    file = Path(KEY_FOLDER, variable).expanduser()
    if not key and file.is_file():
        key = file.read_text(encoding="utf-8-sig", errors="replace").strip()
    if not key:
        raise ValueError(
            f"no API key in {variable}; export it, put it in the file {KEY_FOLDER}/{variable}, "
            "or leave this model out with --models"
        )
    if not re.fullmatch(r"[!-~]+", key):
        raise ValueError(f"the key in {variable} has a space or an odd character; copy it again")
    return key


class Endpoint:
    def __init__(self, model: HostedModel, key: str | None) -> None:
        self.model, self.key = model, key
        self.base_url = address_of(model)
        self.self_hosted = is_self_hosted(model, self.base_url)
        self.max_count = model.samples_per_request
        self._streams = bool(model.stream)
        self._may_stream = model.stream is None
        self._refused: set[str] = set()  # of `stream` and `stream_options`
        address = urlsplit(self.base_url)
        self._proxy = None if proxy_bypass(address.netloc) else getproxies().get(address.scheme)
        if self._proxy and "://" not in self._proxy:
            self._proxy = f"http://{self._proxy}"
        self._speak(model.backend, self.base_url, server_of(model, self.base_url))

    def request(self, query: Query, max_tokens: int | None, whole: bool = False) -> Request:
        model, server, wire = self.model, self.server, WIRES[self._backend]
        neutral = {name: values[0] for name, values in self._neutral_for(query).items() if values}
        query = query._replace(
            sampling=neutral | query.sampling, extra=merged(dict(server.extra), query.extra)
        )
        body = wire.body(model.model, query, max_tokens)
        streams = self._streams and not whole
        if self._renames_cap and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if streams:
            body = wire.streamed(body)
        elif model.base_url and self._backend != "gemini":  # some servers stream unless told not to
            body["stream"] = False
        base, _, url_query = self._address.partition("?")
        url = wire.url(base, model.model, streams)
        headers = wire.headers(None if server.key_header else self.key, query)
        if server.key_header and self.key:
            headers[server.key_header] = self.key
        return Request(
            backend=self._backend,
            url=f"{url}?{url_query}" if url_query else url,
            body={name: value for name, value in body.items() if name not in self._refused},
            max_tokens=max_tokens or DEFAULT_MAX_TOKENS,
            max_count=self.max_count,
            seeded=self._seeded,
            timeout_s=model.timeout_s,
            may_serve=tuple(model.served_as or [model.model] * (not server.names_deployments)),
            normal_ends=tuple(model.normal_ends),
            counted_tokens=(max_tokens or 0) * server.counts_cap,
            requests_are_daily=server.limits_requests_daily,
            headers=headers | {"Content-Type": "application/json"},
            key=self.key,
            proxy=self._proxy,
        )

    def notes(self, query: Query) -> list[str]:
        return [
            f"the server refuses `{name}`, so its own default applies"
            for name, values in self._neutral_for(query).items()
            if not values and name not in LLAMA_CPP_ONLY
        ]

    def begin_streaming(self) -> bool:
        """For calls so long that a gateway might take them for dead. True if that is a change."""
        changes = self._may_stream and not self._streams
        self._streams |= changes
        return changes

    def concede(self, query: Query, failure: Failure) -> bool:
        """Withdraw the first field that the server blames, of those the study did not ask for."""
        asked = {*query.sampling, *query.extra} - {"max_tokens"}
        return any(self._withdraw(name, query) for name in failure.fields if name not in asked)

    def lower_caps(self, query: Query) -> list[int | None]:
        """What to try in turn if the server finds our default token cap too high."""
        if "max_tokens" in query.sampling:
            return []
        halves: list[int | None] = [DEFAULT_MAX_TOKENS >> halvings for halvings in (1, 2, 3)]
        # With none, a server of one's own gives all that is left of its context.
        return [None, *halves] if self.self_hosted and self._backend == "openai" else halves

    def _speak(self, backend: str, address: str, server: Server) -> None:
        model = self.model
        self._backend, self._address, self.server = backend, address, server
        self._seeded = backend == "openai" and (
            self.self_hosted if model.seed is None else model.seed
        )
        self._renames_cap = server.renames_cap
        # Sent where the study sets none. A top-up replaces them with those of the stored samples.
        self.default_sampling = {
            name: values for name, values in server.neutral.items() if name not in model.rejects
        }
        self._neutral: dict[str, dict[str, list[Any]]] = {}

    def _neutral_for(self, query: Query) -> dict[str, list[Any]]:
        """The values left to try. Apart for each thinking switch, since that may be the cause."""
        if (switch := repr(query.extra)) not in self._neutral:
            offered = self.default_sampling.items()
            self._neutral[switch] = {name: list(values) for name, values in offered}
        return self._neutral[switch]

    def _withdraw(self, name: str, query: Query) -> bool:
        if values := self._neutral_for(query).get(name):
            del values[0]
        elif name == "whole":
            return self.begin_streaming()
        elif name == "max_tokens" and not self._renames_cap:
            self._renames_cap = True
        elif name == "seed" and self._seeded and self.model.seed is None:
            self._seeded = False
        elif name == "n" and self.max_count > 1:
            self.max_count //= 2
        elif name == "stream" and self._streams and self._may_stream:
            self._streams = self._may_stream = False
        elif name not in self._refused and name == (
            "stream_options" if self._streams else "stream"
        ):
            self._refused.add(name)
            self._may_stream &= name != "stream"
        elif name == "backend" and not (
            query.extra or self.model.thinking_on or self.model.thinking_off
        ):
            self._speak("openai", f"{self.base_url}/v1", SERVERS["openai", "llama.cpp"])
        else:
            return False
        return True
