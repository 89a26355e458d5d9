"""What a call costs, by its tier and its usage."""

import pytest

from pipeline.backends.hosted.pricing import pricing_of, worst_usd
from pipeline.backends.protocol import Usage
from storage.reader import Store
from storage.runs import total_spend
from tests.support.hosted_calls import entry
from tests.support.server import reply_body


@pytest.mark.parametrize(
    ("model", "usage", "usd"),
    [
        ("gpt-6-sol", Usage(1000, 1000), 0.012),
        ("gpt-6-sol", Usage(1000, 1000, tier="priority"), 0.024),
        ("gpt-6-sol", Usage(2000, 0, cache_write_tokens=2000), 0.005),
        ({"preset": "gpt-6-sol", "service_tier": "flex"}, Usage(1000, 1000), 0.006),
        ({"preset": "gpt-6-sol", "service_tier": "flex"}, Usage(1000, 1000, 0, "default"), 0.012),
        ({"preset": "gemini-4-neon", "extra": {"serviceTier": "flex"}}, Usage(1000, 1000), 0.009),
        ("claude-haiku-5-5", Usage(100_000, 1000), 0.0105),
        ("claude-haiku-5-5", Usage(200_000, 1000), 0.1025),
    ],
)
def test_what_a_call_costs(model, usage, usd):
    pricing = pricing_of(entry(model))
    assert pricing.usd(usage) == pytest.approx(usd)
    assert usage.tier or worst_usd(pricing.price, *usage[:2]) >= pricing.usd(usage)


def test_a_sweep_is_charged_by_the_tier_that_each_reply_names(project, server):
    def at_priority(call):
        body = reply_body("openai", call.model, ["red"]) | {"service_tier": "priority"}
        body["usage"]["prompt_tokens_details"] = {"cache_write_tokens": 20}
        return body

    def sometimes_flex(call):
        body = reply_body("gemini", call.model, ["red"])
        body["usageMetadata"] |= {"serviceTier": "flex"} if call.number % 2 else {}
        return body

    price = {"input": 1000, "output": 1000}
    models = [
        server.model("priority", at_priority, price=price),
        server.model("flex", sometimes_flex, "gemini", price=price, service_tier="flex"),
    ]
    project.write(models, samples=5, sampling={"max_tokens": 50})
    project.sweep("--models", "priority")
    store = Store(project.out)
    assert total_spend(store.runs(), store.catalog()).confirmed == pytest.approx(10 * 0.035 * 2)
    project.sweep("--models", "flex", "--batch")
    assert total_spend(store.runs(), store.catalog()).confirmed == pytest.approx(0.7 + 0.3 * 0.75)
    assert {call.body["serviceTier"] for call in server.calls["flex"]} == {"flex"}
