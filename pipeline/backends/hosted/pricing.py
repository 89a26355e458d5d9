"""What a call costs, given its model's price, its service tier and its usage."""

from typing import NamedTuple

from pipeline.backends.hosted.servers import address_of, server_of
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.protocol import Query, Usage
from storage.schema import LongPromptPrice, Price

# For the chat template, and any system prompt that the provider adds.
_HIDDEN_INPUT_TOKENS = 256
# OpenAI writes long prompts to its cache unasked. It and Anthropic charge a quarter more for those.
_CACHE_WRITE_SURCHARGE = 0.25
_SHORTEST_CACHED_PROMPT = 1024


class Tariff(NamedTuple):
    """A price, and the multiples of it for the service tiers that a reply may name."""

    price: Price
    tier_rates: dict[str, float]

    def usd(self, usage: Usage) -> float:
        price = self.price.for_prompt(usage.input_tokens)
        if usage.tier in self.tier_rates:
            price = price.at_rate(self.tier_rates[usage.tier])
        billed_input = usage.input_tokens + _CACHE_WRITE_SURCHARGE * usage.cache_write_tokens
        return price.usd(billed_input, usage.output_tokens)


def tariff_of(model: HostedModel) -> Tariff | None:
    if (entry := model.price) is None:
        return None
    server = server_of(model, address_of(model))
    rates = server.tier_rates(model.backend)
    # With `auto`, the project's settings decide, so the dearest tier is reserved for.
    rate = max(rates.values(), default=1.0) if model.tier == "auto" else rates.get(model.tier or "")
    if model.base_url and not server.default_tier:
        rate = max(rate or 1.0, 1.0)  # it may ignore the tier, so only a reply can earn a discount
    long = LongPromptPrice(**entry.long_prompts.model_dump()) if entry.long_prompts else None
    return Tariff(Price(entry.input, entry.output, long, rate or 1.0), rates)


def price_of(model: HostedModel) -> Price | None:
    """Return the price at the service tier that the model asks for."""
    tariff = tariff_of(model)
    return tariff.price if tariff else None


def worst_tokens(query: Query) -> tuple[int, int]:
    # No tokeniser makes more than a token of a byte, and every cap covers thinking.
    return len(query.text.encode()) + _HIDDEN_INPUT_TOKENS, query.max_tokens


def worst_usd(price: Price, input_tokens: int, output_tokens: int) -> float:
    """Return the most that a call can cost if it uses no more tokens than these."""
    written = input_tokens if input_tokens >= _SHORTEST_CACHED_PROMPT else 0
    return Tariff(price, {}).usd(Usage(input_tokens, output_tokens, written))
