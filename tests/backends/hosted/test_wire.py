"""The wire formats against the official SDKs, and what each kind of response means."""

import asyncio
import json

import anthropic
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from google import genai
from multidict import CIMultiDict
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.body import Body
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.http import Caller, open_session
from pipeline.backends.hosted.keys import key_variable
from pipeline.backends.hosted.responses import advertised_limits, interpret
from pipeline.backends.hosted.wire import WIRES
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.protocol import Query, make_reply
from pipeline.study.load import load_study
from storage.schema import opening
from tests.support.server import reply_body

KEY = "key-0123456789"
PROMPT = Query(opening("Be brief.", "Pick."), "", {}, {})
PRESETS = {model.name: model for model in load_study("essay").study.models}


def call(model, prompt=PROMPT, count=1):
    async def calling():
        async with open_session() as session:
            request = Endpoint(HostedModel(**model), KEY).request(prompt, 9000)
            return (await Caller(session, request).call(count))[0]

    return asyncio.run(calling())


def assert_same_request(server, *headers):
    ours, theirs = server.calls["m"]
    assert ours.request.path == theirs.request.path
    assert [ours.headers[name] for name in headers] == [theirs.headers[name] for name in headers]
    return ours.body, theirs.body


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
    with_temperature = WIRES["anthropic"].headers(KEY, PROMPT._replace(sampling={"temperature": 1}))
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


def read(backend, body, status=200, headers=None):
    (received := Body(WIRES[backend])).feed(json.dumps(body).encode())
    return interpret(received, status, CIMultiDict(headers or {}))


def choice(finish="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish}]}


THOUGHT, ANSWER = {"text": "hm", "thought": True}, {"text": "red"}


@pytest.mark.parametrize(
    ("backend", "body", "expected"),
    [
        ("openai", choice(content="red", reasoning="hm"), ("ok", "red", "hm")),
        ("openai", choice(content="red", reasoning_content="hm"), ("ok", "red", "hm")),
        ("openai", choice("length", content="<think>hm"), ("truncated", "", "hm")),
        ("openai", choice(content=None, refusal="No."), ("refused", "No.", None)),
        ("openai", choice("content_filter", content=None), ("blocked", "", None)),
        (
            "anthropic",
            {
                "content": [
                    {"type": "thinking", "thinking": "hm"},
                    {"type": "text", "text": "red"},
                ],
                "stop_reason": "end_turn",
            },
            ("ok", "red", "hm"),
        ),
        ("anthropic", {"content": [], "stop_reason": "refusal"}, ("refused", "", None)),
        ("anthropic", {"content": [], "stop_reason": "max_tokens"}, ("truncated", "", None)),
        (
            "gemini",
            {"candidates": [{"content": {"parts": [THOUGHT, ANSWER]}, "finishReason": "STOP"}]},
            ("ok", "red", "hm"),
        ),
        ("gemini", {"candidates": [{"finishReason": "MAX_TOKENS"}]}, ("truncated", "", None)),
        ("gemini", {"candidates": [{"finishReason": "SAFETY"}]}, ("blocked", "", None)),
        ("gemini", {"promptFeedback": {"blockReason": "OTHER"}}, ("blocked", "", None)),
    ],
)
def test_each_kind_of_reply_is_a_sample_with_its_own_status(backend, body, expected):
    assert read(backend, body).replies[0][:3] == expected


@pytest.mark.parametrize("candidates", [5, 105])
def test_gemini_thinking_is_billed_once(candidates):
    usage = {
        "promptTokenCount": 20,
        "candidatesTokenCount": candidates,
        "thoughtsTokenCount": 100,
        "totalTokenCount": 125,
    }
    assert (
        read(
            "gemini", {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}
        ).output_tokens
        == 105
    )


def quota(window):
    return {
        "message": "You exceeded your current quota",
        "details": [{"violations": [{"quotaId": f"Requests{window}"}]}],
    }


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"code": "rate_limit_exceeded"}, Kind.THROTTLED),
        (429, {"type": "insufficient_quota"}, Kind.MODEL_STOPPED),
        (429, {"message": "Request too large for gpt on tokens per min"}, Kind.CAP_TOO_HIGH),
        (429, quota("PerMinute"), Kind.THROTTLED),
        (429, quota("PerDay"), Kind.MODEL_STOPPED),
        (429, {"message": "Quota exceeded, limit: 0, model: x"}, Kind.MODEL_STOPPED),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, Kind.MODEL_STOPPED),
        (400, {"message": "You have reached your specified API usage limits"}, Kind.MODEL_STOPPED),
        (400, {"details": [{"reason": "API_KEY_INVALID"}]}, Kind.MODEL_STOPPED),
        (400, {"message": "temperature is unsupported"}, Kind.REFUSED),
        (402, {}, Kind.MODEL_STOPPED),
        (403, {"message": "flagged by moderation"}, Kind.REFUSED),
        (409, {}, Kind.UNAVAILABLE),
        (529, {"type": "overloaded_error"}, Kind.UNAVAILABLE),
        (504, {}, Kind.UNUSABLE),
        (200, {"code": 429}, Kind.THROTTLED),
        (200, {"code": 401}, Kind.MODEL_STOPPED),
        (200, "oops", Kind.UNAVAILABLE),
    ],
)
def test_errors_are_classed_by_status_and_body(status, error, kind):
    with pytest.raises(Failure) as raised:
        read("openai", choice(content="red") | {"error": error}, status)
    assert raised.value.kind is kind


@pytest.mark.parametrize(
    "body",
    [
        [],
        None,
        {},
        choice("error", content="red"),
        choice(None),
        choice(content=5),
        {"candidates": [{}]},
    ],
)
@pytest.mark.parametrize("backend", WIRES)
def test_a_200_that_holds_no_reply_is_no_sample(backend, body):
    with pytest.raises(Failure):
        read(backend, body)


def test_headers():
    with pytest.raises(Failure, match="response cache"):
        read("openai", choice(content="red"), headers={"X-OpenRouter-Cache-Status": "HIT"})
    with pytest.raises(Failure) as raised:
        read("openai", {}, 500, {"x-should-retry": "false"})
    assert raised.value.kind is Kind.REFUSED
    headers = {"x-ratelimit-limit-requests": "600", "x-ratelimit-limit-tokens": "nan"}
    assert advertised_limits(headers) == {"requests": 600}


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
    assert [Endpoint(m, None).request(PROMPT, 9).seeded for m in models] == [
        False,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("text", "opened", "answer", "reasoning"),
    [
        ("<think>a</think>b", False, "b", "a"),
        ("a</think>b", False, "b", "a"),
        ("a</think>b", True, "b", "a"),
        ("Answer: a", True, "", "Answer: a"),
        ("b<think>a</think>c<think>d", False, "bc", "a\nd"),
        (
            "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b",
            False,
            "b",
            "a",
        ),
        ("<|channel|>analysis<|message|>Answer: a", False, "", "Answer: a"),
    ],
)
def test_reasoning_is_split_from_the_answer(text, opened, answer, reasoning):
    assert make_reply("ok", text, "stop", opened=opened)[1:3] == (answer, reasoning)
