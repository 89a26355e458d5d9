"""Helpers that build, send and read single calls to hosted models, with no sweep."""

import asyncio
import json

from multidict import CIMultiDict

from pipeline.backends.hosted.body import ResponseBody
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.http import RequestSender, open_session
from pipeline.backends.hosted.responses import read_completion
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.protocol import Query
from pipeline.backends.providers.registry import PROVIDERS
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from storage.prompts import first_turn
from tests.support.sweeps import COLOUR

KEY = "key-0123456789"


PROMPT = Query(first_turn("Be brief.", "Pick."), "", {}, {})


def call(model, prompt=PROMPT, count=1):
    """Call a stand-in model through our own client, and return the completion."""

    async def calling():
        async with open_session() as session:
            request = Endpoint(HostedModel(**model), KEY).request(prompt, 9000)
            return (await RequestSender(session, request).call(count))[0]

    return asyncio.run(calling())


def assert_same_request(server, *headers):
    """Check that our call and then the SDK's had the same path and headers. Return both bodies."""
    ours, theirs = server.calls["m"]
    assert ours.request.path == theirs.request.path
    assert [ours.headers[name] for name in headers] == [theirs.headers[name] for name in headers]
    return ours.body, theirs.body


def read(backend, body, status=200, headers=None):
    """Return the completion that this JSON response gives, or raise its Failure."""
    (received := ResponseBody(PROVIDERS[backend])).feed(json.dumps(body).encode())
    return read_completion(received, status, CIMultiDict(headers or {}))


def choice(finish="stop", **message):
    """Return an OpenAI response with one choice, whose message has these fields."""
    return {"choices": [{"message": message, "finish_reason": finish}]}


def entry(model):
    """Return this model entry as a study validates it."""
    return load_study({"samples": 1, "models": [model], "scenarios": [COLOUR]}).study.models[0]


def ended(backend, finish):
    """Return a response of this backend whose one reply ended for this reason."""
    return {
        "openai": choice(finish, content="Harb"),
        "anthropic": {"content": [{"type": "text", "text": "Harb"}], "stop_reason": finish},
        "gemini": {
            "candidates": [{"content": {"parts": [{"text": "Harb"}]}, "finishReason": finish}]
        },
    }[backend]


def planned(model, variants=("default",), **sampling):
    """Return the plan of a small study of this model entry."""
    study = {"samples": 1, "models": [model], "scenarios": ["grid"], "variants": variants}
    return make_plan(load_study(study | {"sampling": sampling}))


KEY = "key-0123456789"
