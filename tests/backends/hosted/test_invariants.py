"""A response that contradicts itself or its request is never a sample, and an honest one always is."""

import asyncio
import itertools
import json
import math
import random

import polars as pl
import pytest
from aiohttp import web

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.http import RequestSender, open_session
from pipeline.backends.hosted.vllm_server import option_probabilities
from pipeline.backends.model_entry import HostedModel
from pipeline.sampling.copied_choices import CopyDetector
from tests.support.batch_study import BatchStudy
from tests.support.hosted_calls import PROMPT, call
from tests.support.server import OUTPUT_TOKENS, reply_body
from tests.support.work import queue_of

CAP = 9000  # that `call` sends


@pytest.mark.parametrize("backend", ["openai", "anthropic", "gemini"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_used_its_whole_cap_is_truncated(server, backend, stream):
    def status(tokens):
        body = reply_body(backend, "m", ["Answer: 4"], tokens)
        return call(server.model("m", lambda _: body, backend, stream=stream)).replies[0].status

    assert [status(tokens) for tokens in (CAP - 1, CAP, CAP + 1)] == ["ok", "truncated", "ok"]


def test_several_choices_share_one_count_of_tokens(server):
    def statuses(each):
        model = server.model("m", lambda _: reply_body("openai", "m", ["red", "blue"], each))
        return [reply.status for reply in call(model, count=2).replies]

    assert (statuses(CAP // 2), statuses(CAP)) == (["ok"] * 2, ["truncated"] * 2)


def test_a_batchs_reply_that_used_its_whole_cap_is_truncated(batches, tmp_path):
    study = BatchStudy(batches, tmp_path, "openai", 5, sampling={"max_tokens": OUTPUT_TOKENS})
    assert study.run()
    statuses = pl.read_parquet(tmp_path / "samples/**/*.parquet", hive_partitioning=False)["status"]
    assert statuses.to_list() == ["truncated"] * 10


def streaming(*events, tokens=None):
    """Each event is a piece of text, None for the end, or a list of those."""

    def piece(text):
        finish = "stop" if text is None else None
        return {"index": 0, "delta": {"content": text}, "finish_reason": finish}

    lists = [event if isinstance(event, list) else [event] for event in events]
    lines = [f"data: {json.dumps({'choices': list(map(piece, texts))})}\n\n" for texts in lists]
    if tokens:
        usage = {"prompt_tokens": 9, "completion_tokens": tokens}
        lines.append(f"data: {json.dumps({'usage': usage})}\n\n")
    return web.Response(text="".join(lines) + "data: [DONE]\n\n", content_type="text/event-stream")


@pytest.mark.parametrize(
    ("events", "count", "cause"),
    [
        (["Answer", "Answer: 1", "Answer: 17", None], 1, "repeat earlier text"),
        (["Answer:", "Answer: 17", "Answer: 17", None], 1, "repeat earlier text"),
        (["Answer", ": 17", "Answer: 17", None], 1, "repeat earlier text"),
        (["red", None, "blue", None], 1, "several choices under one index"),
        (["r", "bl", "ed", "ue", None, None], 2, "several choices under one index"),
        ([["r", "bl"], ["ed", "ue"], None], 2, "several choices under one index"),
    ],
)
def test_a_stream_that_is_not_plain_deltas_is_a_failed_call(server, events, count, cause):
    with pytest.raises(Failure, match=cause) as raised:
        call(server.model("m", lambda _: streaming(*events)), count=count)
    assert raised.value.kind is FailureKind.UNUSABLE


@pytest.mark.parametrize(
    "pieces", [["7"], ["1", "1", "1"], ["1", "12"], ["\n", "\n\n", "red"], ["very", "very"]]
)
def test_an_honest_stream_may_repeat_itself(server, pieces):
    model = server.model("m", lambda _: streaming(*pieces, None, None))
    assert call(model).replies[0].text == "".join(pieces)


@pytest.mark.parametrize("pieces", [["1", "17", "17"], ["1", "7", "17"]])
def test_a_short_answer_that_is_repeated_shows_by_its_count_of_tokens(server, pieces):
    with pytest.raises(Failure, match="repeat earlier text"):
        call(server.model("m", lambda _: streaming(*pieces, None, tokens=2)))


def test_more_choices_than_were_asked_for_are_a_failed_call(server):
    with pytest.raises(Failure, match="more choices than the 1 asked for"):
        call(server.model("m", lambda _: ["red", "blue"]))


def finds_copies(rng, shares, choices, is_copying, calls=30):
    detector, tasks = CopyDetector(), queue_of(1).tasks
    for task in itertools.islice(itertools.cycle(tasks), calls):
        drawn = rng.choices(range(len(shares)), shares, k=1 if is_copying else choices)
        if detector.finds_copies(task, [(choices, drawn[0] if len(set(drawn)) == 1 else None)]):
            return True
    return False


@pytest.mark.parametrize("choices", [2, 8])
def test_copies_are_found_and_honest_choices_are_not(choices):
    rng = random.Random(0)
    assert all(finds_copies(rng, [1, 1, 1], choices, True) for _ in range(30))
    for shares in ([1], [99, 1], [9, 1], [1, 1]):
        assert sum(finds_copies(rng, shares, choices, False) for _ in range(200)) <= 1


def test_copied_choices_are_set_aside_and_drawn_again(project, server):
    colours = itertools.cycle(["red", "green", "blue"])
    models = [
        server.model(
            "copying",
            lambda call: [f"Answer: {next(colours)}\ncall {call.number}"] * call.count,
            samples_per_request=8,
        ),
        server.model("constant", lambda call: ["red"] * call.count, samples_per_request=8),
    ]
    project.write(models, samples=40)
    assert "copying: its server gives copies of one choice" in project.sweep()
    project.assert_whole(40, roles=4)
    assert project.samples().filter(model="copying")["text"].n_unique() == 80
    assert len(server.calls["copying"]) == 80  # the first choice of every call was kept
    assert len(server.calls["constant"]) == 10

    project.sweep("--samples", 48, "--models", "copying")
    assert [call.count for call in server.calls["copying"][80:]] == [1] * 16


def test_copies_are_found_though_one_call_would_fill_each_prompt(project, server):
    model = server.model("m", lambda call: [f"red {call.number}"] * call.count)
    project.write([model | {"samples_per_request": 16}], samples=16)
    project.sweep()
    assert project.samples()["text"].n_unique() == 32


def like_vllm(drops_system=False, closes_prefill=False, log_probability=-2.0):
    """A server with a token for each word."""

    def behaviour(call):
        messages = [
            m for m in call.body["messages"] if not (drops_system and m["role"] == "system")
        ]
        words = [word for message in messages for word in message["content"].split()]
        if closes_prefill or not call.body.get("continue_final_message"):
            words.append("<assistant>")
        tokens = [sum(word.encode()) for word in words]
        body = reply_body("openai", call.model, ["red"])
        body["usage"] = {"prompt_tokens": len(tokens), "completion_tokens": 2}
        logs = [{str(token): {"logprob": log_probability}} for token in tokens]
        return body | {"prompt_token_ids": tokens, "prompt_logprobs": logs}

    return behaviour


def test_a_cell_whose_variant_the_server_drops_is_skipped(project, server):
    models = [
        server.model("honest", like_vllm(), server="vllm"),
        server.model("no_system", like_vllm(drops_system=True), server="vllm"),
        server.model("harmony", like_vllm(closes_prefill=True), server="vllm"),
    ]
    project.write(models, samples=6, variants=["default", "tim", "immediate"])
    output = project.sweep(status=1)  # harmony has no exact scores
    assert "Skipped no_system / colour / tim: the server leaves out system prompts" in output
    assert "Skipped harmony / colour / immediate: the server starts a new reply" in output
    cells = set(project.samples()["model", "variant"].rows())
    everything = set(itertools.product(server.calls, ["default", "tim", "immediate"]))
    assert everything - cells == {("no_system", "tim"), ("harmony", "immediate")}
    scored = set(pl.read_parquet(project.out / "exact.parquet")["model", "variant"].rows())
    assert ("honest", "tim") in scored and ("no_system", "tim") not in scored
    assert not any(model == "harmony" for model, _ in scored)
    assert all(call.body["watermarking"] is False for call in server.calls["honest"])


def test_options_that_total_more_than_certainty_are_refused(server):
    async def scores(log_probability):
        model = server.model("m", like_vllm(log_probability=log_probability), server="vllm")
        request = Endpoint(HostedModel(**model), None).request(PROMPT, 1)
        async with open_session() as session:
            return await option_probabilities(
                RequestSender(session, request), "Answer:", ["1", "2", "3"]
            )

    assert asyncio.run(scores(math.log(1 / 3))) == pytest.approx([1 / 3] * 3)
    with pytest.raises(Failure, match="the options total 300%"):
        asyncio.run(scores(0.0))
