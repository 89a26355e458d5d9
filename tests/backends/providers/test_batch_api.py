"""The three batch APIs: the official SDKs and our own client, against the same stand-in."""

import io
import json
import tempfile

import anthropic
import openai
import pytest
from anthropic.types.messages import MessageBatch, MessageBatchIndividualResponse
from anthropic.types.messages.batch_create_params import Request
from google import genai
from pydantic import TypeAdapter

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.protocol import Query
from pipeline.events import Stop
from pipeline.sampling.batch.endpoint import BatchEndpoint
from storage.prompts import first_turn
from tests.support.hosted_calls import KEY

UNSET = ["temperature", "top_p", "top_k"]  # as at the providers themselves


OUTCOMES = ["red", 400, 500]


def ours(batches, backend):
    """Submit three lines, and give the provider, the batch and the lines."""
    batches.outcome, batches.polls_to_end = lambda batch, turn, body: OUTCOMES[turn], 0
    endpoint = Endpoint(
        HostedModel(**batches.model("m", None, backend, self_hosted=False, rejects=UNSET)), KEY
    )
    provider, body = (
        BatchEndpoint(endpoint, Stop()),
        endpoint.request(Query(first_turn("Be brief.", "Pick."), "", {}, {}), 9).body,
    )
    body.pop("stream", None)
    lines = [provider.api.request_line(f"n-{turn}", body) for turn in range(3)]
    before, between, after = provider.api.file_delimiters
    with tempfile.TemporaryFile() as file:
        file.write(before + between.join(json.dumps(line).encode() for line in lines) + after)
        created = provider.call(
            provider.api.create, provider.call(provider.api.upload, file, "n"), "n", "m"
        )
    return provider, created, lines


def results_of(provider, id):
    provider.call(provider.api.download, provider.call(provider.api.get, id), into := io.BytesIO())
    found = (
        provider.api.parse_result(json.loads(line)) for line in into.getvalue().splitlines() if line
    )
    return {result.id: result.status for result in found}


def assert_alike(batches, provider, their_id, *headers):
    first, second = batches.batches.values()
    requests = (list(batches._requests(one.backend, one.input)) for one in (first, second))
    assert next(requests) == next(requests)
    assert [first.headers[name] for name in headers] == [second.headers[name] for name in headers]
    assert results_of(provider, their_id) == {"n-0": 200, "n-1": 400, "n-2": 500}


def test_openai(batches):
    provider, created, lines = ours(batches, "openai")
    client = openai.OpenAI(api_key=KEY, base_url=f"{batches.url}/v1")
    file = client.files.create(
        file=("in.jsonl", "\n".join(map(json.dumps, lines)).encode()), purpose="batch"
    )
    theirs = client.batches.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
    )
    assert_alike(batches, provider, theirs.id, "Authorization")
    done = openai.types.Batch.model_validate(client.batches.retrieve(created.id).to_dict())
    assert (done.status, done.metadata) == ("completed", {"mindread": "n"})
    assert "red" in client.files.content(done.output_file_id).text
    batches.page_size = 1
    assert [batch.id for batch in client.batches.list()] == [theirs.id, created.id]
    assert client.batches.cancel(theirs.id).id == theirs.id


def test_anthropic(batches):
    provider, created, lines = ours(batches, "anthropic")
    assert TypeAdapter(Request).validate_python(lines[0]).keys() == lines[0].keys()
    client = anthropic.Anthropic(api_key=KEY, base_url=batches.url).messages.batches
    theirs = client.create(requests=lines)
    assert_alike(batches, provider, theirs.id, "anthropic-version")
    assert (
        MessageBatch.model_validate(client.retrieve(created.id).to_dict()).request_counts.errored
        == 2
    )
    results = [
        MessageBatchIndividualResponse.model_validate(r.to_dict())
        for r in client.results(created.id)
    ]
    assert sorted(result.result.type for result in results) == ["errored", "errored", "succeeded"]
    batches.page_size = 1
    assert [batch.id for batch in client.list()] == [theirs.id, created.id]
    assert client.cancel(theirs.id).id == theirs.id


@pytest.mark.parametrize("inline", [False, True])
def test_gemini(batches, inline):
    provider, created, lines = ours(batches, "gemini")
    batches.inline = inline
    client = genai.Client(
        api_key=KEY, http_options={"base_url": batches.url, "api_version": "v1beta"}
    )
    data = io.BytesIO("\n".join(map(json.dumps, lines)).encode())
    file = client.files.upload(file=data, config={"mime_type": "application/jsonl"})
    theirs = client.batches.create(model="m", src=file.name, config={"display_name": "theirs"})
    assert_alike(batches, provider, theirs.name, "x-goog-api-key")
    done = client.batches.get(name=created.id)
    assert (done.state.name, done.display_name) == ("JOB_STATE_SUCCEEDED", "mindread-n")
    if inline:
        assert [one.response.text for one in done.dest.inlined_responses if one.response] == ["red"]
    else:
        assert b"red" in client.files.download(file=done.dest.file_name)
    batches.page_size = 1
    assert [batch.name for batch in client.batches.list()] == [theirs.name, created.id]
    client.batches.cancel(name=theirs.name)
