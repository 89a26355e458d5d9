"""What a call costs, and the most that it could cost.

A service tier, such as `flex` or `priority`, is a speed of service that is billed at a multiple of
the standard price. A request may ask for one, and the response says which it was served at.
"""

from typing import NamedTuple

from pipeline.backends.model_entry import HostedModel
from pipeline.backends.protocol import Query, Usage
from storage.catalog import LongPromptPrice, Price

# An allowance for the chat template, and for any system prompt that the provider adds.
_HIDDEN_INPUT_TOKENS = 256
# OpenAI writes long prompts to its cache unasked. It and Anthropic charge a quarter more for the
# input tokens that are written to a cache.
_CACHE_WRITE_SURCHARGE = 0.25
_MIN_CACHED_PROMPT_TOKENS = 1024


class Pricing(NamedTuple):
    """A model's price at the tier that it asks for, and the multiples for other tiers."""

    price: Price
    tier_rates: dict[str, float]  # each tier's price, as a multiple of the standard price

    def usd(self, usage: Usage) -> float:
        """Return the cost of a call, at the tier that it was served at if that tier is known."""
        price = self.price.for_prompt(usage.input_tokens)
        if usage.tier in self.tier_rates:
            price = price.at_rate(self.tier_rates[usage.tier])
        billed_input = usage.input_tokens + _CACHE_WRITE_SURCHARGE * usage.cache_write_tokens
        return price.usd(billed_input, usage.output_tokens)


def pricing_of(model: HostedModel) -> Pricing | None:
    """Return how the model's calls are priced, or None if the study gives it no price."""
    entry = model.price
    if entry is None:
        return None
    server = model.server_profile
    tier_rates = {} if server.prices_tiers_alike else dict(model.provider.tier_rates)
    if model.tier == "auto":
        # The account's settings then decide, so the dearest tier is assumed.
        rate = max(tier_rates.values(), default=1.0)
    else:
        rate = tier_rates.get(model.tier or "", 1.0)
    if model.base_url and not server.default_tier:
        # A server other than the provider's own may ignore the tier. So a discount is counted only
        # once a response says that it was served at the cheaper tier.
        rate = max(rate, 1.0)
    long_prompts = None
    if entry.long_prompts is not None:
        long_prompts = LongPromptPrice(**entry.long_prompts.model_dump())
    return Pricing(Price(entry.input, entry.output, long_prompts, rate), tier_rates)


def price_of(model: HostedModel) -> Price | None:
    """Return the price at the service tier that the model asks for, or None if it has no price."""
    pricing = pricing_of(model)
    return pricing.price if pricing else None


def worst_tokens(query: Query) -> tuple[int, int]:
    """Return upper bounds on the input tokens and the output tokens of one sample."""
    # No tokeniser makes more than one token from a byte, and `max_tokens` always covers thinking.
    return len(query.text.encode()) + _HIDDEN_INPUT_TOKENS, query.max_tokens


def worst_usd(price: Price, input_tokens: int, output_tokens: int) -> float:
    """Return the most that a call can cost if it uses no more tokens than these."""
    cache_write_tokens = input_tokens if input_tokens >= _MIN_CACHED_PROMPT_TOKENS else 0
    usage = Usage(input_tokens, output_tokens, cache_write_tokens)
    return Pricing(price, tier_rates={}).usd(usage)  # `price` already has its tier's rate
