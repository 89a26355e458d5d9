"""What a hosted provider must declare, so that no other code needs to know its name.

A provider is an HTTP API, such as Chat Completions, which a study chooses with `backend:`. Several
kinds of server may speak one provider's API, each with its own quirks, which a `ServerProfile`
describes. To add a provider, subclass `HostedProvider` in `providers/` and list it in `registry.py`.

A "choice" is one of the replies in a response. A service tier is a speed of service with its own
price.

Loading a study imports every provider, so none may import an HTTP library when it is imported.
"""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol
from urllib.parse import urlsplit

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.protocol import Completion, Query
from pipeline.backends.providers.batch_api import BatchApi

CLIENT_ERRORS = range(400, 500)
NO_CREDIT_ADVICE = "credit or quota is used up; add some or wait, then run again"
BAD_KEY_ADVICE = "the key was refused; check it, and `api_key_env`"
NO_THINKING_ADVICE = "or run only variants with `thinking: false`"


def unset_advice(setting: str) -> str:
    """Return how a study stops one sampling setting from being sent to a model."""
    return f"give this model `sampling: {{{setting}: null}}`"


class Router(Protocol):
    """How to steer a server that routes calls among hosts, which may run different builds."""

    def names_one_host(self, extra: dict[str, Any]) -> bool:
        """Return whether these request fields already choose a single host."""

    def pin_host(self, extra: dict[str, Any], host: str | None) -> dict[str, Any]:
        """Return these request fields, changed to allow only `host` or the one that they name."""


@dataclass(frozen=True, kw_only=True)
class ServerProfile:
    """The capabilities and quirks of one kind of server."""

    # How it is recognised when the study gives no `server:`.
    host_suffixes: tuple[str, ...] = ()
    has_query_in_address: bool = False  # any address with a query is taken to be this server's

    needs_base_url: bool = True  # a study that names it must give its address too
    self_hosted: bool = False  # users run it themselves
    # A reply can be made to begin with given text. The exact method uses that to read each answer
    # option's probability.
    supports_prefill: bool = False
    supports_batches: bool = False
    # An address with one of these in it is taken to have no batch API, whatever `server:` says.
    no_batches_if_address_has: tuple[str, ...] = ()

    # The sampling fields that make it sample the model's whole distribution. Each is sent unless
    # the study sets it. If the server refuses one of a field's values, the next is tried.
    neutral: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict)  # further fields of every request
    key_header: str | None = None  # carries the key, in place of the provider's usual header
    key_prefix: str = ""  # comes before the key in that header
    uses_max_completion_tokens: bool = False  # as its name for `max_tokens`
    # The service tier to ask for if the study names none, since an account's default may cost more.
    default_tier: str | None = None
    prices_tiers_alike: bool = False  # every service tier has the standard price

    counts_cap: bool = False  # its token rate limit counts all of `max_tokens`, used or not
    limits_requests_daily: bool = False  # its rate-limit header counts requests a day
    names_deployments: bool = False  # `model` is a name that the user chose, not a model's id
    limits_sampling_while_reasoning: bool = False  # it refuses `temperature` and `top_p` then
    uses_chat_templates: bool = False  # a model's template may leave out some messages
    router: Router | None = None  # set if it passes each call on to one of several hosts


# Sampling fields at the values that leave a distribution unchanged, for `ServerProfile.neutral`.
NEUTRAL_TOP_P: dict[str, list[Any]] = {"top_p": [1.0]}
NEUTRAL_STANDARD_FIELDS: dict[str, list[Any]] = {"temperature": [1.0], **NEUTRAL_TOP_P}
NEUTRAL_TOP_K: dict[str, list[Any]] = {"top_k": [0, -1]}

# The clouds that serve several providers' APIs.
AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
BEDROCK_HOSTS = (".api.aws",)


class ProtocolSwitch(NamedTuple):
    """A server that answers in this provider's format, but must be called in another's."""

    server_header: str  # the `Server` header of its responses, by which it is recognised
    problem: str  # the message for when the switch cannot be made
    backend: str  # the provider to switch to
    server: str  # the server's name among that provider's servers
    path: str  # is added to the base URL


class ErrorRule(NamedTuple):
    """What an error response means, if it has one of these statuses and matches the pattern."""

    statuses: Container[int]
    pattern: str  # a regular expression, sought in the response's text in any case
    outcome: FailureKind | str  # the kind of failure, or the status of a reply that it stands for
    advice: str = ""  # is put before the server's own message
    # The request fields to try doing without, besides those that the error's message names.
    blames: tuple[str, ...] = ()


@dataclass
class StreamedChoice:
    """How one choice's text arrived in a stream, which shows whether the stream was sound."""

    pieces: list[str] = field(default_factory=list)  # of its answer, without any reasoning
    finish_count: int = 0  # how many events gave it a finish reason
    # Its text came twice in one event, or went on after its end. So two choices shared its index.
    has_two_sources: bool = False


class StreamAssembler(Protocol):
    """Joins the events of one streamed response."""

    def add(self, event: Any) -> None:
        """Take in the next event, as decoded JSON."""

    def response(self) -> dict[str, Any]:
        """Return the JSON that the response would have had if it had not been streamed."""

    def choices(self) -> list[StreamedChoice]:
        """Return how each choice's text arrived."""


class HostedProvider(ABC):
    """One provider's capabilities and wire format. It has no state, and sends nothing itself.

    The defaults are those of a provider with no optional feature. A method that reads a response
    need not check its shape: the caller turns a KeyError, a TypeError or their like into a Failure.
    """

    name: ClassVar[str]  # the value of `backend:` that chooses it
    display_name: ClassVar[str]  # for messages
    base_url: ClassVar[str]
    key_variable: ClassVar[str]  # the environment variable that holds its key by default

    supports_multiple_choices: ClassVar[bool] = False  # several samples from one request
    supports_seeds: ClassVar[bool] = False  # in a top-level `seed` field
    supports_streaming: ClassVar[bool] = False
    max_tokens_is_optional: ClassVar[bool] = False
    batch_api: ClassVar[BatchApi | None] = None
    tier_field: ClassVar[str | None] = None  # the request field that chooses a service tier
    # Each service tier's price, as a multiple of the standard price.
    tier_rates: ClassVar[Mapping[str, float]] = {}

    servers: ClassVar[Mapping[str, ServerProfile]] = {}  # those that `server:` can name
    unknown_server: ClassVar[ServerProfile] = ServerProfile()  # for any server not in `servers`
    # Neutral fields that only some servers have. A server that refuses such a field lacks the
    # feature, so nothing is lost by leaving the field out.
    server_specific_fields: ClassVar[frozenset[str]] = frozenset()
    protocol_switch: ClassVar[ProtocolSwitch | None] = None

    # The rules for its own errors. Gateways pass those errors on in other providers' formats, so the
    # rules are applied to every provider's responses.
    error_rules: ClassVar[tuple[ErrorRule, ...]] = ()
    # Each header that states a limit for a minute, and what that limit counts.
    rate_limit_headers: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def url(self, base_url: str, model_id: str, *, stream: bool) -> str:
        """Return the address to post a request to."""

    @abstractmethod
    def headers(self, key: str | None, query: Query) -> dict[str, str]:
        """Return the headers of a request, with the API key if there is one."""

    @abstractmethod
    def body(self, model_id: str, query: Query, max_tokens: int | None) -> dict[str, Any]:
        """Return the JSON body of a request for one sample."""

    @abstractmethod
    def token_counts(self, response: Any) -> tuple[Any, Any]:
        """Return a response's counts of input and output tokens. A missing count is None."""

    @abstractmethod
    def parse_response(self, response: Any) -> Completion:
        """Return the completion in the JSON of a successful response."""

    def with_choice_count(self, body: dict[str, Any], count: int) -> dict[str, Any]:
        """Return the body changed to ask for `count` samples."""
        return body

    def with_streaming(self, body: dict[str, Any], *, stream: bool) -> dict[str, Any]:
        """Return the body changed to say whether the reply should be streamed."""
        return body

    def new_stream(self) -> StreamAssembler:
        """Return an assembler for one streamed response."""
        raise Failure(FailureKind.UNUSABLE, f"a stream from {self.display_name} cannot be read")

    def refused_settings(
        self, model_id: str, server: ServerProfile, sampling: dict[str, Any], extra: dict[str, Any]
    ) -> Iterator[str]:
        """Yield the cause and the fix for each setting that the server is known to refuse.

        `sampling` has the study's sampling settings, and `extra` its other request fields.
        """
        return iter(())

    def guess_server(self, base_url: str, model_id: str, *, self_hosted: bool) -> ServerProfile:
        """Return the profile for an address that belongs to none of `servers`."""
        return self.unknown_server

    def find_server(
        self, name: str | None, base_url: str, model_id: str, *, self_hosted: bool
    ) -> ServerProfile:
        """Return the profile of the server with this name or, with no name, at this address."""
        if name is not None:
            return self.servers.get(name, self.unknown_server)
        address = urlsplit(base_url)
        if address.query:
            with_query = (server for server in self.servers.values() if server.has_query_in_address)
            return next(with_query, self.unknown_server)
        for server in self.servers.values():
            if (address.hostname or "").endswith(server.host_suffixes):
                return server
        return self.guess_server(base_url, model_id, self_hosted=self_hosted)
