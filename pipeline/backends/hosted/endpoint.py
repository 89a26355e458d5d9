"""One hosted model's address and key, and the requests that its server will accept."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from pipeline.backends.failure import Failure
from pipeline.backends.hosted.neutral import NeutralFields
from pipeline.backends.hosted.pricing import Tariff, tariff_of
from pipeline.backends.hosted.servers import SERVERS, Server, address_of, is_self_hosted, server_of
from pipeline.backends.hosted.wire import WIRES
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.model_facts import preset_notes, reasons
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS, Query, merged

HOST = "host"  # among a cell's default sampling fields: the host that its router is held to


@dataclass(frozen=True)
class Request:
    """What a worker needs to call for one prompt."""

    backend: str
    url: str
    body: dict[str, Any]
    max_count: int
    max_tokens: int
    seeded: bool
    may_drop_seeds: bool  # since the study did not ask for them
    timeout_s: float
    may_serve: tuple[str, ...]  # the model's names; none if it cannot be checked
    host: str | None  # that a router must pass it to
    normal_ends: tuple[str, ...]
    counted_tokens: int  # for each sample, against the token limit, however few it uses
    requests_are_daily: bool
    tariff: Tariff | None
    templated: tuple[str, ...]  # its parts that a chat template may drop: `system` and `prefill`
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    proxy: str | None = field(repr=False)


class Endpoint:
    def __init__(
        self, model: HostedModel, key: str | None, secret_headers: Mapping[str, str] | None = None
    ) -> None:
        self.model, self.key = model, key
        self.base_url = address_of(model)
        self.self_hosted = is_self_hosted(model, self.base_url)
        self.max_count = model.samples_per_request
        self.tariff = tariff_of(model)
        plain_headers = {
            name: text for name, text in model.headers.items() if isinstance(text, str)
        }
        self._headers = plain_headers | dict(secret_headers or {})
        self.secrets = _secrets(key, (secret_headers or {}).values())
        self._streams = bool(model.stream)
        self._may_stream = model.stream is None
        self._refused: set[str] = set()  # of `stream`, `stream_options` and `service_tier`
        address = urlsplit(self.base_url)
        self._proxy = None if proxy_bypass(address.netloc) else getproxies().get(address.scheme)
        if self._proxy and "://" not in self._proxy:
            self._proxy = f"http://{self._proxy}"
        self._neutral: dict[str, NeutralFields] = {}
        self._earlier_neutral: dict[str, NeutralFields] = {}
        self._use_protocol(model.backend, self.base_url, server_of(model, self.base_url))
        # Unless the study chooses one, a router is held to the host of its first reply.
        self.awaits_host = self.server.routes and not _names_one_host(model.extra)
        self.host: str | None = None

    def request(self, query: Query, max_tokens: int | None, whole: bool = False) -> Request:
        model, server = self.model, self.server
        streams = self._streams and not whole
        base, _, url_query = self._address.partition("?")
        url = WIRES[self._backend].url(base, model.model, streams)
        complete = query._replace(sampling=self.neutral_fields(query).sent() | query.sampling)
        return Request(
            backend=self._backend,
            url=f"{url}?{url_query}" if url_query else url,
            body=self._body(complete, max_tokens, streams),
            max_tokens=max_tokens or DEFAULT_MAX_TOKENS,
            max_count=self.max_count,
            seeded=self._seeded,
            may_drop_seeds=self._seeded and model.seed is None,
            timeout_s=model.timeout_s,
            may_serve=tuple(model.served_as or [model.model] * (not server.names_deployments)),
            host=self.host,
            normal_ends=tuple(model.normal_ends),
            counted_tokens=(max_tokens or 0) * server.counts_cap,
            requests_are_daily=server.limits_requests_daily,
            tariff=self.tariff,
            templated=self._templated(query),
            headers=self._all_headers(complete),
            secrets=self.secrets,
            proxy=self._proxy,
        )

    def neutral_fields(self, query: Query) -> NeutralFields:
        """They are kept apart for each thinking switch, since that may be why one is refused."""
        if (switch := repr(query.extra)) not in self._neutral:
            server, model = self.server, self.model
            offered = {k: values for k, values in server.neutral.items() if k not in model.rejects}
            if server.limits_sampling_while_reasoning and reasons(model.model, query.extra):
                offered = {name: [] for name in offered}
            self._neutral[switch] = NeutralFields(offered)
            if switch in self._earlier_neutral:
                self._neutral[switch].keep_as(self._earlier_neutral[switch])
        return self._neutral[switch]

    def default_sampling(self, query: Query) -> dict[str, Any]:
        """Return all that shapes the distribution and is our choice, not the study's."""
        sent = self.neutral_fields(query).sent()
        fields = {name: sent[name] for name in sent if not query.sets(name)}
        return fields | ({HOST: self.host} if self.host else {})

    def notes(self, query: Query) -> list[str]:
        """Return what a reader of the cell should know about the distribution that was sampled."""
        notes = list(self.model.notes or preset_notes(self.model.model))
        for name in self.neutral_fields(query).left_to_the_server():
            if not query.sets(name):
                notes.append(f"the server's own default for `{name}` applies")
        return notes

    def answered(self, query: Query, host: str | None) -> bool:
        """Hold later requests to this one's distribution. Return whether that changes them.

        `host` is None if the reply was an error that stands for one, and so cannot name its host.
        """
        self.neutral_fields(query).fix(self.default_sampling(query))
        if not self.awaits_host or host is None:
            return False
        self.awaits_host, self.host = False, host or None
        return bool(host)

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

    def _body(self, query: Query, max_tokens: int | None, streams: bool) -> dict[str, Any]:
        model, server, wire = self.model, self.server, WIRES[self._backend]
        extra = merged(dict(server.extra), query.extra)
        if self.host:
            extra = merged(extra, {"provider": {"order": [self.host], "allow_fallbacks": False}})
        elif server.routes and _names_one_host(extra):
            extra = merged({"provider": {"allow_fallbacks": False}}, extra)
        body = wire.body(model.model, query._replace(extra=extra), max_tokens)
        if tier := model.service_tier or server.default_tier:
            body = wire.with_tier(body, tier)
        if self._renames_cap and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if streams:
            body = wire.streamed(body)
        elif model.base_url and self._backend != "gemini":  # some servers stream unless told not to
            body["stream"] = False
        return {name: value for name, value in body.items() if name not in self._refused}

    def _all_headers(self, query: Query) -> dict[str, str]:
        server = self.server
        headers = WIRES[self._backend].headers(None if server.key_header else self.key, query)
        if server.key_header and self.key:
            headers[server.key_header] = server.key_prefix + self.key
        replaced = {name.lower() for name in self._headers}
        headers = {name: value for name, value in headers.items() if name.lower() not in replaced}
        return headers | self._headers | {"Content-Type": "application/json"}

    def _templated(self, query: Query) -> tuple[str, ...]:
        parts = {"system": query.messages[0]["role"] == "system", "prefill": bool(query.prefill)}
        return tuple(part for part in parts if parts[part] and self.server.uses_chat_templates)

    def _use_protocol(self, backend: str, address: str, server: Server) -> None:
        model = self.model
        self._backend, self._address, self.server = backend, address, server
        self._seeded = backend == "openai" and (
            self.self_hosted if model.seed is None else model.seed
        )
        self._renames_cap = server.renames_cap
        self._earlier_neutral, self._neutral = self._neutral, {}

    def _withdraw(self, name: str, query: Query) -> bool:
        if self.neutral_fields(query).withdraw(name):
            return True
        if name == "whole":
            return self.begin_streaming()
        if name == "max_tokens" and not self._renames_cap:
            self._renames_cap = True
        elif name == "seed" and self._seeded and self.model.seed is None:
            self._seeded = False
        elif name == "n" and self.max_count > 1:
            self.max_count //= 2
        elif name == "stream" and self._streams and self._may_stream:
            self._streams = self._may_stream = False
        elif name not in self._refused and name in self._optional_fields():
            self._refused.add(name)
            self._may_stream &= name != "stream"
        elif name == "backend" and not (
            query.extra or self.model.thinking_on or self.model.thinking_off
        ):
            self._use_protocol("openai", f"{self.base_url}/v1", SERVERS["openai", "llama.cpp"])
        else:
            return False
        return True

    def _optional_fields(self) -> list[str]:
        """Return the fields that we add of our own accord, and that have no effect on a reply."""
        names = ["stream_options" if self._streams else "stream"]
        if self.server.default_tier and not self.model.tier:
            names.append("service_tier")
        return names


def _names_one_host(extra: dict[str, Any]) -> bool:
    routing = extra.get("provider")
    lists = [routing.get("order"), routing.get("only")] if isinstance(routing, dict) else []
    return any(isinstance(hosts, list) and len(hosts) == 1 for hosts in lists)


def _secrets(key: str | None, header_values: Iterable[str]) -> tuple[str, ...]:
    """A server may echo any part of a header, such as its token without the scheme before it."""
    secrets = [key] if key else []
    for value in header_values:
        secrets += [value, *re.findall(r"""[^\s;,="']{9,}""", value)]
    return tuple(dict.fromkeys(secrets))
