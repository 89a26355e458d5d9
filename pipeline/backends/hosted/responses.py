"""From an HTTP response to a completion, or to a failure classed by its status and its body."""

import math
import re
import time
from collections.abc import Container, Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from itertools import chain
from typing import Any

from pipeline.backends.failure import BAD_REQUEST, FREE_TO_RETRY, Failure, Kind
from pipeline.backends.hosted.body import ODD_SHAPE, Body
from pipeline.backends.hosted.complaints import complaint_for, fields_named
from pipeline.backends.hosted.finishes import ACCOUNT_DISABLED, FAILED
from pipeline.backends.protocol import Completion, Reply, Usage

CACHED = "its replies come from a response cache; turn that off in the gateway"
# Those of OpenRouter, Cloudflare, Helicone and Portkey. Others give themselves away by their ids.
_CACHE_HEADERS = (
    "x-openrouter-cache-status",
    "cf-aig-cache-status",
    "helicone-cache",
    "x-portkey-cache-status",
)
_LONGEST_MESSAGE = 8000
_LONGEST_HOST = 80
_TEXT_TYPES = {str, type(None)}
_MOST_TOKENS = 1 << 31
_ERROR_TYPES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_LIMIT_HEADERS = {
    "x-ratelimit-limit-requests": "requests",
    "x-ratelimit-limit-tokens": "tokens",
    "anthropic-ratelimit-requests-limit": "requests",
    "anthropic-ratelimit-tokens-limit": "tokens",
    "anthropic-ratelimit-input-tokens-limit": "input_tokens",
    "anthropic-ratelimit-output-tokens-limit": "output_tokens",
}


def interpret(
    body: Body, status: int, headers: Mapping[str, str], normal_ends: Container[str] = ()
) -> Completion:
    """Raises Failure unless the response holds real, fresh replies."""
    value = checked_value(body, status, headers)
    if isinstance(value, Completion):
        return value
    try:
        completion = _checked(body.wire.read(value))
    except ODD_SHAPE:
        if body.is_stream:
            raise Failure(Kind.BROKEN, "the stream ended before any reply") from None
        unusable = f"not a usable reply: {body.text()}"
        raise Failure(Kind.UNUSABLE, unusable, status, tokens=_tokens(body, value)) from None
    if any(reply.status == FAILED for reply in completion.replies):
        return _without_failures(completion, body, value, normal_ends)
    return completion


def checked_value(body: Body, status: int, headers: Mapping[str, str]) -> Any:
    """The body's value, or a Completion if it is an error that stands for a reply."""
    value = body.value()
    error = value.get("error") if isinstance(value, dict) else None
    if status != 200 or error:
        return _of_error(body, value, _status_within(error) if status == 200 else status, headers)
    for name in _CACHE_HEADERS:
        if name in headers and "HIT" in headers[name].upper():
            raise Failure(Kind.MODEL_STOPPED, CACHED)
    return value


def advertised_limits(
    headers: Mapping[str, str], requests_are_daily: bool = False
) -> dict[str, float]:
    """Per-minute limits, by what they count."""
    limits = ((kind, _number(headers.get(name))) for name, kind in _LIMIT_HEADERS.items())
    return {
        kind: limit
        for kind, limit in limits
        if limit and not (requests_are_daily and kind == "requests")
    }


def _checked(completion: Completion) -> Completion:
    """One odd value must fail its own call, not the batch that it would be stored with."""
    if completion.tier or completion.host or completion.cache_write_tokens:
        completion = completion._replace(
            tier=completion.tier.lower() if type(completion.tier) is str else None,
            host=completion.host[:_LONGEST_HOST] if type(completion.host) is str else None,
            cache_write_tokens=_count(completion.cache_write_tokens) or 0,
        )
    types = set(map(type, chain([completion.served_model], *completion.replies)))
    if not completion.replies or not types <= _TEXT_TYPES:
        raise TypeError("no replies, or text that is not text")
    tokens_in, tokens_out = completion.input_tokens, completion.output_tokens
    if _is_count(tokens_in) and _is_count(tokens_out):
        return completion
    return completion._replace(input_tokens=_count(tokens_in), output_tokens=_count(tokens_out))


def _is_count(tokens: Any) -> bool:
    return type(tokens) is int and 0 <= tokens < _MOST_TOKENS


def _count(tokens: Any) -> int | None:
    is_count = isinstance(tokens, int | float) and 0 <= tokens < _MOST_TOKENS
    return math.ceil(tokens) if is_count else None


def _tokens(body: Body, value: Any) -> Usage | None:
    """What a call that failed says that it used."""
    with suppress(*ODD_SHAPE):
        tokens_in, tokens_out = map(_count, body.wire.tokens(value))
        # A stream's counts may be only those up to where it broke.
        if tokens_in and tokens_out is not None and not body.is_stream:
            return Usage(tokens_in, tokens_out)
    return None


def _without_failures(
    completion: Completion, body: Body, value: Any, normal_ends: Container[str]
) -> Completion:
    ends = [str(reply.finish_reason or "none") for reply in completion.replies]
    if body.is_stream and "none" in ends and not (body.says_done and "none" in normal_ends):
        raise Failure(Kind.BROKEN, "the stream ended before its reply did")
    replies = [
        reply._replace(status="ok") if reply.status == FAILED else reply
        for reply, end in zip(completion.replies, ends, strict=True)
        if reply.status != FAILED or end in normal_ends
    ]
    if replies:
        return completion._replace(replies=replies, failed=len(ends) - len(replies))
    kind = Kind.MODEL_STOPPED if ACCOUNT_DISABLED in ends else Kind.UNUSABLE
    problem = f"a reply ended with `{ends[0]}`; if that is a normal end, list it in `normal_ends`"
    raise Failure(kind, problem, 200, tokens=_tokens(body, value))


def _status_within(error: Any) -> int:
    for field in ("code", "type") if isinstance(error, dict) else ():
        value = str(error.get(field))
        if re.fullmatch(r"[45]\d\d", value):
            return int(value)
        if value in _ERROR_TYPES:
            return _ERROR_TYPES[value]
    return 200


def _of_error(body: Body, value: Any, status: int, headers: Mapping[str, str]) -> Completion:
    whole, tokens = body.text(), _tokens(body, value)
    message, wait_s = _message(value) or whole, _requested_wait(headers, whole)
    _, _, outcome, advice, blames = complaint_for(status, whole)
    if isinstance(outcome, str):
        tokens_in, tokens_out = tokens[:2] if tokens else (None, None)
        reply = Reply(outcome, "", None, f"HTTP {status}")
        return Completion([reply], None, tokens_in, tokens_out, is_error=True)
    should_retry = headers.get("x-should-retry")
    if status == 402 and wait_s is None:
        outcome = Kind.MODEL_STOPPED
        advice = "payment is required; add credit, then run again"
    elif should_retry == "true" and outcome in BAD_REQUEST:
        outcome = Kind.UNAVAILABLE
    elif should_retry == "false" and outcome in FREE_TO_RETRY:
        outcome = Kind.REFUSED
    if outcome in FREE_TO_RETRY and (tokens or body.has_begun):  # the model had begun
        outcome = Kind.UNUSABLE
    fields = (*blames, *fields_named(message)) if outcome is Kind.REFUSED else ()
    raise Failure(
        outcome, f"{advice} ({message})" if advice else message, status, wait_s, fields, tokens
    )


def _message(value: Any) -> str | None:
    error = value.get("error", value) if isinstance(value, dict) else None
    if not isinstance(error, dict):
        return error if isinstance(error, str) else None
    # OpenRouter's own message only says that its host failed.
    raw = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else None
    parts = [part for part in (error.get("message"), raw) if isinstance(part, str)]
    return ": ".join(parts)[:_LONGEST_MESSAGE] or None


def _requested_wait(headers: Mapping[str, str], whole: str) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    if (seconds := _number(headers.get("retry-after"))) is not None:
        return seconds
    if (until := _http_date(headers.get("retry-after"))) is not None:
        # Against the server's clock, since ours may differ.
        return max(0.0, until - (_http_date(headers.get("date")) or time.time()))
    if delay := re.search(r'"retryDelay"\s*:\s*"([\d.]+)s"', whole):
        return _number(delay[1])
    if reset := re.search(r'"X-RateLimit-Reset"\s*:\s*"?(\d{13})\b', whole):
        return max(0.0, int(reset[1]) / 1000 - time.time())
    return None


def _number(text: str | None) -> float | None:
    with suppress(ValueError):
        if text is not None and 0 <= float(text) < math.inf:
            return float(text)
    return None


def _http_date(text: str | None) -> float | None:
    try:
        moment = parsedate_to_datetime(text or "")
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
