"""Builds the requests for one hosted model, and adapts them to what its server will accept.

Besides what a study asks for, a request has fields that we add ourselves. Among them are the neutral
fields: sampling fields, such as `top_k: 0`, that stop a server's own defaults from cutting off the
distribution. When a server refuses something that we added, later requests go without it.

A thinking switch is the request fields that turn a model's reasoning on or off. It is part of a
query's `extra`. A failure "blames" the request fields that probably caused it. A pre-fill is text
that the reply is made to begin with.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from pipeline.backends.failure import BLAME_NOT_STREAMING, BLAME_WIRE_FORMAT, Failure
from pipeline.backends.hosted.neutral_fields import NeutralFields
from pipeline.backends.hosted.pricing import Pricing, pricing_of
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.model_facts import preset_notes, will_reason
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS, PINNED_HOST_KEY, Query, deep_merge
from pipeline.backends.providers.base import HostedProvider, ProtocolSwitch, ServerProfile
from pipeline.backends.providers.registry import PROVIDERS

# A run of at least nine characters in a secret header's value, which may be a token.
_TOKEN_IN_HEADER = re.compile(r"""[^\s;,="']{9,}""")


@dataclass(frozen=True)
class Request:
    """All that a worker needs in order to call a model for one prompt, and to check the response."""

    backend: str  # the provider whose wire format it is in
    url: str
    body: dict[str, Any]  # for one sample, with no seed
    max_count: int  # the most samples to ask for in one call
    max_tokens: int  # the cap on each reply, or our default cap if the body has none
    sends_seeds: bool  # each call gets a random seed
    # The study did not ask for seeds, so they are left out if they would crash the server.
    may_drop_seeds: bool
    timeout_s: float
    accepted_model_names: tuple[str, ...]  # what the server may say it ran; empty to accept any
    host: str | None  # the host that a router must pass it to
    protocol_switch: ProtocolSwitch | None  # a server that must not be called in this format
    normal_ends: tuple[str, ...]  # further finish reasons that the study accepts as normal
    counted_tokens: int  # the least that a sample counts against the server's token rate limit
    requests_are_daily: bool  # the server's rate-limit header counts requests a day, not a minute
    pricing: Pricing | None
    # The parts of the prompt that the server's chat template may drop: "system" and "prefill".
    template_parts: tuple[str, ...]
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)  # to redact from whatever the server sends back
    proxy: str | None = field(repr=False)


class Endpoint:
    """One hosted model's address and key, and what has been learned about its server."""

    def __init__(
        self, model: HostedModel, key: str | None, secret_headers: Mapping[str, str] | None = None
    ) -> None:
        secret_headers = secret_headers or {}
        self.model = model
        self.key = key
        self.base_url = model.address
        self.self_hosted = model.is_self_hosted
        self.max_count = model.samples_per_request  # the most samples to ask for in one call
        self.pricing = pricing_of(model)
        self.secrets = _secrets_to_redact(key, secret_headers.values())
        self._proxy = _proxy_for(self.base_url)
        self._study_headers = {
            name: value for name, value in model.headers.items() if isinstance(value, str)
        }
        self._study_headers.update(secret_headers)

        self._streams = bool(model.stream)
        # The study leaves `stream` unset, so streaming may be turned on or off as calls show need.
        self._streaming_is_our_choice = model.stream is None and model.provider.supports_streaming
        self._refused_fields: set[str] = set()  # from among `_optional_fields`
        # Both are keyed by the repr of a query's `extra`, which holds its thinking switch. The
        # second keeps the first's entries from before a change of wire format.
        self._neutral_fields: dict[str, NeutralFields] = {}
        self._neutral_fields_of_old_protocol: dict[str, NeutralFields] = {}
        self._use_protocol(model.provider, self.base_url, model.server_profile)

        # A router passes calls on to hosts that may run different builds of a model. Unless the
        # study chooses a host, it is pinned to the host of its first reply. While `awaits_host` is
        # set, sampling/hosted/health.py allows only one call at a time.
        router = self.server.router
        self.awaits_host = router is not None and not router.names_one_host(model.extra)
        self.host: str | None = None  # the host that it is pinned to, once there is one

    def request(self, query: Query, max_tokens: int | None, never_stream: bool = False) -> Request:
        """Return the request to send for this query now.

        With `max_tokens` of None, the request has no cap. With `never_stream`, the reply is asked
        for in one piece.
        """
        model = self.model
        streams = self._streams and not never_stream
        sampling = self.neutral_fields(query).values_to_send() | query.sampling
        full_query = query._replace(sampling=sampling)
        return Request(
            backend=self._provider.name,
            url=self._url(streams),
            body=self._body(full_query, max_tokens, streams),
            max_count=self.max_count,
            max_tokens=max_tokens or DEFAULT_MAX_TOKENS,
            sends_seeds=self._sends_seeds,
            may_drop_seeds=self._sends_seeds and model.seed is None,
            timeout_s=model.timeout_s,
            accepted_model_names=self._accepted_model_names(),
            host=self.host,
            protocol_switch=self._provider.protocol_switch,
            normal_ends=tuple(model.normal_ends),
            counted_tokens=(max_tokens or 0) if self.server.counts_cap else 0,
            requests_are_daily=self.server.limits_requests_daily,
            pricing=self.pricing,
            template_parts=self._parts_a_template_may_drop(query),
            headers=self._headers(full_query),
            secrets=self.secrets,
            proxy=self._proxy,
        )

    def neutral_fields(self, query: Query) -> NeutralFields:
        """Return the neutral fields for the queries that have this query's thinking switch.

        They are kept apart for each switch, since thinking may be why a field is refused.
        """
        thinking_switch = repr(query.extra)
        if thinking_switch not in self._neutral_fields:
            fields = NeutralFields(self._neutral_candidates(query))
            if thinking_switch in self._neutral_fields_of_old_protocol:
                fields.match_stored_from(self._neutral_fields_of_old_protocol[thinking_switch])
            self._neutral_fields[thinking_switch] = fields
        return self._neutral_fields[thinking_switch]

    def default_sampling(self, query: Query) -> dict[str, Any]:
        """Return the neutral fields that the study does not override, and any pinned host.

        These are all that shapes this query's distribution and is our choice, not the study's.
        """
        neutral_values = self.neutral_fields(query).values_to_send()
        fields = {
            name: value for name, value in neutral_values.items() if not query.has_setting(name)
        }
        if self.host:
            fields[PINNED_HOST_KEY] = self.host
        return fields

    def notes(self, query: Query) -> list[str]:
        """Return what a reader of the results should know about the distribution that was sampled."""
        notes = list(self.model.notes or preset_notes(self.model.model))
        for name in self.neutral_fields(query).left_to_the_server():
            if not query.has_setting(name):
                notes.append(f"the server's own default for `{name}` applies")
        return notes

    def pin_distribution(self, query: Query, host: str | None) -> bool:
        """Hold later requests to the fields and the host that a sample was just drawn with.

        `host` is None if the sample came from an error, such as a filter's block, which names no
        host. It is "" if a real reply named no host. Return whether later requests change.
        """
        self.neutral_fields(query).mark_fixed(self.default_sampling(query))
        if not self.awaits_host or host is None:
            return False
        self.awaits_host = False
        self.host = host or None
        return self.host is not None

    def begin_streaming(self) -> bool:
        """Stream from now on, unless the study or the server forbids it.

        This is for calls so long that a gateway might take them for dead. Return whether later
        requests change.
        """
        if self._streams or not self._streaming_is_our_choice:
            return False
        self._streams = True
        return True

    def drop_unsupported_parameter(self, query: Query, failure: Failure) -> bool:
        """Give up the first field that the failure blames and that the study did not ask for.

        Return whether there was such a field, so that a new request is worth trying.
        """
        for name in failure.fields:
            # A blamed `max_tokens` is only renamed, which is safe even if the study set it.
            is_ours_to_change = name == "max_tokens" or not query.has_setting(name)
            if is_ours_to_change and self._give_up(name, query):
                return True
        return False

    def lower_caps(self, query: Query) -> list[int | None]:
        """Return the values of `max_tokens` to try in turn if the server refuses our default.

        None stands for no cap at all. A cap that the study set is never lowered.
        """
        if "max_tokens" in query.sampling:
            return []
        caps: list[int | None] = [DEFAULT_MAX_TOKENS // divisor for divisor in (2, 4, 8)]
        if self.self_hosted and self._provider.max_tokens_is_optional:
            # With no cap, a self-hosted server allows all that is left of its context.
            caps.insert(0, None)
        return caps

    def _use_protocol(self, provider: HostedProvider, address: str, server: ServerProfile) -> None:
        """Build requests in this provider's wire format, for this address and kind of server."""
        self._provider = provider
        self._address = address
        self.server = server
        wants_seeds = self.self_hosted if self.model.seed is None else self.model.seed
        self._sends_seeds = provider.supports_seeds and wants_seeds
        self._uses_max_completion_tokens = server.uses_max_completion_tokens

    def _url(self, streams: bool) -> str:
        """Return the URL of a call, with any query of the base URL moved to its end."""
        base_url, _, url_query = self._address.partition("?")
        url = self._provider.url(base_url, self.model.model, stream=streams)
        return f"{url}?{url_query}" if url_query else url

    def _body(self, query: Query, max_tokens: int | None, streams: bool) -> dict[str, Any]:
        """Return the provider's request body, adjusted for this server."""
        provider = self._provider
        extra = deep_merge(dict(self.server.extra), query.extra)
        if self.server.router is not None:
            extra = self.server.router.pin_host(extra, self.host)
        body = provider.body(self.model.model, query._replace(extra=extra), max_tokens)

        tier = self.model.service_tier or self.server.default_tier
        if tier and provider.tier_field:
            body = {provider.tier_field: tier} | body  # a tier in the study's `extra` wins
        if self._uses_max_completion_tokens and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        # Some servers other than the provider's own stream unless they are told not to.
        if streams or self.model.base_url:
            body = provider.with_streaming(body, stream=streams)
        return {name: value for name, value in body.items() if name not in self._refused_fields}

    def _headers(self, query: Query) -> dict[str, str]:
        """Return the provider's headers and the key, overridden by the study's own headers."""
        server = self.server
        if server.key_header is None:
            headers = self._provider.headers(self.key, query)
        else:
            headers = self._provider.headers(None, query)
            if self.key:
                headers[server.key_header] = server.key_prefix + self.key
        overridden = {name.lower() for name in self._study_headers}
        headers = {name: value for name, value in headers.items() if name.lower() not in overridden}
        return headers | self._study_headers | {"Content-Type": "application/json"}

    def _accepted_model_names(self) -> tuple[str, ...]:
        """Return the names that the server may give for what it ran, or none if any will do."""
        if self.model.served_as:
            return tuple(self.model.served_as)
        if self.server.names_deployments:
            return ()
        return (self.model.model,)

    def _parts_a_template_may_drop(self, query: Query) -> tuple[str, ...]:
        """Return those of "system" and "prefill" that the query has, if the server uses templates."""
        if not self.server.uses_chat_templates:
            return ()
        parts = []
        if query.messages[0]["role"] == "system":  # a system message is always the first
            parts.append("system")
        if query.prefill:
            parts.append("prefill")
        return tuple(parts)

    def _neutral_candidates(self, query: Query) -> dict[str, Iterable[Any]]:
        """Return the values to try for each neutral field. A field with none is not sent."""
        model = self.model
        names = [name for name in self.server.neutral if name not in model.rejects]
        if self.server.limits_sampling_while_reasoning and will_reason(model.model, query.extra):
            return dict.fromkeys(names, ())
        return {name: self.server.neutral[name] for name in names}

    def _give_up(self, name: str, query: Query) -> bool:
        """Change later requests to avoid one blamed field. Return whether that was possible.

        The field may be dropped, renamed or given another value: `n`, for one, is halved. The two
        `BLAME_` markers turn on streaming and change the wire format.
        """
        if self.neutral_fields(query).drop_value(name):
            return True
        if name == BLAME_NOT_STREAMING:
            return self.begin_streaming()
        if name == BLAME_WIRE_FORMAT:
            return self._switch_protocol(query)

        if name == "max_tokens" and not self._uses_max_completion_tokens:
            self._uses_max_completion_tokens = True
        elif name == "seed" and self._sends_seeds and self.model.seed is None:
            self._sends_seeds = False
        elif name == "n" and self.max_count > 1:
            self.max_count //= 2
        elif name == "stream" and self._streams and self._streaming_is_our_choice:
            self._streams = False
            self._streaming_is_our_choice = False
        elif name in self._optional_fields() and name not in self._refused_fields:
            self._refused_fields.add(name)
            if name == "stream":  # the server refuses even `stream: false`, so never try to stream
                self._streaming_is_our_choice = False
        else:
            return False
        return True

    def _switch_protocol(self, query: Query) -> bool:
        """Change to the wire format in the provider's `protocol_switch`. Return whether it could."""
        switch = self.model.provider.protocol_switch
        # The study wrote these in the first provider's format, so they cannot be carried over.
        has_raw_fields = query.extra or self.model.thinking_on or self.model.thinking_off
        if switch is None or has_raw_fields:
            return False
        provider = PROVIDERS[switch.backend]
        self._use_protocol(provider, self.base_url + switch.path, provider.servers[switch.server])
        # The new format has other neutral fields, which must still match any stored samples.
        self._neutral_fields_of_old_protocol |= self._neutral_fields
        self._neutral_fields = {}
        return True

    def _optional_fields(self) -> list[str]:
        """Return the fields that we add of our own accord, and that have no effect on a reply."""
        names = ["stream_options" if self._streams else "stream"]
        if self.server.default_tier and self._provider.tier_field and not self.model.tier:
            names.append(self._provider.tier_field)
        return names


def _proxy_for(url: str) -> str | None:
    """Return the URL of the proxy that the environment sets for this address, if it sets one."""
    address = urlsplit(url)
    if proxy_bypass(address.netloc):
        return None
    proxy = getproxies().get(address.scheme)
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    return proxy


def _secrets_to_redact(key: str | None, header_values: Iterable[str]) -> tuple[str, ...]:
    """Return the key, the secret headers' values, and the tokens within those values.

    A server may echo any part of a header, such as its token without the scheme before it.
    """
    secrets = [key] if key else []
    for value in header_values:
        secrets += [value, *_TOKEN_IN_HEADER.findall(value)]
    return tuple(dict.fromkeys(secrets))
