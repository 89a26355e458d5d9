"""OpenAI Chat Completions, and the servers that imitate it."""

from typing import Any

from pipeline.backends.protocol import Completion, Query, Reply, merged
from pipeline.backends.reasoning import make_reply

BASE_URL = "https://api.openai.com/v1"
KEY_VARIABLE = "OPENAI_API_KEY"

_STATUS = {
    "length": "truncated",
    "model_length": "truncated",
    "repetition": "truncated",
    "content_filter": "blocked",
}
_NOT_A_SAMPLE = ("error", "abort", "insufficient_system_resource")
_OLLAMA_NOTE = "Ollama ignores top_k and min_p here, so it may cut the distribution"


def url(base_url: str, model: str) -> str:
    return f"{base_url}/chat/completions"


def headers(key: str | None, query: Query) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def body(model: str, query: Query, max_tokens: int | None) -> dict[str, Any]:
    request = {"model": model, "messages": query.messages, **query.sampling}
    if max_tokens is not None:
        request["max_tokens"] = max_tokens
    return merged(request, query.extra)


def with_count(body: dict[str, Any], count: int) -> dict[str, Any]:
    # Some models refuse the field even at 1.
    return body | {"n": count} if count > 1 else body


def read(reply: Any) -> Completion:
    usage = reply.get("usage") or {}
    prompt_tokens, output_tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if prompt_tokens is not None and output_tokens is not None:
        # Some compatible servers count thinking in the total alone.
        output_tokens = max(output_tokens, (usage.get("total_tokens") or 0) - prompt_tokens)
    return Completion(
        [
            _reply(choice)
            for choice in reply["choices"]
            if choice.get("finish_reason") not in _NOT_A_SAMPLE and not choice.get("error")
        ],
        reply.get("model"),
        prompt_tokens,
        output_tokens,
        usage,
        (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
        _OLLAMA_NOTE if reply.get("system_fingerprint") == "fp_ollama" else None,
    )


def _reply(choice: Any) -> Reply:
    message, finish = choice["message"], choice.get("finish_reason")
    text = message.get("content") or ""
    reasoning = message.get("reasoning") or message.get("reasoning_content")
    if isinstance(text, list):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    if refusal := message.get("refusal"):
        return make_reply("refused", text + refusal, finish, reasoning)
    if finish is None and not text and not reasoning:
        raise ValueError("a choice with no content and no finish reason")
    return make_reply(_STATUS.get(finish, "ok"), text, finish, reasoning)
