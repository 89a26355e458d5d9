"""OpenAI Chat Completions, and the servers that imitate it."""

from collections import defaultdict
from typing import Any

from pipeline.backends.hosted.finishes import FAILED, status_of, truest
from pipeline.backends.protocol import Completion, Query, Reply, StreamedChoice, make_reply, merged

BASE_URL = "https://api.openai.com/v1"
KEY_VARIABLE = "OPENAI_API_KEY"

_TOP_FIELDS = ("id", "model", "usage", "system_fingerprint", "service_tier", "provider")
_OLLAMA_NOTE = "Ollama's own top_k, repeat_penalty and num_ctx apply; set them in a Modelfile"


def url(base_url: str, model: str, streamed: bool) -> str:
    return f"{base_url}/chat/completions"


def headers(key: str | None, query: Query) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def body(model: str, query: Query, max_tokens: int | None) -> dict[str, Any]:
    request = {"model": model, "messages": query.messages, **query.sampling}
    if max_tokens is not None:
        request["max_tokens"] = max_tokens
    return prefilled(merged(request, query.extra), query.prefill)


def prefilled(body: dict[str, Any], prefill: str) -> dict[str, Any]:
    """In vLLM's fields."""
    if not prefill:
        return body
    messages = [*body["messages"], {"role": "assistant", "content": prefill}]
    return body | {
        "messages": messages,
        "continue_final_message": True,
        "add_generation_prompt": False,
    }


def with_count(body: dict[str, Any], count: int) -> dict[str, Any]:
    # Some models refuse the field even at 1.
    return body | {"n": count} if count > 1 else body


def with_tier(body: dict[str, Any], tier: str) -> dict[str, Any]:
    return {"service_tier": tier} | body


def streamed(body: dict[str, Any]) -> dict[str, Any]:
    return body | {"stream": True, "stream_options": {"include_usage": True}}


def tokens(reply: Any) -> tuple[Any, Any]:
    usage = reply.get("usage") or {}
    prompt_tokens = usage.get("prompt_tokens")
    output_tokens = usage.get("completion_tokens")
    if prompt_tokens is not None and output_tokens is not None:
        # Some compatible servers count thinking in the total alone.
        output_tokens = max(output_tokens, (usage.get("total_tokens") or 0) - prompt_tokens)
    return prompt_tokens, output_tokens


def read(reply: Any) -> Completion:
    usage = reply.get("usage") or {}
    return Completion(
        [_reply(choice) for choice in reply["choices"]],
        reply.get("model"),
        *tokens(reply),
        usage,
        (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
        _OLLAMA_NOTE if reply.get("system_fingerprint") == "fp_ollama" else None,
        reply.get("id"),
        cache_write_tokens=(usage.get("prompt_tokens_details") or {}).get("cache_write_tokens")
        or 0,
        tier=reply.get("service_tier"),
        host=reply.get("provider"),
    )


def _reply(choice: Any) -> Reply:
    if choice.get("error"):
        return Reply(FAILED, "", None, "error")
    finish = _finish(choice)
    status = status_of(finish)
    message = choice.get("message") or {} if status == "blocked" else choice["message"]
    text, reasoning, refusal = _parts(message)
    status = "refused" if refusal and status != FAILED else status
    return make_reply(status, text + refusal, finish, reasoning)


def _finish(choice: Any) -> str | None:
    beside = choice.get("provider_specific_fields") or choice
    return truest(choice.get("finish_reason"), beside.get("native_finish_reason"))


def _parts(message: Any) -> tuple[str, str, str]:
    """The text, the reasoning and the refusal, of a message or of a piece of one."""
    text = message.get("content") or ""
    reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
    if isinstance(text, list):  # Mistral's form
        thoughts = [
            one for part in text if part.get("type") == "thinking" for one in part["thinking"]
        ]
        reasoning += "".join(thought.get("text", "") for thought in thoughts)
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    refusal = message.get("refusal") or ""
    if not (isinstance(text, str) and isinstance(reasoning, str) and isinstance(refusal, str)):
        raise TypeError("text that is not text")
    return text, reasoning, refusal


class _Stream:
    def __init__(self) -> None:
        self._top: dict[str, Any] = {}
        self._pieces: dict[int, list[tuple[str, str, str]]] = defaultdict(list)
        self._endings: dict[int, dict[str, Any]] = defaultdict(dict)
        self._choices: dict[int, StreamedChoice] = defaultdict(StreamedChoice)

    def add(self, event: Any) -> None:
        # This runs for every token, so it builds nothing that the event does not call for.
        for name in _TOP_FIELDS:
            if value := event.get(name):
                self._top[name] = value
        with_text = []
        for choice in event.get("choices") or ():
            index = int(choice.get("index") or 0)
            pieces, seen = self._pieces[index], self._choices[index]
            message = choice.get("delta")
            # Some send a whole reply as one event. Others repeat it after the pieces.
            if not message and choice.get("message") and not any(map(any, pieces)):
                message = choice["message"]
            pieces.append(parts := _parts(message or {}))
            is_end = bool(choice.get("finish_reason"))
            if text := parts[0]:
                seen.pieces.append(text)
                # Some servers put a finish reason on every piece, which is harmless.
                if index in with_text or (seen.endings and not is_end):
                    seen.has_two_sources = True
                with_text.append(index)
            if is_end:
                seen.endings += 1
                self._endings[index]["finish_reason"] = _finish(choice)
            if error := choice.get("error"):
                self._endings[index]["error"] = error

    def choices(self) -> list[StreamedChoice]:
        return list(self._choices.values())

    def whole(self) -> dict[str, Any]:
        choices = []
        for index in sorted(self._pieces):
            text, reasoning, refusal = map("".join, zip(*self._pieces[index], strict=True))
            message = {"content": text, "reasoning": reasoning, "refusal": refusal}
            choices.append({"message": message, **self._endings[index]})
        return self._top | {"choices": choices}


def stream() -> _Stream:
    return _Stream()
