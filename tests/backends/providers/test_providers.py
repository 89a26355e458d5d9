"""Each provider's requests against those of its official SDK."""

import anthropic
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from google import genai
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.providers.registry import PROVIDERS
from pipeline.study.file.load import load_study
from tests.support.hosted_calls import KEY, PROMPT, assert_same_request, call, entry
from tests.support.server import reply_body

PRESETS = {model.name: model for model in load_study("essay").study.models}


def test_openai(server):
    model = server.model("m", lambda call: ["red"] * call.count)
    ours = call(model, count=2)
    theirs = openai.OpenAI(api_key=KEY, base_url=model["base_url"]).chat.completions.create(
        model="m", messages=PROMPT.messages, n=2, max_tokens=9000
    )
    our_body, their_body = assert_same_request(server, "Authorization")
    assert their_body.items() <= our_body.items()
    assert [reply.text for reply in ours.replies] == [c.message.content for c in theirs.choices]
    openai.types.chat.ChatCompletion.model_validate(reply_body("openai", "m", ["red"]))

    # Only built, never sent: the provider's own SDK knows each field.
    body = Endpoint(HostedModel(backend="openai", model="m"), KEY).request(PROMPT, 9000).body
    assert (
        TypeAdapter(CompletionCreateParamsNonStreaming).validate_python(body).keys() == body.keys()
    )
    assert body.keys() == {"model", "messages", "max_completion_tokens", "top_p", "service_tier"}


@pytest.mark.parametrize("preset", ["claude-haiku-4-5", "claude-sonnet-4-6"])
@pytest.mark.parametrize("switch", ["thinking_on", "thinking_off"])
def test_anthropic(server, preset, switch):
    model, thinking = (
        server.model(
            "m", lambda call: "red", "anthropic", rejects=["temperature", "top_p", "top_k"]
        ),
        getattr(PRESETS[preset], switch),
    )
    ours = call(model, PROMPT._replace(extra=thinking))
    theirs = anthropic.Anthropic(api_key=KEY, base_url=model["base_url"]).messages.create(
        model="m", system="Be brief.", messages=PROMPT.messages[1:], max_tokens=9000, **thinking
    )
    our_body, their_body = assert_same_request(server, "Authorization", "anthropic-version")
    assert our_body == their_body | {"stream": False}
    assert (
        TypeAdapter(MessageCreateParamsNonStreaming).validate_python(our_body).keys()
        == our_body.keys()
    )
    assert ours.replies[0].text == theirs.content[0].text
    anthropic.types.Message.model_validate(reply_body("anthropic", "m", ["red"]))
    with_temperature = PROVIDERS["anthropic"].headers(
        KEY, PROMPT._replace(sampling={"temperature": 1})
    )
    assert with_temperature["anthropic-version"] == "2023-06-01"


def test_gemini(server):
    model = server.model("m", lambda call: ["red"] * call.count, "gemini")
    thinking = PRESETS["gemini-3.5-flash-lite"].thinking_on
    ours = call(model, PROMPT._replace(extra=thinking, sampling={"top_p": 0.5}), count=2)
    config = {
        "system_instruction": "Be brief.",
        "top_p": 0.5,
        "candidate_count": 2,
        "max_output_tokens": 9000,
    }
    config["thinking_config"] = {"thinking_level": "medium", "include_thoughts": True}
    client = genai.Client(
        api_key=KEY,
        vertexai=False,
        http_options={"base_url": model["base_url"], "api_version": "v1beta"},
    )
    theirs = client.models.generate_content(model="m", contents="Pick.", config=config)

    our_body, their_body = assert_same_request(server, "x-goog-api-key")
    assert our_body.keys() == their_body.keys()
    assert our_body["contents"] == their_body["contents"]
    assert our_body["systemInstruction"]["parts"] == their_body["systemInstruction"]["parts"]
    parse = genai.types.GenerationConfig.model_validate
    assert parse(our_body["generationConfig"]) == parse(their_body["generationConfig"])
    assert len(ours.replies) == len(theirs.candidates) == 2
    genai.types.GenerateContentResponse.model_validate(reply_body("gemini", "m", ["red"]))


def request_of(model, switch="thinking_on"):
    """Return a request that is only built, never sent, and its cell's notes."""
    model = entry(model)
    endpoint, query = Endpoint(model, KEY), PROMPT._replace(extra=getattr(model, switch) or {})
    return endpoint.request(query, 9000), endpoint.notes(query)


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


def test_azure_and_foundry_are_called_as_their_sdks_call_them(server):
    model = server.model("m", lambda call: reply_body("openai", "gpt-6-luna", ["red"]))
    address = f"{server.url}/openai/deployments/m/chat/completions?api-version=2026-04-01"
    assert call(model | {"base_url": address}).served_model == "gpt-6-luna"
    client = openai.AzureOpenAI(api_key=KEY, azure_endpoint=server.url, api_version="2026-04-01")
    client.chat.completions.create(model="m", messages=PROMPT.messages, max_completion_tokens=9000)
    our_body, their_body = assert_same_request(server, "api-key")
    assert our_body == their_body | {"stream": False, "top_p": 1}
    assert {one.request.query_string for one in server.calls["m"]} == {"api-version=2026-04-01"}
    assert "Authorization" not in server.calls["m"][0].headers

    call(model := server.model("m", lambda call: "red", "anthropic", server="azure"))
    client = anthropic.AnthropicFoundry(api_key=KEY, base_url=model["base_url"])
    client.messages.create(model="m", messages=PROMPT.messages[1:], max_tokens=9)
    assert_same_request(server, "x-api-key")
