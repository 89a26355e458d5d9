"""Today's hosted models: their presets, headers, prices and default distributions."""

import itertools
import json

import anthropic
import pytest

import mindread
from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.pricing import tariff_of, worst_usd
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.protocol import Usage
from pipeline.study.load import load_study
from storage.reader import Store
from storage.spend import total_spend
from tests.backends.hosted.test_wire import KEY, PROMPT, call
from tests.sampling.hosted.test_servers import planned
from tests.support.server import error, reply_body
from tests.support.sweeps import COLOUR


def entry(model):
    return load_study({"samples": 1, "models": [model], "scenarios": [COLOUR]}).study.models[0]


def request_of(model, switch="thinking_on"):
    """Return a request that is only built, never sent, and its cell's notes."""
    model = entry(model)
    endpoint, query = Endpoint(model, KEY), PROMPT._replace(extra=getattr(model, switch) or {})
    return endpoint.request(query, 9000), endpoint.notes(query)


@pytest.mark.parametrize(
    ("preset", "can_stop_thinking"),
    [
        ("claude-haiku-5-5", True),
        ("claude-sonnet-5-5", True),
        ("claude-opus-5-5", False),
        ("gpt-6.1-terra", True),
        ("gpt-6-sol", True),
        ("gemini-4-hydrogen", False),
        ("gemini-4-neon", False),
        ("gemini-4-carbon", False),
    ],
)
def test_a_preset_runs_the_variants_that_its_model_can(preset, can_stop_thinking):
    assert len(planned(preset, ["default", "no_thinking"]).cells) == 1 + can_stop_thinking


def test_a_thinking_switch_that_the_model_refuses_is_refused_at_once():
    model = {"preset": "claude-sonnet-5-5", "thinking_off": {"thinking": {"type": "disabled"}}}
    with pytest.raises(mindread.InputError, match=r"refuses `thinking: \{type: disabled\}`"):
        planned(model, ["no_thinking"])


def test_openai_gets_the_whole_distribution_unless_it_is_reasoning():
    request, notes = request_of("gpt-6-luna", "thinking_off")
    assert (request.body["top_p"], request.body["service_tier"], notes) == (1, "default", [])
    for model in ("gpt-6-luna", {"backend": "openai", "model": "gpt-6-astra"}):
        request, notes = request_of(model)
        assert "top_p" not in request.body
        assert notes == ["the server's own default for `top_p` applies"]


@pytest.mark.parametrize(
    ("model", "fact"),
    [
        ("claude-haiku-4-5", "watermarks"),
        ({"backend": "anthropic", "model": "anthropic.claude-opus-5-5"}, "watermarks"),
        ("gemini-3.8-flash", "fixes this model's sampling"),
    ],
)
def test_what_cannot_be_turned_off_is_noted(model, fact):
    (note,) = request_of(model)[1]
    assert fact in note


def test_bedrock_is_called_as_its_sdk_calls_it(server):
    model = server.model("m", lambda _: "red", "anthropic", server="bedrock")
    call(model, PROMPT._replace(sampling={"temperature": 1}))
    client = anthropic.AnthropicBedrockMantle(
        api_key=KEY, base_url=model["base_url"], aws_region="us-east-1"
    )
    client.messages.create(model="m", messages=PROMPT.messages[1:], max_tokens=9)
    ours, theirs = server.calls["m"]
    assert ours.request.path == theirs.request.path
    assert ours.headers["Authorization"] == theirs.headers["Authorization"]

    address = "https://bedrock-mantle.us-east-1.api.aws/openai/v1"
    request, _ = request_of({"preset": "gpt-6-luna", "base_url": address}, "thinking_off")
    assert {"max_completion_tokens", "top_p"} <= request.body.keys() and "top_k" not in request.body


@pytest.mark.parametrize(
    ("headers", "problem"),
    [
        ({"Authorization": "Basic hunter2"}, "would be kept in the store"),
        ({"Helicone-Auth": "hunter2"}, "would be kept in the store"),
        ({"X-Gateway": "Basic hunter2hunter2"}, "would be kept in the store"),
        ({"X-Config": '{"api_key": "sk-hunter2hunter2hunter2"}'}, "would be kept in the store"),
        ({"X-Team": "a\r\nHost: hunter2"}, "one line of plain ASCII"),
        ({"X-Key: hunter2": "a"}, "only letters, digits and hyphens"),
        ({"X-Key": {"env": "sk-hunter2"}}, "not the key itself"),
        ({"content-length": 1}, "set already"),
    ],
)
def test_a_header_that_would_leak_or_break_a_call_is_refused(headers, problem):
    with pytest.raises(mindread.InputError, match=problem) as raised:
        entry({"preset": "claude-haiku-5-5", "headers": headers})
    assert "hunter2" not in str(raised.value)


def test_headers_are_sent_and_a_secret_one_is_never_stored(project, server):
    secret = "gateway-0123456789"
    headers = {"anthropic-workspace-id": "wrkspc_01", "Helicone-Auth": {"env": "GATEWAY_KEY"}}

    def echoing(call):
        return error(500, f"bad {secret}") if call.number == 0 else f"red, says {secret}"

    project.write([server.model("m", echoing, "anthropic", headers=headers)], samples=2)
    assert "no value for `Helicone-Auth` in GATEWAY_KEY" in project.sweep(status=2)
    project.environment["GATEWAY_KEY"] = f"session={secret}; region=eu"
    output = project.sweep(analyze=True)
    sent = server.calls["m"][-1].headers
    assert sent["anthropic-workspace-id"] == "wrkspc_01"
    assert sent["Helicone-Auth"] == f"session={secret}; region=eu"
    assert set(project.samples()["text"]) == {"red, says [key]"}
    stored = b"".join(file.read_bytes() for file in project.out.rglob("*") if file.is_file())
    assert secret.encode() not in stored and secret not in output
    assert "sends the key in GATEWAY_KEY" in project.mindread("sweep", project.out, status=2)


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
    tariff = tariff_of(entry(model))
    assert tariff.usd(usage) == pytest.approx(usd)
    assert usage.tier or worst_usd(tariff.price, *usage[:2]) >= tariff.usd(usage)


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


def test_a_router_is_held_to_one_host_over_all_sweeps(project, server):
    either = {"provider": {"only": ["alibaba", "deepinfra"]}}
    hosts = itertools.cycle(["Alibaba", "DeepInfra"])

    def routing(call):
        if call.number == 0:  # a sample, which names no host
            return error(400, "Output data may contain inappropriate content.")
        asked = call.body["provider"]
        is_held = asked.get("allow_fallbacks") is False
        host = asked["order"][0] if is_held else next(hosts)
        return reply_body("openai", "m", [f"red, from {host}"]) | {"provider": host}

    project.write([server.model("m", routing, server="openrouter", extra=either)], samples=10)
    project.sweep()
    project.sweep("--samples", 15, analyze=True)
    assert project.samples().filter(status="ok")["text"].to_list() == ["red, from Alibaba"] * 29
    assert len(server.calls["m"]) == 30
    assert "served by Alibaba" in project.table("kl")["note"].item()


def test_a_field_is_not_withdrawn_once_a_sample_was_drawn_with_it(server):
    endpoint = Endpoint(HostedModel(**server.model("m", None, server="vllm")), None)
    refusal = Failure(Kind.REFUSED, "no", fields=("min_p", "top_k"))
    endpoint.answered(PROMPT, None)
    assert endpoint.concede(PROMPT, refusal)  # -1 means the same as 0
    assert not endpoint.concede(PROMPT, refusal)
    assert endpoint.request(PROMPT, 9).body.items() >= {"min_p": 0, "top_k": -1}.items()


def test_a_top_up_sends_neither_more_nor_fewer_fields(project, server):
    def refusing(field):
        return lambda call: error(400, f"no {field}") if field in call.body else "red"

    project.write([server.model("m", refusing("min_p"))], samples=2)
    project.sweep()
    server.model("m", refusing("nothing"))
    assert "would differ in min_p" in project.sweep("--samples", 3)
    assert not any("min_p" in call.body for call in server.calls["m"])
    server.model("m", refusing("top_p"))
    assert "stored samples were drawn with `top_p`" in project.sweep("--samples", 4, status=1)
    project.assert_whole(3)


@pytest.mark.parametrize(
    ("version", "cache", "is_seeded"),
    [
        ("0.32.0+cpu", 'block_size="32"', False),
        ("0.32.0", 'block_size="128"', False),
        ("0.32.0", 'block_size="16",kv_cache_memory_bytes="None"', True),
        ("0.36.0+cpu", 'block_size="128"', True),
    ],
)
def test_seeds_are_left_out_only_where_they_crash_vllm(project, server, version, cache, is_seeded):
    server.pages["/version"] = json.dumps({"version": version})
    server.pages["/metrics"] = f"vllm:cache_config_info{{{cache}}} 1.0"
    project.write([server.model("m", lambda call: ["red"] * call.count)], samples=2)
    project.sweep()
    project.assert_whole(2)
    assert {"seed" in call.body for call in server.calls["m"]} == {is_seeded}


def test_a_top_up_keeps_its_fields_when_llama_cpp_is_moved_to_its_other_protocol():
    model = HostedModel(backend="anthropic", model="m", base_url="http://127.0.0.1:1")
    endpoint = Endpoint(model, None)
    endpoint.neutral_fields(PROMPT).keep({"temperature": 1.0, "top_k": -1, "min_p": 0.0}, set())

    assert endpoint.concede(PROMPT, Failure(Kind.REFUSED, "no", fields=("backend",)))

    assert endpoint.request(PROMPT, 9).url.endswith("/v1/chat/completions")
    assert endpoint.default_sampling(PROMPT) == {"temperature": 1.0, "top_k": -1, "min_p": 0.0}
    assert not endpoint.concede(PROMPT, Failure(Kind.REFUSED, "no", fields=("min_p",)))
