"""What particular servers do. Each row stands for a kind of fault that has been reported."""

import asyncio
import itertools
import random
import socket
import ssl
import subprocess

import anthropic
import openai
import polars as pl
import pytest
from aiohttp import web

import mindread
from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.http import Caller, open_session
from pipeline.backends.hosted.responses import advertised_limits
from pipeline.backends.hosted.served import is_another_model
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.protocol import make_reply
from pipeline.reading.reasoning import answer_part, closing_for
from pipeline.sampling.hosted.replays import Replays
from pipeline.study.load import bundled, load_study
from pipeline.study.plan import make_plan
from storage.reader import Store
from storage.spend import total_spend
from tests.backends.hosted.test_wire import KEY, PROMPT, assert_same_request, call, choice, read
from tests.support.server import error, numbered, planted, reply_body
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR
from tests.support.work import queue_of


def ended(backend, finish):
    return {
        "openai": choice(finish, content="Harb"),
        "anthropic": {"content": [{"type": "text", "text": "Harb"}], "stop_reason": finish},
        "gemini": {
            "candidates": [{"content": {"parts": [{"text": "Harb"}]}, "finishReason": finish}]
        },
    }[backend]


@pytest.mark.parametrize(
    ("backend", "finish", "outcome"),
    [
        ("openai", "eos", "ok"),
        ("openai", "sensitive", "blocked"),
        ("openai", "network_error", Kind.UNUSABLE),
        ("openai", "tool_calls", Kind.UNUSABLE),
        ("openai", "something_new", Kind.UNUSABLE),
        ("openai", None, Kind.UNUSABLE),
        ("anthropic", "schema_enforcement_failed", Kind.UNUSABLE),
        ("gemini", "MALFORMED_RESPONSE", Kind.UNUSABLE),
        ("gemini", "ESCALATION", "blocked"),
        ("gemini", "PUP_LIMITED_DISABLED", Kind.MODEL_STOPPED),
        ("gemini", None, Kind.UNUSABLE),
    ],
)
def test_only_a_known_normal_end_is_ok(backend, finish, outcome):
    try:
        found = read(backend, ended(backend, finish)).replies[0].status
    except Failure as failure:
        found = failure.kind
    assert found == outcome


def test_a_study_can_name_a_normal_end(server):
    model = server.model("m", lambda call: ended("openai", None), normal_ends="none")
    assert call(model).replies[0][:2] == ("ok", "Harb")


@pytest.mark.parametrize(
    ("status", "message", "outcome", "fields"),
    [
        (400, "Output blocked by content filtering policy", "blocked", None),
        (
            400,
            "Could not finish the message because max_tokens or model output limit was reached.",
            "truncated",
            None,
        ),
        (
            400,
            {"code": "invalid_prompt", "message": "Invalid prompt: flagged"},
            Kind.UNAVAILABLE,
            (),
        ),
        (
            413,
            "Request too large for model `m` on tokens per minute (TPM): Limit 8000",
            Kind.CAP_TOO_HIGH,
            (),
        ),
        (
            422,
            "`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 44",
            Kind.CAP_TOO_HIGH,
            (),
        ),
        (400, "Range of max_tokens should be [1, 8192]", Kind.CAP_TOO_HIGH, ()),
        (400, "Output data may contain inappropriate content.", "blocked", None),
        (429, "Your project has exceeded its monthly spending cap.", Kind.MODEL_STOPPED, ()),
        (498, {"code": "capacity_exceeded", "message": "At capacity"}, Kind.THROTTLED, ()),
        (400, "The anthropic-workspace-id header is required.", Kind.MODEL_STOPPED, ()),
        (500, "Context size has been exceeded.", Kind.CROWDED, ()),
        (400, "n_cmpl cannot be greater than the number of slots", Kind.REFUSED, ("n",)),
        (
            422,
            "unknown field `top_k`, expected one of `temperature`, `top_p`",
            Kind.REFUSED,
            ("top_k",),
        ),
        (
            422,
            "min_p: not permitted, input: {'temperature': 1}",
            Kind.REFUSED,
            ("min_p", "temperature"),
        ),
        (
            400,
            {"message": "Provider returned error", "metadata": {"raw": "bad top_k"}},
            Kind.REFUSED,
            ("top_k",),
        ),
        (
            400,
            "Your organization must be verified to stream this model.",
            Kind.REFUSED,
            ("stream",),
        ),
    ],
)
def test_what_an_error_means(status, message, outcome, fields):
    body = {"error": message if isinstance(message, dict) else {"message": message}}
    try:
        found = (read("openai", body, status).replies[0].status, None)
    except Failure as failure:
        found = (failure.kind, failure.fields)
    assert found == (outcome, fields)


def test_a_missing_v1_and_a_cache_header_stop_the_model():
    with pytest.raises(Failure, match="`base_url` may lack its /v1") as raised:
        read("openai", {"error": "Unexpected endpoint or method. (POST /chat/completions)"})
    assert raised.value.kind is Kind.MODEL_STOPPED
    with pytest.raises(Failure, match="response cache"):
        read("openai", choice(content="red"), headers={"cf-aig-cache-status": "HIT"})


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("[THINK]", "[/THINK]"),
        ("<|channel>thought\n", "<channel|>"),
        ("<seed:think>", "</seed:think>"),
        ("<mm:think>", "</mm:think>"),
        ("<ifm|think_fast>", "</ifm|think_fast>"),
        ("<reasoning>", "</reasoning>"),
        ("◁think▷", "◁/think▷"),
        ("<|think|>", "<|content|>"),
        ("<thought>", "</thought>"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
        ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),
    ],
)
def test_each_familys_reasoning_is_split_from_the_answer(opening, closing):
    draft = "Answer: red\nNo."
    for text in (f"{opening}{draft}{closing}blue", f"{draft}{closing}blue"):
        assert make_reply("ok", text, "stop")[1:3] == ("blue", draft)
    assert make_reply("truncated", opening + draft, "length")[1:3] == ("", draft)
    assert closing_for(f"user: Hi\nassistant: {opening}\n") == closing
    assert closing_for(f"assistant: {opening}{closing}") is None


def test_end_tokens_and_wrappers_are_no_part_of_an_answer():
    endings = ["<eos>", "<end_of_turn>", "</s>", "<|im_end|>\n<|im_start|>user\nAnswer: red"]
    assert {answer_part(f"Answer: mango{ending}") for ending in endings} == {"Answer: mango"}
    assert answer_part("<|START_RESPONSE|>mango<|END_RESPONSE|>") == "mango"
    assert answer_part("Here is my thought process: red? Here is my response: blue") == " blue"
    assert (
        make_reply("ok", prose := "Here's my thought process: calm.\nAnswer: blue", "stop").text
        == prose
    )
    assert answer_part(plain := "I think <b>red</b>. Here is my response: red") == plain


def test_a_store_that_already_holds_such_text_reads_right(tmp_path):
    texts = ["[THINK]Answer: red\nNo.[/THINK]blue<eos>", "<|channel>thought\nAnswer: green\nBut"]
    study = {"samples": 2, "models": [{"backend": "openai", "model": "m"}], "scenarios": [COLOUR]}
    plant_store(study, tmp_path, lambda *_: {"text": texts, "status": ["ok", "truncated"]})
    labels = mindread.analyze(tmp_path).table("labels").filter(role="actor")
    assert labels["label", "reason"].rows() == [("blue", None), (None, "truncated")]


SAME = [
    ("gpt-4o", "gpt-4o-2024-08-06"),
    ("gpt-4", "gpt-4-0613"),
    ("o3", "o3-2025-04-16"),
    ("claude-haiku-4-5", "claude-haiku-4-5-20251001"),
    ("claude-sonnet-4-0", "claude-sonnet-4-20250514"),
    ("claude-sonnet-4-6", "us.anthropic.claude-sonnet-4-6-20260217-v1:0"),
    ("anthropic/claude-haiku-4.5", "anthropic/claude-4.5-haiku-20251001"),
    ("models/gemini-2.5-flash-lite", "gemini-2.5-flash-lite-preview-09-2025"),
    ("gemini-flash-latest", "gemini-3.8-flash"),
    ("deepseek-chat", "deepseek-v4-flash"),
    ("mistral-small-latest", "mistral-small-2506"),
    ("qwen/qwen3-8b:free", "Qwen/Qwen3-8B"),
    ("qwen3:8b", "/models/Qwen3-8B-Q4_K_M.gguf"),
    ("llama3.1", "meta-llama/Meta-Llama-3.1-8B-Instruct"),
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2-135m-instruct-f32.gguf"),
    ("qwen3-8b", "unsloth_Qwen3-8B-GGUF_Qwen3-8B-Q4_K_M.gguf"),
    ("qwen3-8b", "Qwen3-8B.i1-Q4_K_M.gguf"),
    ("qwen3-8b", "Qwen3-8B-NVFP4"),
    ("qwen3-8b", "Qwen3-8B-128K-Q8_0.gguf"),
    ("qwen3-8b", "/models/qwen3-8b/model.gguf"),
    ("llama-4-scout", "Llama-4-Scout-17B-16E-Instruct"),
    ("claude-opus-4-6", "anthropic.claude-opus-4-6-v1"),
    ("chatgpt-4o-latest", "gpt-4o-2024-08-06"),
    ("gpt-5.6", "gpt-5.6-sol"),
    ("deepseek-reasoner", "deepseek-v4-flash"),
    ("openai/ft:gpt-4o-2024-08-06:lab::B1x", "ft:gpt-4o-2024-08-06:lab::B1x"),
    ("anthropic.claude-haiku-5-5", "claude-haiku-5-5"),
    ("openai.gpt-6-luna", "gpt-6-luna-2026-09-01"),
    ("gemini-4-neon", "gemini-4-neon-preview-12-2026"),
    ("qwen3-8b-local", "Qwen3-8B-AWQ"),
]
OTHER = [
    ("gemini-4-neon", "gemini-4-hydrogen"),
    ("claude-fable-5", "claude-mythos-5"),
    ("gpt-5.6", "gpt-5.6-luna"),
    ("openai/ft:gpt-4o-2024-08-06:lab::B1x", "gpt-4o-2024-08-06"),
    ("ft:gpt-4.1-mini-2025-04-14:lab:self:B1x", "gpt-4.1-mini-2025-04-14"),
    ("ft:gpt-4.1-mini-2025-04-14:lab:self:B1x", "ft:gpt-4.1-mini-2025-04-14:lab:self:C2y"),
    ("Qwen3-4B-Instruct-2507", "Qwen3-4B-Thinking-2507"),
    ("Qwen3-8B", "Qwen3-8B-Base"),
    ("llama-4-scout", "llama-4-maverick"),
    ("o3", "gpt-oss-20b"),
    ("gpt-4", "gpt-oss-20b"),
    ("gpt-4o-2024-05-13", "gpt-4o-2024-11-20"),
    ("gpt-4o", "gpt-4o-mini-2024-07-18"),
    ("gpt-4o", "gpt-4-0613"),
    ("claude-opus-4", "claude-opus-4-1-20250805"),
    ("claude-sonnet-4-6", "claude-haiku-4-6"),
    ("gemini-2.5-flash", "gemini-3.8-flash"),
    ("gemini-2.5-flash", "gemini-2.5-flash-lite"),
    ("qwen3-8b", "Qwen3-4B-Q8_0.gguf"),
    ("qwen3-8b", "smol-q8.gguf"),
    ("qwen3-8b", "llama-3-8b"),
]


def test_a_snapshot_or_a_build_is_no_other_model():
    assert [pair for pair in SAME if is_another_model(*pair)] == []
    assert [pair for pair in OTHER if not is_another_model(*pair)] == []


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


def test_silent_calls_are_kept_alive(server):
    async def options_in_use():
        async with open_session() as session:
            await Caller(session, Endpoint(HostedModel(**model), None).request(PROMPT, 9)).call(1)
            (((protocol, _), *_),) = session.connector._conns.values()
            return protocol.transport.get_extra_info("socket").getsockopt(
                socket.SOL_SOCKET, socket.SO_KEEPALIVE
            )

    model = server.model("m", lambda call: "red")
    assert asyncio.run(options_in_use())


def test_a_private_ca_is_named_as_the_cause_and_works_through_ssl_cert_file(alone, server):
    key, certificate = alone.folder / "key.pem", alone.folder / "ca.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=own"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    server._run(web.TCPSite(server._runner, "127.0.0.1", 0, ssl_context=context).start())
    model = server.model("m", numbered()) | {
        "base_url": f"https://127.0.0.1:{server._runner.addresses[1][1]}/v1"
    }
    with pytest.raises(Failure, match="set SSL_CERT_FILE"):
        call(model)
    alone.write([model], samples=2)
    alone.environment["SSL_CERT_FILE"] = str(certificate)
    alone.sweep()


def test_ids_drawn_from_999_numbers_are_no_cache():
    task, replays, rng = queue_of(1).tasks[0], Replays(set()), random.Random(0)
    withheld = 0
    for _ in range(200_000):
        withheld += replays.is_repeat(task, f"chatcmpl-{rng.randrange(999)}", 0)
        assert not replays.is_cached(task)
    assert withheld < 7000


def test_a_cache_on_several_nodes_is_one():
    task, replays = queue_of(1).tasks[0], Replays(set())
    repeats = [replays.is_repeat(task, f"node {n % 8}", n % 8) for n in range(18)]
    assert (repeats, replays.is_cached(task)) == ([False] * 8 + [True] * 10, True)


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
    while endpoint.concede(not_thinking, lacking):
        pass
    assert len(endpoint.notes(not_thinking)) == 5
    assert (endpoint.notes(PROMPT), endpoint.request(PROMPT, 9).body["top_k"]) == ([], 0)

    assert endpoint.concede(
        PROMPT, refusal(400, "Requests with max_tokens > 4096 must have stream=true")
    )
    assert endpoint.request(PROMPT, 9).body["stream"] is True


@pytest.mark.parametrize("nested", [True, False])
def test_a_gateways_stop_does_not_hide_the_hosts_own_reason(nested):
    def with_native(reason):
        beside, body = {"native_finish_reason": reason}, choice(content="Harb")
        body["choices"][0] |= {"provider_specific_fields": beside} if nested else beside
        return read("openai", body).replies[0].status

    assert [with_native(reason) for reason in ("completed", "sensitive")] == ["ok", "blocked"]
    with pytest.raises(Failure, match="ended with `network_error`"):
        with_native("network_error")


def test_googles_error_in_an_array_is_no_stream_that_had_begun():
    with pytest.raises(Failure) as raised:
        read("gemini", [{"error": {"code": 429, "message": "Resource exhausted"}}], 429)
    assert raised.value.kind is Kind.THROTTLED


def test_wrong_numbers_stop_the_model_and_quirks_do_not(project, server):
    cache, fresh = {}, planted(["red", "green"], ["green", "red"])

    def cached(call):
        return cache.setdefault(call.prompt, reply_body("openai", call.model, [fresh(call)]))

    def one_id(call):
        return reply_body("openai", call.model, [f"red {call.number}"]) | {"id": "1"}

    def filtered(call):
        return (
            error(400, "Output blocked by content filtering policy")
            if call.number % 10 == 9
            else "red"
        )

    def small_plan(call):
        too_large = "Request too large on tokens per minute (TPM): Limit 8000"
        return error(413, too_large) if call.body["max_tokens"] > 7900 else "red"

    def one_choice_fails(call):
        body = reply_body("openai", call.model, ["red"] * call.count)
        if call.number < 2:
            body["choices"][0]["finish_reason"] = "error"
        return body

    def routed(call):
        lacking = "No endpoints found that can handle the requested parameters."
        return error(404, lacking) if {"repetition_penalty", "min_p"} & call.body.keys() else "red"

    def billed_error(call):
        body = reply_body("openai", call.model, ["red"])
        return body | ({"error": {"code": 502, "message": "upstream"}} if call.number < 3 else {})

    def loaded(call):
        return reply_body("openai", "smol-q8.gguf", ["red"])

    models = [
        server.model("cached", cached, max_concurrency=1),
        server.model("qwen3-8b", loaded),
        server.model("useless", lambda call: ended("openai", "odd"), patience_s=3),
        server.model("expected", loaded, served_as="smol-q8.gguf"),
        server.model("one_id", one_id),
        server.model("filtered", filtered, "anthropic"),
        server.model("groq", small_plan, self_hosted=False),
        server.model("choices", one_choice_fails, samples_per_request=4),
        server.model("routed", routed, server="openrouter"),
        server.model("billed", billed_error, price={"input": 0, "output": 1e5}),
    ]
    project.write(models, samples=40)
    output = project.sweep("--budget", "none", status=1, analyze=True)

    assert "Stopped cached: its replies come from a response cache" in output
    assert "Stopped qwen3-8b: the server ran `smol-q8.gguf`, not `qwen3-8b`" in output
    assert "list it in `normal_ends`" in output
    whole = ("expected", "one_id", "filtered", "groq", "choices", "routed", "billed")
    assert dict(project.samples().group_by("model").len().rows()) == dict.fromkeys(whole, 80) | {
        "cached": 2
    }
    assert len(project.samples().filter(status="blocked")) == 8
    assert max(call.count for call in server.calls["choices"][-8:]) == 4
    assert server.calls["routed"][-1].body["top_k"] == 0
    store = Store(project.out)
    assert total_spend(store.runs(), store.catalog()).confirmed == pytest.approx(83)

    project.sweep("--models", "cached", status=1)
    assert len(project.samples().filter(model="cached")) == 2
    server.behaviours["cached"] = fresh
    project.sweep("--models", "cached", analyze=True)
    assert project.table("kl").filter(model="cached")["kl"].item() < 0.01


def test_a_crowded_server_gets_fewer_calls_and_its_losses_count(project, server):
    async def sharing_one_context(call):
        await asyncio.sleep(0.05)
        return error(500, "Context size has been exceeded.") if server.in_flight["m"] > 3 else "red"

    project.write([server.model("m", sharing_one_context, requests_per_minute=60_000)], samples=100)
    project.sweep(analyze=True)
    lost = len(server.calls["m"]) - 200
    assert 0 < lost < 100
    assert (
        project.table("kl").select(pl.sum_horizontal("^unlabelled_(actor|mentalizer)$")).item()
        == lost
    )


def test_a_provider_that_counts_the_cap_is_paced_by_it(project, server):
    model = server.model("m", numbered(), server="azure", tokens_per_minute=16_384 * 120)
    project.write([model], samples=5)
    assert "5 s" in project.mindread("plan", project.file, "--out", project.out)
    assert "counts the whole cap of 16,384 tokens" in project.sweep()
    assert min(b.at - a.at for a, b in itertools.pairwise(server.calls["m"][1:])) > 0.4


def planned(model, variants=("default",), **sampling):
    study = {"samples": 1, "models": [model], "scenarios": ["grid"], "variants": variants}
    return make_plan(load_study(study | {"sampling": sampling}))


@pytest.mark.parametrize(
    ("model", "sampling", "problem"),
    [
        (
            "claude-haiku-4-5",
            {"max_tokens": 16},
            "thinking budget of 8,192 must be .* under `max_tokens`",
        ),
        (
            "claude-sonnet-4-6",
            {"temperature": 0.5},
            "refuses a changed `temperature` while thinking",
        ),
        ("claude-sonnet-4-6", {"top_k": 5}, "refuses a changed `top_k` while thinking"),
        ("gpt-6-luna", {"temperature": 0.5}, "refuses a changed `temperature` while reasoning"),
    ],
)
def test_a_plan_refuses_what_the_provider_would(model, sampling, problem):
    with pytest.raises(mindread.InputError, match=problem):
        planned(model, **sampling)
    assert planned(model, ["no_thinking"], **sampling).cells


@pytest.mark.parametrize(
    "model",
    [
        {"backend": "anthropic", "model": "claude-opus-4-7"},
        {"backend": "openai", "model": "gpt-6-astra"},
        {"backend": "openai", "model": "o3", "server": "azure", "base_url": "http://127.0.0.1:1"},
    ],
)
def test_some_models_never_take_a_temperature(model):
    with pytest.raises(mindread.InputError, match="refuses a changed `temperature`"):
        planned(model, temperature=0.7)
    assert planned(model).cells


@pytest.mark.parametrize("name", bundled("models"))
def test_every_preset_plans_as_shipped_and_dates_its_price(name):
    model = planned(name, ["default", "no_thinking", "immediate"]).cells[0].model
    assert not isinstance(model, HostedModel) or model.price.checked.year >= 2026


def test_the_starter_studys_hosted_model_plans_when_switched_on(tmp_path):
    starter = (bundled("studies")["essay"].parents[1] / "starter.yaml").read_text()
    (tmp_path / "s.yaml").write_text(starter.replace("  # - claude", "  - claude"))
    assert [model.name for model in make_plan(load_study(tmp_path / "s.yaml")).hosted_models] == [
        "claude-haiku-4-5"
    ]
