"""Gemini generateContent."""

from typing import Any
from urllib.parse import quote

from pipeline.backends.protocol import Completion, Query, Reply, merged
from pipeline.backends.reasoning import make_reply

BASE_URL = "https://generativelanguage.googleapis.com"
KEY_VARIABLE = "GEMINI_API_KEY"

_SETTINGS = {"temperature": "temperature", "top_p": "topP", "top_k": "topK"}
_SPEAKERS = {"user": "user", "assistant": "model"}
_BLOCKS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "LANGUAGE")
_STATUS = {None: "ok", "STOP": "ok"} | dict.fromkeys(_BLOCKS, "blocked")


def url(base_url: str, model: str) -> str:
    name = quote(model.removeprefix("models/"), safe="")
    # The SDK now defaults to v1, but only v1beta has every model and alias.
    return f"{base_url}/v1beta/models/{name}:generateContent"


def headers(key: str | None, query: Query) -> dict[str, str]:
    return {"x-goog-api-key": key} if key else {}


def body(model: str, query: Query, max_tokens: int | None) -> dict[str, Any]:
    settings = {_SETTINGS[k]: value for k, value in query.sampling.items() if k in _SETTINGS}
    request: dict[str, Any] = {
        "contents": [],
        "generationConfig": settings | {"maxOutputTokens": max_tokens},
    }
    for message in query.messages:
        parts = [{"text": message["content"]}]
        if message["role"] == "system":
            request["systemInstruction"] = {"parts": parts}
        else:
            request["contents"].append({"role": _SPEAKERS[message["role"]], "parts": parts})
    return merged(request, query.extra)


def with_count(body: dict[str, Any], count: int) -> dict[str, Any]:
    return merged(body, {"generationConfig": {"candidateCount": count}}) if count > 1 else body


def read(reply: Any) -> Completion:
    replies = [_reply(candidate) for candidate in reply.get("candidates") or []]
    if not replies:
        replies = [Reply("blocked", "", None, reply["promptFeedback"]["blockReason"])]
    usage = reply.get("usageMetadata") or {}
    prompt_tokens, thoughts = usage.get("promptTokenCount"), usage.get("thoughtsTokenCount") or 0
    # The candidates' count sometimes includes thinking and sometimes not; the total is safe.
    if prompt_tokens is not None and "totalTokenCount" in usage:
        output_tokens = usage["totalTokenCount"] - prompt_tokens
    elif "candidatesTokenCount" in usage:
        output_tokens = usage["candidatesTokenCount"] + thoughts
    else:
        output_tokens = None
    return Completion(
        replies, reply.get("modelVersion"), prompt_tokens, output_tokens, usage, thoughts
    )


def _reply(candidate: Any) -> Reply:
    parts = (candidate.get("content") or {}).get("parts") or []
    finish = candidate.get("finishReason")
    if finish is None and not parts:
        raise ValueError("a candidate with no content and no finish reason")
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    thoughts = "".join(part.get("text", "") for part in parts if part.get("thought"))
    # Whatever else ended it, the model had not finished.
    return make_reply(_STATUS.get(finish, "truncated"), text, finish, thoughts)
