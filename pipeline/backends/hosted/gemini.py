"""Gemini generateContent."""

from collections import defaultdict
from typing import Any
from urllib.parse import quote

from pipeline.backends.hosted.finishes import status_of
from pipeline.backends.protocol import Completion, Query, Reply, StreamedChoice, make_reply, merged

BASE_URL = "https://generativelanguage.googleapis.com"
KEY_VARIABLE = "GEMINI_API_KEY"

_SETTINGS = {"temperature": "temperature", "top_p": "topP", "top_k": "topK"}
_SPEAKERS = {"user": "user", "assistant": "model"}


def url(base_url: str, model: str, streamed: bool) -> str:
    name = quote(model.removeprefix("models/"), safe="")
    # The SDK now defaults to v1, but only v1beta has every model and alias.
    method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
    return f"{base_url}/v1beta/models/{name}:{method}"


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


def with_tier(body: dict[str, Any], tier: str) -> dict[str, Any]:
    return {"serviceTier": tier} | body


def streamed(body: dict[str, Any]) -> dict[str, Any]:
    return body


def tokens(reply: Any) -> tuple[Any, Any]:
    usage = reply.get("usageMetadata") or {}
    prompt_tokens = usage.get("promptTokenCount")
    # The candidates' count sometimes includes thinking and sometimes not; the total is safe.
    if prompt_tokens is not None and "totalTokenCount" in usage:
        return prompt_tokens, usage["totalTokenCount"] - prompt_tokens
    if "candidatesTokenCount" in usage:
        return prompt_tokens, usage["candidatesTokenCount"] + (usage.get("thoughtsTokenCount") or 0)
    return prompt_tokens, None


def read(reply: Any) -> Completion:
    replies = [_reply(candidate) for candidate in reply.get("candidates") or []]
    if not replies:
        replies = [Reply("blocked", "", None, reply["promptFeedback"]["blockReason"])]
    usage = reply.get("usageMetadata") or {}
    thoughts = usage.get("thoughtsTokenCount") or 0
    return Completion(
        replies,
        reply.get("modelVersion"),
        *tokens(reply),
        usage,
        thoughts,
        id=reply.get("responseId"),
        tier=usage.get("serviceTier"),
    )


def _reply(candidate: Any) -> Reply:
    (text, thoughts), finish = _words(candidate), candidate.get("finishReason")
    return make_reply(status_of(finish), text, finish, thoughts)


def _words(candidate: Any) -> tuple[str, str]:
    """Its text, and its thoughts."""
    parts = (candidate.get("content") or {}).get("parts") or []
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    return text, "".join(part.get("text", "") for part in parts if part.get("thought"))


class _Stream:
    def __init__(self) -> None:
        self._top: dict[str, Any] = {}
        self._pieces: dict[int, list[tuple[str, str]]] = defaultdict(list)
        self._finishes: dict[int, Any] = {}

    def add(self, event: Any) -> None:
        self._top |= event
        for position, piece in enumerate(event.get("candidates") or ()):
            index = int(piece.get("index", position))
            self._pieces[index].append(_words(piece))
            self._finishes[index] = piece.get("finishReason") or self._finishes.get(index)

    def choices(self) -> list[StreamedChoice]:
        return [
            StreamedChoice([text for text, _ in pieces if text]) for pieces in self._pieces.values()
        ]

    def whole(self) -> dict[str, Any]:
        candidates = []
        for index in sorted(self._pieces):
            text, thoughts = map("".join, zip(*self._pieces[index], strict=True))
            parts = [{"text": text}, {"text": thoughts, "thought": True}]
            candidates.append({"content": {"parts": parts}, "finishReason": self._finishes[index]})
        return self._top | {"candidates": candidates}


def stream() -> _Stream:
    return _Stream()
