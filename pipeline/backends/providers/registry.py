"""The registry of hosted providers, and what is known from all of them together."""

from pipeline.backends.providers.anthropic import AnthropicProvider
from pipeline.backends.providers.base import HostedProvider, ServerProfile
from pipeline.backends.providers.gemini import GeminiProvider
from pipeline.backends.providers.openai.provider import OpenAIProvider

_REGISTERED: tuple[HostedProvider, ...] = (OpenAIProvider(), AnthropicProvider(), GeminiProvider())

# By the value of `backend:`.
PROVIDERS = {provider.name: provider for provider in _REGISTERED}
BATCH_APIS = {provider.name: provider.batch_api for provider in _REGISTERED if provider.batch_api}


def _servers_by_name() -> dict[str, ServerProfile]:
    """Return each server that any provider names, as the first such provider describes it."""
    servers: dict[str, ServerProfile] = {}
    for provider in _REGISTERED:
        for name, server in provider.servers.items():
            servers.setdefault(name, server)
    return servers


# By the value of `server:`. One server may speak several providers' formats, so a study may name
# any of these with any backend. Read from it only what is true of a server in every format.
NAMED_SERVERS = _servers_by_name()

# Every sampling field that we may send of our own accord, so that a server's defaults do not cut
# off the model's distribution.
NEUTRAL_FIELD_NAMES = frozenset(
    name
    for provider in _REGISTERED
    for server in (*provider.servers.values(), provider.unknown_server)
    for name in server.neutral
)
# Those of the fields above that only some servers have, such as llama.cpp's `mirostat`.
SERVER_SPECIFIC_FIELDS = frozenset(
    name for provider in _REGISTERED for name in provider.server_specific_fields
)
# Each provider's name for the request field that chooses a service tier.
TIER_FIELDS = tuple(provider.tier_field for provider in _REGISTERED if provider.tier_field)
PROVIDER_ERROR_RULES = tuple(rule for provider in _REGISTERED for rule in provider.error_rules)
# Each response header that states a rate limit, and what that limit counts, such as "tokens".
RATE_LIMIT_HEADERS = {
    header: counted
    for provider in _REGISTERED
    for header, counted in provider.rate_limit_headers.items()
}


def server_supports_batches(name: str | None, base_url: str | None) -> bool:
    """Return False if the server with this name or address is known to have no batch API."""
    if name is not None and not NAMED_SERVERS[name].supports_batches:
        return False
    for server in NAMED_SERVERS.values():
        if any(part in (base_url or "") for part in server.no_batches_if_address_has):
            return False
    return True
