"""What each kind of response and error means."""

import pytest

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.hosted.responses import advertised_limits
from pipeline.backends.providers.registry import PROVIDERS
from tests.support.hosted_calls import call, choice, ended, read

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
        (429, {"code": "rate_limit_exceeded"}, FailureKind.THROTTLED),
        (429, {"type": "insufficient_quota"}, FailureKind.MODEL_STOPPED),
        (429, {"message": "Request too large for gpt on tokens per min"}, FailureKind.CAP_TOO_HIGH),
        (429, quota("PerMinute"), FailureKind.THROTTLED),
        (429, quota("PerDay"), FailureKind.MODEL_STOPPED),
        (429, {"message": "Quota exceeded, limit: 0, model: x"}, FailureKind.MODEL_STOPPED),
        (
            429,
            {"details": {"error_code": "enforced_spend_limit_reached"}},
            FailureKind.MODEL_STOPPED,
        ),
        (
            400,
            {"message": "You have reached your specified API usage limits"},
            FailureKind.MODEL_STOPPED,
        ),
        (400, {"details": [{"reason": "API_KEY_INVALID"}]}, FailureKind.MODEL_STOPPED),
        (400, {"message": "temperature is unsupported"}, FailureKind.REFUSED),
        (402, {}, FailureKind.MODEL_STOPPED),
        (403, {"message": "flagged by moderation"}, FailureKind.REFUSED),
        (409, {}, FailureKind.UNAVAILABLE),
        (529, {"type": "overloaded_error"}, FailureKind.UNAVAILABLE),
        (504, {}, FailureKind.UNUSABLE),
        (200, {"code": 429}, FailureKind.THROTTLED),
        (200, {"code": 401}, FailureKind.MODEL_STOPPED),
        (200, "oops", FailureKind.UNAVAILABLE),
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
@pytest.mark.parametrize("backend", PROVIDERS)
def test_a_200_that_holds_no_reply_is_no_sample(backend, body):
    with pytest.raises(Failure):
        read(backend, body)


def test_headers():
    with pytest.raises(Failure, match="response cache"):
        read("openai", choice(content="red"), headers={"X-OpenRouter-Cache-Status": "HIT"})
    with pytest.raises(Failure) as raised:
        read("openai", {}, 500, {"x-should-retry": "false"})
    assert raised.value.kind is FailureKind.REFUSED
    headers = {"x-ratelimit-limit-requests": "600", "x-ratelimit-limit-tokens": "nan"}
    assert advertised_limits(headers) == {"requests": 600}


@pytest.mark.parametrize(
    ("backend", "finish", "outcome"),
    [
        ("openai", "eos", "ok"),
        ("openai", "sensitive", "blocked"),
        ("openai", "network_error", FailureKind.UNUSABLE),
        ("openai", "tool_calls", FailureKind.UNUSABLE),
        ("openai", "something_new", FailureKind.UNUSABLE),
        ("openai", None, FailureKind.UNUSABLE),
        ("anthropic", "schema_enforcement_failed", FailureKind.UNUSABLE),
        ("gemini", "MALFORMED_RESPONSE", FailureKind.UNUSABLE),
        ("gemini", "ESCALATION", "blocked"),
        ("gemini", "PUP_LIMITED_DISABLED", FailureKind.MODEL_STOPPED),
        ("gemini", None, FailureKind.UNUSABLE),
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
            FailureKind.UNAVAILABLE,
            (),
        ),
        (
            413,
            "Request too large for model `m` on tokens per minute (TPM): Limit 8000",
            FailureKind.CAP_TOO_HIGH,
            (),
        ),
        (
            422,
            "`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 44",
            FailureKind.CAP_TOO_HIGH,
            (),
        ),
        (400, "Range of max_tokens should be [1, 8192]", FailureKind.CAP_TOO_HIGH, ()),
        (400, "Output data may contain inappropriate content.", "blocked", None),
        (429, "Your project has exceeded its monthly spending cap.", FailureKind.MODEL_STOPPED, ()),
        (498, {"code": "capacity_exceeded", "message": "At capacity"}, FailureKind.THROTTLED, ()),
        (400, "The anthropic-workspace-id header is required.", FailureKind.MODEL_STOPPED, ()),
        (500, "Context size has been exceeded.", FailureKind.CROWDED, ()),
        (400, "n_cmpl cannot be greater than the number of slots", FailureKind.REFUSED, ("n",)),
        (
            422,
            "unknown field `top_k`, expected one of `temperature`, `top_p`",
            FailureKind.REFUSED,
            ("top_k",),
        ),
        (
            422,
            "min_p: not permitted, input: {'temperature': 1}",
            FailureKind.REFUSED,
            ("min_p", "temperature"),
        ),
        (
            400,
            {"message": "Provider returned error", "metadata": {"raw": "bad top_k"}},
            FailureKind.REFUSED,
            ("top_k",),
        ),
        (
            400,
            "Your organization must be verified to stream this model.",
            FailureKind.REFUSED,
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
    assert raised.value.kind is FailureKind.MODEL_STOPPED
    with pytest.raises(Failure, match="response cache"):
        read("openai", choice(content="red"), headers={"cf-aig-cache-status": "HIT"})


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
    assert raised.value.kind is FailureKind.THROTTLED
