"""From an HTTP response to a completion, or to a failure classed by its status and its body."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from pipeline.backends.failure import BAD_REQUEST, FREE_TO_RETRY, Failure, Kind
from pipeline.backends.hosted.wire import Wire
from pipeline.backends.protocol import Completion

_SURROGATE = re.compile("[\ud800-\udfff]")
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)"
    r"|You have reached your specified|credit balance is too low|PerDay|\blimit: 0(?![\d.])"
)
_NO_SUCH_MODEL = re.compile(r"model_not_found|not a valid model|invalid model|unknown model", re.I)
_CAP_TOO_HIGH = re.compile(
    r"context (length|window|size)|max_model_len"
    r"|max_?(completion_|output_?)?tokens.*(too large|less than|at most|exceed|maximum|range)",
    re.I | re.S,
)
# How a refusal blames each field that we can do without, or send in another way.
_BLAMED = {
    "max_tokens": r"[Uu]se .?max_completion_tokens",
    "n": r"""(?i)(^|[\s'"`])n(['"`:]|\s(must|is|should|>))|candidate""",
} | {
    name: name for name in ("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "seed")
}
_CAUSE_WITHIN = 400  # characters; a long message goes on to quote the request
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
# A gateway gave up waiting, so the model may well have run.
_GATEWAY_TIMEOUTS = (504, 524)


def interpret(wire: Wire, status: int, headers: Mapping[str, str], data: bytes) -> Completion:
    """Raises Failure unless the response holds real, fresh replies."""
    body = _decoded(data)
    if status != 200:
        raise _failure(status, headers, body, data)
    if isinstance(body, dict) and (error := body.get("error")):
        raise _failure(_status_within(error), headers, body, data)
    if headers.get("X-OpenRouter-Cache-Status") == "HIT":
        raise Failure(Kind.MODEL_STOPPED, "replies come from a response cache; turn that cache off")
    try:
        completion = wire.read(body)
        _check(completion)
    except (AttributeError, KeyError, TypeError, ValueError):
        shown = data.decode(errors="replace")
        raise Failure(Kind.UNUSABLE, f"not a usable reply: {shown}", status) from None
    return completion


def advertised_limits(headers: Mapping[str, str]) -> dict[str, float]:
    """Per-minute limits, by what they count."""
    limits = ((kind, _number(headers.get(name))) for name, kind in _LIMIT_HEADERS.items())
    return {kind: limit for kind, limit in limits if limit}


def _decoded(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        pass
    # A lone surrogate or a split character is still a paid sample, which Arrow cannot hold as is.
    try:
        lenient = json.loads(data.decode(errors="replace"), strict=False)
        return json.loads(_SURROGATE.sub("\ufffd", json.dumps(lenient, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return None


def _check(completion: Completion) -> None:
    """One odd value must fail its own call, not the batch that it would be stored with."""
    if not completion.replies and not completion.usage:
        raise ValueError("no replies")
    for count in (completion.input_tokens, completion.output_tokens, completion.reasoning_tokens):
        if count is not None and not (isinstance(count, int | float) and 0 <= count < 2**40):
            raise ValueError("a token count that is not one")
    for reply in completion.replies:
        for text in (*reply, completion.served_model):
            if text is not None and not isinstance(text, str):
                raise TypeError("text that is not text")


def _status_within(error: Any) -> int:
    for field in ("code", "type") if isinstance(error, dict) else ():
        value = str(error.get(field))
        if re.fullmatch(r"[45]\d\d", value):
            return int(value)
        if value in _ERROR_TYPES:
            return _ERROR_TYPES[value]
    return 200


def _failure(status: int, headers: Mapping[str, str], body: Any, data: bytes) -> Failure:
    whole = data.decode(errors="replace")
    error = body.get("error", body) if isinstance(body, dict) else None
    message = str(error.get("message") or whole if isinstance(error, dict) else whole)
    wait_s = _requested_wait(headers, whole)
    kind, advice = _kind(status, whole, message, wait_s)
    should_retry = headers.get("x-should-retry")
    if should_retry == "true" and kind in BAD_REQUEST:
        kind = Kind.UNAVAILABLE
    elif should_retry == "false" and kind in FREE_TO_RETRY:
        kind = Kind.REFUSED
    cause = message[:_CAUSE_WITHIN] if kind is Kind.REFUSED else ""
    fields = tuple(name for name, words in _BLAMED.items() if cause and re.search(words, cause))
    return Failure(kind, f"{advice} ({message})" if advice else message, status, wait_s, fields)


def _kind(status: int, whole: str, message: str, wait_s: float | None) -> tuple[Kind, str]:
    if (status < 500 and _NO_CREDIT.search(whole)) or (status == 402 and wait_s is None):
        return Kind.MODEL_STOPPED, "credit or quota is used up; add some or wait, then run again"
    if status == 403 and re.search("moderation|flagged", whole):
        return Kind.REFUSED, ""
    if status in (401, 403) or "API_KEY_INVALID" in whole:
        return Kind.MODEL_STOPPED, "the key was refused; check it, and `api_key_env`"
    if status in (404, 405) or (status == 400 and _NO_SUCH_MODEL.search(whole)):
        return Kind.MODEL_STOPPED, "no such model or address; check `model` and `base_url`"
    if 300 <= status < 400:
        return Kind.MODEL_STOPPED, "redirects are not followed; set `base_url` to the final address"
    if status == 429 and message.startswith("Request too large"):
        return Kind.CAP_TOO_HIGH, "one request is over the token limit; lower `max_tokens`"
    if status in (402, 429):
        return Kind.THROTTLED, ""
    if status in _GATEWAY_TIMEOUTS:
        return Kind.UNUSABLE, ""
    if status in (408, 409, 425) or not 400 <= status < 500:
        return Kind.UNAVAILABLE, ""
    return Kind.CAP_TOO_HIGH if _CAP_TOO_HIGH.search(message[:_CAUSE_WITHIN]) else Kind.REFUSED, ""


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
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
