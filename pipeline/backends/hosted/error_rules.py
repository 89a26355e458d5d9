"""Works out what an error response means from its status, its text and its headers.

Rules are tried in order, and the first that fits is taken. Each provider declares the rules for its
own errors. Those here are for other servers, and for statuses that mean the same everywhere.

A rule gives statuses, a pattern for the text, and an outcome. The outcome is a kind of failure, or
a reply's status, such as "blocked", if the error is to be stored as a sample. A rule's `blames` are
the request fields that the next request should try to do without.
"""

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from pipeline.backends.failure import BLAME_NOT_STREAMING, FailureKind
from pipeline.backends.providers.base import BAD_KEY_ADVICE, CLIENT_ERRORS, ErrorRule
from pipeline.backends.providers.registry import PROVIDER_ERROR_RULES, SERVER_SPECIFIC_FIELDS

_ANY_STATUS = range(1000)
_ANY_TEXT = ""
_NOT_FOUND_ADVICE = "no such model or address; check `model` and `base_url`"
_MAX_TOKENS_FIELD = r"max[_ ]?(completion_|output_?|new_)?tokens"
_MAX_MESSAGE_LENGTH = 8000

_SERVER_RULES = (
    # Alibaba's filter.
    ErrorRule([400], r"output data may contain inappropriate", "blocked"),
    # Groq, when it cannot parse what the model wrote.
    ErrorRule(
        [400], r"output_parse_failed|parsing failed\. the model generated", FailureKind.UNUSABLE
    ),
    # Fireworks, for a high `max_tokens`.
    ErrorRule(
        [400], r"must have stream ?= ?true", FailureKind.REFUSED, blames=(BLAME_NOT_STREAMING,)
    ),
    # OpenRouter: its guide to errors, and github.com/block/buzz/issues/3018
    ErrorRule([403], r"moderation|flagged", FailureKind.REFUSED),
    ErrorRule(
        [404],
        r"can handle the requested parameters",
        FailureKind.REFUSED,
        blames=("repetition_penalty", "min_p", "top_k", "top_p", "temperature"),
    ),
    # LM Studio sends this with a status of 200:
    # github.com/lmstudio-ai/lmstudio-bug-tracker/issues/618
    ErrorRule(
        _ANY_STATUS,
        r"unexpected endpoint",
        FailureKind.MODEL_STOPPED,
        "`base_url` may lack its /v1",
    ),
    # llama.cpp, whose slots share one context: github.com/ggml-org/llama.cpp/issues/23652
    ErrorRule(
        [500], r"context size has been exceeded", FailureKind.CROWDED, "give the server a larger -c"
    ),
)

_GENERAL_RULES = (
    ErrorRule([401, 403], _ANY_TEXT, FailureKind.MODEL_STOPPED, BAD_KEY_ADVICE),
    ErrorRule([404, 405], _ANY_TEXT, FailureKind.MODEL_STOPPED, _NOT_FOUND_ADVICE),
    ErrorRule(
        [400],
        r"model_not_found|(not a |in)valid model|unknown model",
        FailureKind.MODEL_STOPPED,
        _NOT_FOUND_ADVICE,
    ),
    ErrorRule(
        range(300, 400),
        _ANY_TEXT,
        FailureKind.MODEL_STOPPED,
        "redirects are not followed; set `base_url` to the final address",
    ),
    # OpenAI (429) and Groq (413) count `max_tokens` against the limit for a minute.
    ErrorRule(
        [413, 429],
        r"request too large\b.*\b(tokens|TPM)",
        FailureKind.CAP_TOO_HIGH,
        "one request is over the token limit; lower `max_tokens`",
    ),
    # 498 is Groq's `capacity_exceeded`, on its flex tier.
    ErrorRule([402, 429, 498], _ANY_TEXT, FailureKind.THROTTLED),
    # A gateway gave up waiting, so the model may well have run.
    ErrorRule([504, 524], _ANY_TEXT, FailureKind.UNUSABLE),
    ErrorRule([408, 409, 425], _ANY_TEXT, FailureKind.UNAVAILABLE),
    # vLLM and llama.cpp.
    ErrorRule(
        CLIENT_ERRORS, r"context (length|window|size)|max_model_len", FailureKind.CAP_TOO_HIGH
    ),
    # OpenAI, Anthropic, Gemini and Together.
    ErrorRule(
        CLIENT_ERRORS,
        _MAX_TOKENS_FIELD + r".{0,200}(too large|less than|at most|exceed|maximum|range|<=)",
        FailureKind.CAP_TOO_HIGH,
    ),
    # Alibaba.
    ErrorRule(CLIENT_ERRORS, f"range of {_MAX_TOKENS_FIELD}", FailureKind.CAP_TOO_HIGH),
    ErrorRule(CLIENT_ERRORS, _ANY_TEXT, FailureKind.REFUSED),
    ErrorRule(_ANY_STATUS, _ANY_TEXT, FailureKind.UNAVAILABLE),
)

_RULES = (*PROVIDER_ERROR_RULES, *_SERVER_RULES, *_GENERAL_RULES)

_FIELDS_NAMED_PLAINLY = (
    "temperature",
    "top_k",
    "min_p",
    "repetition_penalty",
    "seed",
    "stream_options",
    "service_tier",
    *SERVER_SPECIFIC_FIELDS,
)
# How a refusal names each field that we can do without, or can send in another way.
_FIELD_PATTERNS = {
    "max_tokens": r"use .?max_completion_tokens",  # OpenAI's reasoning models
    "n": r"""(^|[\s'"`])n(['"`:]|\s(must|is|should|>))|n_cmpl|candidate""",  # n_cmpl is llama.cpp's
    "top_p": r"top_?p\b",
    "stream": r"\bstream(ing)?\b",
    **{name: rf"\b{name}\b" for name in _FIELDS_NAMED_PLAINLY},
}
_START_OF_ALLOWED_FIELDS = re.compile(
    r"expected one of|\b(allowed|supported|valid) \w+( are|:)", re.IGNORECASE
)

_STATUS_BY_ERROR_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


def find_error_rule(status: int, response_text: str) -> ErrorRule:
    """Return the first rule that fits this error response. The last rule fits any."""
    return next(
        rule
        for rule in _RULES
        if status in rule.statuses
        and re.search(rule.pattern, response_text, re.IGNORECASE | re.DOTALL)
    )


def fields_named_in(message: str) -> tuple[str, ...]:
    """Return the request fields that an error message names, in the order in which it names them.

    The order matters because servers name the field at fault first, and may quote the whole request
    after it. A list of allowed fields in the message is ignored.
    """
    cause = _START_OF_ALLOWED_FIELDS.split(message, maxsplit=1)[0]
    positions = []
    for name, pattern in _FIELD_PATTERNS.items():
        match = re.search(pattern, cause, re.IGNORECASE)
        if match:
            positions.append((match.start(), name))
    return tuple(name for _, name in sorted(positions))


def implied_status(error: Any) -> int:
    """Return the HTTP status that an error in a 200 response stands for, or 200 if it is unclear."""
    if not isinstance(error, dict):
        return 200
    for field in ("code", "type"):
        value = str(error.get(field))
        if re.fullmatch(r"[45]\d\d", value):
            return int(value)
        if value in _STATUS_BY_ERROR_TYPE:
            return _STATUS_BY_ERROR_TYPE[value]
    return 200


def error_message(response: Any) -> str | None:
    """Return the message in the JSON of an error response, or None if it has none."""
    if not isinstance(response, dict):
        return None
    error = response.get("error", response)
    if isinstance(error, str):
        return error
    if not isinstance(error, dict):
        return None
    parts = [error.get("message")]
    # OpenRouter's own message only says that its host failed. The host's message is in `raw`.
    if isinstance(error.get("metadata"), dict):
        parts.append(error["metadata"].get("raw"))
    message = ": ".join(part for part in parts if isinstance(part, str))
    return message[:_MAX_MESSAGE_LENGTH] or None


def requested_wait_s(headers: Mapping[str, str], response_text: str) -> float | None:
    """Return how many seconds the server asks us to wait, or None if it does not say."""
    milliseconds = parse_amount(headers.get("retry-after-ms"))
    if milliseconds is not None:
        return milliseconds / 1000
    seconds = parse_amount(headers.get("retry-after"))
    if seconds is not None:
        return seconds
    retry_at = _parse_http_date(headers.get("retry-after"))
    if retry_at is not None:
        # Measured against the server's clock, since ours may differ.
        server_now = _parse_http_date(headers.get("date")) or time.time()
        return max(0.0, retry_at - server_now)
    # Gemini and OpenRouter say it in the body.
    delay = re.search(r'"retryDelay"\s*:\s*"([\d.]+)s"', response_text)
    if delay:
        return parse_amount(delay[1])
    reset_at_ms = re.search(r'"X-RateLimit-Reset"\s*:\s*"?(\d{13})\b', response_text)
    if reset_at_ms:
        return max(0.0, int(reset_at_ms[1]) / 1000 - time.time())
    return None


def parse_amount(text: str | None) -> float | None:
    """Return the text as a number, or None unless that is finite and not negative."""
    if text is None:
        return None
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None


def _parse_http_date(text: str | None) -> float | None:
    """Return an HTTP date in seconds since the epoch, or None if the text is not one."""
    try:
        moment = parsedate_to_datetime(text or "")
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
