"""What an error response means, by its status and its words. The first row that fits is taken."""

import re
from collections.abc import Container
from typing import NamedTuple

from pipeline.backends.failure import Kind


class Complaint(NamedTuple):
    statuses: Container[int]
    words: str  # a pattern, sought in any case in the response
    outcome: Kind | str  # the kind of failure, or the status of the reply that it stands for
    advice: str = ""
    blames: tuple[str, ...] = ()  # fields of the request, besides those that it names


_CLIENT = range(400, 500)
_ANY = range(1000)
_NO_CREDIT = "credit or quota is used up; add some or wait, then run again"
_BAD_KEY = "the key was refused; check it, and `api_key_env`"
_NO_WORKSPACE = "name the workspace, with `headers: {anthropic-workspace-id: ID}`"
_NO_SUCH = "no such model or address; check `model` and `base_url`"
_CAP_FIELD = r"max[_ ]?(completion_|output_?|new_)?tokens"
_OPTIONAL = ("repetition_penalty", "min_p", "top_k", "top_p", "temperature")

COMPLAINTS = (
    # OpenAI's error codes.
    Complaint(
        range(500), r"insufficient_quota|credit_balance_exhausted", Kind.MODEL_STOPPED, _NO_CREDIT
    ),
    Complaint(
        range(500), r"(spend|usage)_limit_(exceeded|reached)", Kind.MODEL_STOPPED, _NO_CREDIT
    ),
    # Anthropic's pages on errors and rate limits.
    Complaint(
        _CLIENT, r"reached your specified|credit balance is too low", Kind.MODEL_STOPPED, _NO_CREDIT
    ),
    # Gemini: a daily quota, none at all, or a spending cap. Each is a 429.
    Complaint(_CLIENT, r"PerDay|\blimit: 0(?![\d.])", Kind.MODEL_STOPPED, _NO_CREDIT),
    Complaint(_CLIENT, r"spend(ing)? cap|credits are depleted", Kind.MODEL_STOPPED, _NO_CREDIT),
    # Anthropic, after generating: github.com/anthropics/claude-code/issues/31615
    Complaint([400], r"output blocked", "blocked"),
    # Alibaba's filter; then Groq, when it cannot parse what the model wrote.
    Complaint([400], r"output data may contain inappropriate", "blocked"),
    Complaint([400], r"output_parse_failed|parsing failed\. the model generated", Kind.UNUSABLE),
    # Fireworks, for a high cap.
    Complaint([400], r"must have stream ?= ?true", Kind.REFUSED, blames=("whole",)),
    # OpenAI, when reasoning takes the whole cap.
    Complaint([400], r"could not finish the message", "truncated"),
    # OpenAI's filter, which passes the same prompt at the next try.
    Complaint([400], r"invalid_prompt", Kind.UNAVAILABLE),
    # OpenRouter: its guide to errors, and github.com/block/buzz/issues/3018
    Complaint([403], r"moderation|flagged", Kind.REFUSED),
    Complaint([404], r"can handle the requested parameters", Kind.REFUSED, blames=_OPTIONAL),
    # LM Studio, inside a 200: github.com/lmstudio-ai/lmstudio-bug-tracker/issues/618
    Complaint(_ANY, r"unexpected endpoint", Kind.MODEL_STOPPED, "`base_url` may lack its /v1"),
    # llama.cpp, whose slots share one context: github.com/ggml-org/llama.cpp/issues/23652
    Complaint(
        [500], r"context size has been exceeded", Kind.CROWDED, "give the server a larger -c"
    ),
    # Anthropic, for a key that is not tied to one workspace.
    Complaint(_CLIENT, r"anthropic-workspace-id", Kind.MODEL_STOPPED, _NO_WORKSPACE),
    Complaint([401, 403], "", Kind.MODEL_STOPPED, _BAD_KEY),
    Complaint([400], r"API_KEY_INVALID", Kind.MODEL_STOPPED, _BAD_KEY),  # Gemini
    Complaint([404, 405], "", Kind.MODEL_STOPPED, _NO_SUCH),
    Complaint(
        [400], r"model_not_found|(not a |in)valid model|unknown model", Kind.MODEL_STOPPED, _NO_SUCH
    ),
    Complaint(
        range(300, 400),
        "",
        Kind.MODEL_STOPPED,
        "redirects are not followed; set `base_url` to the final address",
    ),
    # OpenAI (429) and Groq (413) count the cap against the limit for a minute.
    Complaint(
        [413, 429],
        r"request too large\b.*\b(tokens|TPM)",
        Kind.CAP_TOO_HIGH,
        "one request is over the token limit; lower `max_tokens`",
    ),
    # 498 is Groq's `capacity_exceeded`, on its flex tier.
    Complaint([402, 429, 498], "", Kind.THROTTLED),
    # A gateway gave up waiting, so the model may well have run.
    Complaint([504, 524], "", Kind.UNUSABLE),
    Complaint([408, 409, 425], "", Kind.UNAVAILABLE),
    # vLLM and llama.cpp; then OpenAI, Anthropic, Gemini and Together.
    Complaint(_CLIENT, r"context (length|window|size)|max_model_len", Kind.CAP_TOO_HIGH),
    Complaint(
        _CLIENT,
        _CAP_FIELD + r".{0,200}(too large|less than|at most|exceed|maximum|range|<=)",
        Kind.CAP_TOO_HIGH,
    ),
    Complaint(_CLIENT, f"range of {_CAP_FIELD}", Kind.CAP_TOO_HIGH),  # Alibaba
    Complaint(_CLIENT, "", Kind.REFUSED),
    Complaint(_ANY, "", Kind.UNAVAILABLE),
)

# How a refusal names each field that we can do without, or send in another way.
_NAMED = {
    "max_tokens": r"use .?max_completion_tokens",  # OpenAI's reasoning models
    "n": r"""(^|[\s'"`])n(['"`:]|\s(must|is|should|>))|n_cmpl|candidate""",  # n_cmpl is llama.cpp's
    "top_p": r"top_?p\b",
    "stream": r"\bstream(ing)?\b",
} | {
    name: rf"\b{name}\b"
    for name in (
        *("temperature", "top_k", "min_p", "repetition_penalty", "seed", "stream_options"),
        *("repeat_penalty", "samplers", "mirostat", "dynatemp_range"),
        *("presence_penalty", "frequency_penalty", "watermarking", "service_tier"),
    )
}
_LIST_OF_THE_ALLOWED = re.compile(r"expected one of|\b(allowed|supported|valid) \w+( are|:)", re.I)


def complaint_for(status: int, response: str) -> Complaint:
    return next(
        row
        for row in COMPLAINTS
        if status in row.statuses and re.search(row.words, response, re.I | re.S)
    )


def fields_named(message: str) -> tuple[str, ...]:
    """In the order in which it names them. The culprit comes first, and a quoted request later."""
    cause = _LIST_OF_THE_ALLOWED.split(message, maxsplit=1)[0]
    found = {name: re.search(pattern, cause, re.I) for name, pattern in _NAMED.items()}
    return tuple(name for _, name in sorted((m.start(), name) for name, m in found.items() if m))
