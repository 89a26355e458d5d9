"""A streamed reply reads as the whole one does, and no bytes can crash either reader."""

import asyncio
import json
import random

import anthropic
import openai
import pytest
from aiohttp import web
from google import genai
from hypothesis import given
from hypothesis import strategies as st

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.hosted.body import ResponseBody
from pipeline.backends.hosted.responses import read_completion
from pipeline.backends.providers.registry import PROVIDERS
from pipeline.sampling.hosted import health
from pipeline.sampling.messages import Outbox
from tests.support.hosted_calls import KEY, PROMPT, assert_same_request, call
from tests.support.server import reply_body
from tests.support.streams import EVENTS, as_stream

BACKENDS = pytest.mark.parametrize("backend", PROVIDERS)


def thoughtful(backend, text="Answer: crème 🍨", thought="Hm, <b>."):
    body = reply_body(backend, "m", [text] if backend == "anthropic" else [text, "blue"])
    if backend == "openai":
        body["choices"][0]["message"]["reasoning"] = thought
    elif backend == "anthropic":
        body["content"].insert(0, {"type": "thinking", "thinking": thought, "signature": ""})
    else:
        body["candidates"][0]["content"]["parts"].insert(0, {"text": thought, "thought": True})
    return body


def read_bytes(backend, data, chunk_size=1 << 20, status=200):
    body = ResponseBody(PROVIDERS[backend])
    for start in range(0, len(data), chunk_size):
        body.feed(data[start : start + chunk_size])
    return read_completion(body, status, {})


@BACKENDS
@given(st.text(), st.text(min_size=1), st.integers(1, 200))
def test_a_stream_in_any_chunks_reads_as_the_whole_reply(backend, text, thought, chunk_size):
    body = thoughtful(backend, text, thought)
    whole = read_bytes(backend, json.dumps(body).encode())
    assert read_bytes(backend, b": keep-alive\n\n" + as_stream(backend, body), chunk_size) == whole


def test_geminis_array_and_a_character_split_over_two_events():
    body = thoughtful("gemini", "ab\ud83c\udf68")  # cut after its third code unit
    for data in (json.dumps(list(EVENTS["gemini"](body))).encode(), as_stream("gemini", body)):
        assert read_bytes("gemini", data).replies[0].text == "ab🍨"


def test_a_whole_reply_as_one_event_is_read_once():
    whole = f"data: {json.dumps(reply_body('openai', 'm', ['red']))}\n\n".encode()
    pieces = as_stream("openai", reply_body("openai", "m", ["red"]))
    assert [read_bytes("openai", data).replies[0].text for data in (whole, pieces + whole)] == [
        "red"
    ] * 2


@BACKENDS
def test_a_stream_cut_anywhere_is_a_lost_call_or_else_whole(backend):
    data = as_stream(backend, body := thoughtful(backend))
    whole, outcomes = read_bytes(backend, json.dumps(body).encode()), set()
    for length in range(6, len(data)):
        try:
            outcomes.add(read_bytes(backend, data[:length]).replies == whole.replies)
        except Failure as failure:
            outcomes.add(failure.kind)
    assert outcomes == {True, FailureKind.BROKEN}


@BACKENDS
def test_an_error_in_mid_stream_is_a_call_that_may_have_been_billed(backend):
    begun = as_stream(backend, thoughtful(backend)).split(b"\r\n\r\n")[:4]
    error = (
        b'data: {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}'
    )
    with pytest.raises(Failure, match="Overloaded") as raised:
        read_bytes(backend, b"\n\n".join([*begun, error]))
    assert (raised.value.kind, raised.value.tokens) == (FailureKind.UNUSABLE, None)


ODD_VALUES = [
    None,
    True,
    -1,
    1.5,
    1e308,
    float("nan"),
    2**70,
    "",
    "x\ud800",
    [],
    [[]],
    {},
    {"a": 1},
]


def mutated(value, rng):
    if rng.random() < 0.06:
        return rng.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {key: mutated(item, rng) for key, item in value.items() if rng.random() > 0.03}
    return [mutated(item, rng) for item in value] if isinstance(value, list) else value


@pytest.mark.slow
@BACKENDS
def test_any_bytes_give_a_sample_that_can_be_stored_or_a_failure(backend):
    rng, outcomes = random.Random(0), set()
    error = {"error": {"message": "no", "code": 400, "metadata": {"raw": "why"}}}
    for trial in range(3000):
        body = thoughtful(backend, "red", "hm") | (error if trial % 7 == 0 else {})
        if trial % 2:
            data = bytearray(json.dumps(mutated(body, rng)).encode())
        else:
            events = [mutated(e, rng) if rng.random() < 0.2 else e for e in EVENTS[backend](body)]
            data = bytearray("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())
        for _ in range(rng.choice([0, 0, 1, 5])):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.randrange(4)] = rng.choice([rng.randbytes(2), b"[" * 3000, b"\n"])
        try:
            completion = read_bytes(
                backend, bytes(data), rng.choice([7, 1 << 20]), rng.choice([200] * 5 + [400, 503])
            )
        except Failure as failure:
            outcomes.add(type(str(failure)))
        else:
            (outbox := Outbox()).add(0, range(2), completion, 0.1)
            outcomes.add(len(outbox.delivery(None).rows) > 0)
    assert outcomes == {True, str}


def test_the_official_sdks_ask_for_and_read_the_same_streams(server):
    def ours(backend):
        model = server.model("m", lambda call: thoughtful(backend), backend, stream=True)
        return model["base_url"], call(model, count=2).replies[0].text

    base_url, text = ours("openai")
    chunks = openai.OpenAI(api_key=KEY, base_url=base_url).chat.completions.create(
        model="m", messages=PROMPT.messages, stream=True, stream_options={"include_usage": True}
    )
    assert text == "".join(
        c.delta.content or "" for one in chunks for c in one.choices if not c.index
    )
    our_body, their_body = assert_same_request(server)
    assert their_body.items() <= our_body.items()

    base_url, text = ours("anthropic")
    client = anthropic.Anthropic(api_key=KEY, base_url=base_url)
    with client.messages.stream(model="m", messages=PROMPT.messages[1:], max_tokens=9) as stream:
        assert stream.get_final_text() == text
    assert [body["stream"] for body in assert_same_request(server)] == [True, True]

    base_url, text = ours("gemini")
    options = {"base_url": base_url, "api_version": "v1beta"}
    client = genai.Client(api_key=KEY, vertexai=False, http_options=options)
    firsts = [
        one.candidates[0]
        for one in client.models.generate_content_stream(model="m", contents="Pick.")
    ]
    parts = [part for one in firsts if one.content and not one.index for part in one.content.parts]
    assert text == "".join(part.text for part in parts if not part.thought)
    assert len({one.request.path_qs for one in server.calls["m"]}) == 1


def test_either_form_is_read_whichever_was_asked_for(server):
    for stream, data in ((False, as_stream), (True, lambda _, body: json.dumps(body).encode())):
        sent = data("openai", reply_body("openai", "m", ["red"]))
        model = server.model("m", lambda call, sent=sent: web.Response(body=sent), stream=stream)
        assert call(model).replies[0].text == "red"
        assert server.calls["m"][0].body["stream"] is stream


def test_long_calls_turn_streaming_on(project, server):
    async def slow_at_first(call):
        await asyncio.sleep(health.STREAM_AFTER_S + 0.5 if call.number == 0 else 0)
        return "red"

    project.write([server.model("m", slow_at_first, max_concurrency=1)], samples=10)
    project.sweep()
    project.assert_whole(10)
    assert [call.body["stream"] for call in server.calls["m"]][::19] == [False, True]
