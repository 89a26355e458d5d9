"""The requests that each kind of server is sent, and how they adapt when it refuses a field."""

import itertools
import json

import pytest

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.keys import key_variable
from pipeline.backends.hosted.responses import advertised_limits
from pipeline.backends.model_entry import HostedModel
from tests.support.hosted_calls import KEY, PROMPT, entry, read
from tests.support.server import error, reply_body


def test_only_the_provider_gets_its_default_key_and_only_own_servers_get_seeds():
    def model(**fields):
        return HostedModel(backend="openai", model="m", **fields)

    own, hosted = "http://127.0.0.1:1/v1", "https://api.example.com/v1"
    assert [key_variable(model(base_url=url)) for url in (None, own, hosted)] == [
        "OPENAI_API_KEY",
        None,
        None,
    ]
    models = [model(), model(base_url=hosted), model(base_url=own), model(base_url=own, seed=False)]
    assert [Endpoint(m, None).request(PROMPT, 9).sends_seeds for m in models] == [
        False,
        False,
        True,
        False,
    ]


def request_of(model, switch="thinking_on"):
    """Return a request that is only built, never sent, and its cell's notes."""
    model = entry(model)
    endpoint, query = Endpoint(model, KEY), PROMPT._replace(extra=getattr(model, switch) or {})
    return endpoint.request(query, 9000), endpoint.notes(query)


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
    refusal = Failure(FailureKind.REFUSED, "no", fields=("min_p", "top_k"))
    endpoint.pin_distribution(PROMPT, None)
    assert endpoint.drop_unsupported_parameter(PROMPT, refusal)  # -1 means the same as 0
    assert not endpoint.drop_unsupported_parameter(PROMPT, refusal)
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
    endpoint.neutral_fields(PROMPT).match_stored(
        {"temperature": 1.0, "top_k": -1, "min_p": 0.0}, set()
    )

    assert endpoint.drop_unsupported_parameter(
        PROMPT, Failure(FailureKind.REFUSED, "no", fields=("backend",))
    )

    assert endpoint.request(PROMPT, 9).url.endswith("/v1/chat/completions")
    assert endpoint.default_sampling(PROMPT) == {"temperature": 1.0, "top_k": -1, "min_p": 0.0}
    assert not endpoint.drop_unsupported_parameter(
        PROMPT, Failure(FailureKind.REFUSED, "no", fields=("min_p",))
    )


def body_for(base_url, backend="openai", model="m", **fields):
    """Only built, never sent."""
    entry = HostedModel(backend=backend, model=model, base_url=base_url, **fields)
    return Endpoint(entry, KEY).request(PROMPT, 9).body


def test_each_server_gets_the_sampling_fields_that_it_reads():
    own = "http://127.0.0.1:1/v1"
    assert body_for(own)["repeat_penalty"] == body_for(own)["repetition_penalty"] == 1
    assert "repeat_penalty" not in body_for(own, server="vllm")
    assert "top_k" not in body_for("https://api.groq.com/openai/v1")
    routed = body_for("https://openrouter.ai/api/v1", extra={"provider": {"order": ["x"]}})
    assert routed["provider"]["require_parameters"] is True
    assert body_for(own, "anthropic").items() >= {"temperature": 1, "top_k": 0, "top_p": 1}.items()
    assert "temperature" not in body_for(own, "anthropic", "claude-sonnet-4-6")
    assert body_for(None, "gemini")["generationConfig"]["topP"] == 1
    assert "topP" not in body_for(None, "gemini", rejects=["top_p"])["generationConfig"]
    headers = {"x-ratelimit-limit-requests": "14400", "x-ratelimit-limit-tokens": "6000"}
    assert advertised_limits(headers, requests_are_daily=True) == {"tokens": 6000}


def refusal(status, message):
    with pytest.raises(Failure) as raised:
        read("openai", {"error": {"message": message}}, status)
    return raised.value


def test_one_cells_refusal_leaves_the_others_sampler_alone():
    entry = HostedModel(
        backend="openai", model="m", server="openrouter", base_url="http://127.0.0.1:1"
    )
    endpoint, not_thinking = (
        Endpoint(entry, None),
        PROMPT._replace(extra={"reasoning": {"enabled": False}}),
    )
    lacking = refusal(404, "No endpoints found that can handle the requested parameters.")
    while endpoint.drop_unsupported_parameter(not_thinking, lacking):
        pass
    assert len(endpoint.notes(not_thinking)) == 5
    assert (endpoint.notes(PROMPT), endpoint.request(PROMPT, 9).body["top_k"]) == ([], 0)

    assert endpoint.drop_unsupported_parameter(
        PROMPT, refusal(400, "Requests with max_tokens > 4096 must have stream=true")
    )
    assert endpoint.request(PROMPT, 9).body["stream"] is True
