"""A whole reply's body as the stream of events that its provider would send."""

import json


def pieces(text, size=3):
    """Split the text, which may be None, into pieces of this size."""
    return [text[start : start + size] for start in range(0, len(text or ""), size)]


def openai_events(body):
    top = {
        "id": body["id"],
        "object": "chat.completion.chunk",
        "created": 1,
        "model": body["model"],
    }
    by_choice = []
    for choice in body["choices"]:
        deltas = [{"role": "assistant"}]
        for field in ("reasoning", "content", "refusal"):
            deltas += [{field: piece} for piece in pieces(choice["message"].get(field))]
        by_choice.append(
            [{"index": choice["index"], "delta": delta, "finish_reason": None} for delta in deltas]
        )
        by_choice[-1].append(
            {"index": choice["index"], "delta": {}, "finish_reason": choice["finish_reason"]}
        )
    for step in range(max(map(len, by_choice))):  # the choices take turns
        yield from (top | {"choices": [chunks[step]]} for chunks in by_choice if step < len(chunks))
    yield top | {"choices": [], "usage": body["usage"]}


def anthropic_events(body):
    usage = body["usage"] | {"output_tokens": 1}
    yield {
        "type": "message_start",
        "message": body | {"content": [], "stop_reason": None, "usage": usage},
    }
    yield {"type": "ping"}
    for index, block in enumerate(body["content"]):
        kind = block["type"]
        yield {"type": "content_block_start", "index": index, "content_block": block | {kind: ""}}
        for piece in pieces(block[kind]):
            yield {
                "type": "content_block_delta",
                "index": index,
                "delta": {"type": f"{kind}_delta", kind: piece},
            }
        yield {"type": "content_block_stop", "index": index}
    usage = {"output_tokens": body["usage"]["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


def gemini_events(body):
    top = {name: body[name] for name in ("modelVersion", "responseId")}
    for index, candidate in enumerate(body["candidates"]):
        for part in candidate["content"]["parts"]:
            for piece in pieces(part["text"]):
                content = {"role": "model", "parts": [part | {"text": piece}]}
                yield top | {"candidates": [{"index": index, "content": content}]}
    ends = [
        {"index": n, "finishReason": candidate["finishReason"]}
        for n, candidate in enumerate(body["candidates"])
    ]
    yield top | {"candidates": ends, "usageMetadata": body["usageMetadata"]}


EVENTS = {"openai": openai_events, "anthropic": anthropic_events, "gemini": gemini_events}


def as_stream(backend, body):
    """Return the bytes of the server-sent events that amount to this whole response."""
    lines = []
    for event in EVENTS[backend](body):
        name = f"event: {event['type']}\r\n" if backend == "anthropic" else ""
        lines.append(f"{name}data: {json.dumps(event)}\r\n\r\n")
    if backend == "openai":
        lines.append("data: [DONE]\n\n")
    return "".join(lines).encode()
