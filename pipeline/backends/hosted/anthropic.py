"""Anthropic Messages."""

from typing import Any

from pipeline.backends.hosted.finishes import status_of
from pipeline.backends.protocol import Completion, Query, StreamedChoice, make_reply, merged

BASE_URL = "https://api.anthropic.com"
KEY_VARIABLE = "ANTHROPIC_API_KEY"

_VERSION = "2026-10-21"
# The last version that takes temperature, top_p and top_k.
_VERSION_WITH_SAMPLING = "2023-06-01"
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def url(base_url: str, model: str, streamed: bool) -> str:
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


def with_tier(body: dict[str, Any], tier: str) -> dict[str, Any]:
    return body  # it has none that a request can choose


def streamed(body: dict[str, Any]) -> dict[str, Any]:
    return body | {"stream": True}


def tokens(reply: Any) -> tuple[Any, Any]:
    usage = reply.get("usage") or {}
    input_tokens = sum(usage.get(count) or 0 for count in _INPUT_COUNTS) if usage else None
    return input_tokens, usage.get("output_tokens")


def read(reply: Any) -> Completion:
    blocks = reply["content"]
    stop = reply.get("stop_reason")
    usage = reply.get("usage") or {}
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    thoughts = [block.get("thinking") or "" for block in blocks if "thinking" in block["type"]]
    thinking_tokens = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
    return Completion(
        [make_reply(status_of(stop), text, stop, "\n".join(filter(None, thoughts)))],
        reply.get("model"),
        *tokens(reply),
        usage,
        thinking_tokens or len(thoughts),  # a block with its text withheld is thinking too
        id=reply.get("id"),
        cache_write_tokens=usage.get("cache_creation_input_tokens") or 0,
    )


class _Stream:
    def __init__(self) -> None:
        self._message: dict[str, Any] = {"usage": {}}
        self._blocks: dict[int, tuple[str, list[str]]] = {}  # each one's type and pieces

    def add(self, event: Any) -> None:
        kind = event.get("type")
        if kind == "message_start":
            self._message |= event["message"]
            # Its count of output is only a beginning, and must not settle a broken call's bill.
            self._message["usage"] = (self._message["usage"] or {}) | {"output_tokens": None}
        elif kind == "content_block_start":
            block = event["content_block"]
            self._blocks[int(event["index"])] = (str(block["type"]), [_words(block)])
        elif kind == "content_block_delta":
            self._blocks[event["index"]][1].append(_words(event["delta"]))
        elif kind == "message_delta":
            counts = {
                k: count for k, count in (event.get("usage") or {}).items() if count is not None
            }
            self._message["usage"] |= counts
            self._message["stop_reason"] = event["delta"].get("stop_reason")

    def choices(self) -> list[StreamedChoice]:
        texts = (pieces for kind, pieces in self._blocks.values() if kind == "text")
        return [StreamedChoice([piece for pieces in texts for piece in pieces if piece])]

    def whole(self) -> dict[str, Any]:
        blocks = [
            {"type": kind, "text" if kind == "text" else "thinking": "".join(pieces)}
            for kind, pieces in self._blocks.values()
        ]
        return self._message | {"content": blocks}


def _words(part: Any) -> str:
    words = part.get("text") or part.get("thinking") or ""
    if not isinstance(words, str):
        raise TypeError("text that is not text")
    return words


def stream() -> _Stream:
    return _Stream()
