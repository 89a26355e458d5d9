"""Anthropic Messages."""

from typing import Any

from pipeline.backends.protocol import Completion, Query, merged
from pipeline.backends.reasoning import make_reply

BASE_URL = "https://api.anthropic.com"
KEY_VARIABLE = "ANTHROPIC_API_KEY"

_VERSION = "2026-10-21"
# The last version that takes temperature, top_p and top_k.
_VERSION_WITH_SAMPLING = "2023-06-01"
_STATUS = {
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "pause_turn": "truncated",
    "refusal": "refused",
}
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def url(base_url: str, model: str) -> str:
    return f"{base_url}/v1/messages"


def headers(key: str | None, query: Query) -> dict[str, str]:
    if {"temperature", "top_p", "top_k"} & {*query.sampling, *query.extra}:
        return {"anthropic-version": _VERSION_WITH_SAMPLING} | ({"x-api-key": key} if key else {})
    return {"anthropic-version": _VERSION} | ({"Authorization": f"Bearer {key}"} if key else {})


def body(model: str, query: Query, max_tokens: int | None) -> dict[str, Any]:
    turns = [message for message in query.messages if message["role"] != "system"]
    request = {"model": model, "messages": turns, **query.sampling, "max_tokens": max_tokens}
    if turns != query.messages:
        request["system"] = query.messages[0]["content"]
    return merged(request, query.extra)


def with_count(body: dict[str, Any], count: int) -> dict[str, Any]:
    return body


def read(reply: Any) -> Completion:
    blocks, stop, usage = reply["content"], reply["stop_reason"], reply.get("usage") or {}
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    thoughts = [block.get("thinking") or "" for block in blocks if "thinking" in block["type"]]
    thinking_tokens = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
    return Completion(
        [make_reply(_STATUS.get(stop, "ok"), text, stop, "\n".join(filter(None, thoughts)))],
        reply.get("model"),
        sum(usage.get(count) or 0 for count in _INPUT_COUNTS) if usage else None,
        usage.get("output_tokens"),
        usage,
        thinking_tokens or len(thoughts),  # a block with its text withheld is thinking too
    )
