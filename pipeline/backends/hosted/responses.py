"""Turns an HTTP response into a completion, or raises a failure that says why it holds none.

Some errors stand for a reply, as when a filter blocks what the model wrote. Such an error becomes a
completion too, since drawing that sample again would bias the results.

A completion holds a reply for each "choice" of the response. A reply whose finish reason is not a
known normal one has the status FAILED, and is no sample. A study can accept further reasons by
listing them in a model's `normal_ends`.
"""

import math
from collections.abc import Container, Mapping
from itertools import chain
from typing import Any

from pipeline.backends.failure import BAD_REQUEST, FREE_TO_RETRY, Failure, FailureKind
from pipeline.backends.hosted.body import MALFORMED_JSON_ERRORS, ResponseBody
from pipeline.backends.hosted.error_rules import (
    error_message,
    fields_named_in,
    find_error_rule,
    implied_status,
    parse_amount,
    requested_wait_s,
)
from pipeline.backends.protocol import Completion, Reply, Usage
from pipeline.backends.providers.finish_reasons import ACCOUNT_DISABLED, FAILED
from pipeline.backends.providers.registry import RATE_LIMIT_HEADERS

RESPONSE_CACHE_PROBLEM = "its replies come from a response cache; turn that off in the gateway"
# The headers in which OpenRouter, Cloudflare, Helicone and Portkey report a cache hit. Other caches
# are detected by their repeated response ids, in sampling/hosted/pool.py.
_CACHE_HEADERS = (
    "x-openrouter-cache-status",
    "cf-aig-cache-status",
    "helicone-cache",
    "x-portkey-cache-status",
)
_MAX_HOST_LENGTH = 80
_TEXT_TYPES = {str, type(None)}
_TOKEN_COUNT_LIMIT = 1 << 31
_NO_FINISH_REASON = "none"  # what messages and a study's `normal_ends` call a missing reason


def read_completion(
    body: ResponseBody, status: int, headers: Mapping[str, str], normal_ends: Container[str] = ()
) -> Completion:
    """Return the response's completion. Raise Failure unless it holds real, fresh replies.

    `normal_ends` has the further finish reasons that the study accepts as normal.
    """
    response = read_json(body, status, headers)
    if isinstance(response, Completion):
        return response
    try:
        completion = _make_storable(body.provider.parse_response(response))
    except MALFORMED_JSON_ERRORS:
        if body.is_stream:
            raise Failure(FailureKind.BROKEN, "the stream ended before any reply") from None
        problem = f"not a usable reply: {body.text()}"
        usage = _usage_of_failed_call(body, response)
        raise Failure(FailureKind.UNUSABLE, problem, status, tokens=usage) from None
    if any(reply.status == FAILED for reply in completion.replies):
        return _drop_failed_choices(completion, body, response, normal_ends)
    return completion


def read_json(body: ResponseBody, status: int, headers: Mapping[str, str]) -> Any:
    """Return the response's JSON, or a Completion if it is an error that stands for a reply.

    Raise Failure for any other error, and for a response that came from a cache.
    """
    response = body.value()
    if status != 200:
        return _read_error(body, response, status, headers)
    if isinstance(response, dict) and response.get("error"):
        return _read_error(body, response, implied_status(response["error"]), headers)
    for name in _CACHE_HEADERS:
        if name in headers and "HIT" in headers[name].upper():
            raise Failure(FailureKind.MODEL_STOPPED, RESPONSE_CACHE_PROBLEM)
    return response


def advertised_limits(
    headers: Mapping[str, str], requests_are_daily: bool = False
) -> dict[str, float]:
    """Return the limits for a minute that these headers state, keyed by what each one counts.

    With `requests_are_daily`, the limit on requests is for a day, and so is left out.
    """
    limits = {}
    for header, counted in RATE_LIMIT_HEADERS.items():
        limit = parse_amount(headers.get(header))
        if limit:
            limits[counted] = limit
    if requests_are_daily:
        limits.pop("requests", None)
    return limits


def _make_storable(completion: Completion) -> Completion:
    """Return the completion with values that fit the store's columns.

    A count of input or output tokens that is not a plausible number becomes None. Raise TypeError
    if there is no reply, or if a text field is not a string. One such value must fail its own call,
    not all the samples that it would be stored with.
    """
    if completion.tier or completion.host or completion.cache_write_tokens:
        completion = _clean_optional_fields(completion)
    # Every field of a reply is text or None.
    text_types = set(map(type, chain([completion.served_model], *completion.replies)))
    if not completion.replies or not text_types <= _TEXT_TYPES:
        raise TypeError("no replies, or text that is not text")
    if _is_token_count(completion.input_tokens) and _is_token_count(completion.output_tokens):
        return completion
    return completion._replace(
        input_tokens=_to_token_count(completion.input_tokens),
        output_tokens=_to_token_count(completion.output_tokens),
    )


def _clean_optional_fields(completion: Completion) -> Completion:
    """Return the completion with a lower-case tier, a short host and a whole count of cache writes."""
    tier = completion.tier.lower() if type(completion.tier) is str else None
    host = completion.host[:_MAX_HOST_LENGTH] if type(completion.host) is str else None
    cache_writes = completion.cache_write_tokens
    if tier == completion.tier and host == completion.host and _is_token_count(cache_writes):
        return completion  # this is the usual case, and a copy for every reply is costly
    cache_writes = _to_token_count(cache_writes) or 0
    return completion._replace(tier=tier, host=host, cache_write_tokens=cache_writes)


def _is_token_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < _TOKEN_COUNT_LIMIT


def _to_token_count(value: Any) -> int | None:
    """Return the value rounded up, or None if it cannot be a count of tokens."""
    if isinstance(value, int | float) and 0 <= value < _TOKEN_COUNT_LIMIT:
        return math.ceil(value)
    return None


def _usage_of_failed_call(body: ResponseBody, response: Any) -> Usage | None:
    """Return the tokens that a failed call says it used, or None if that is not reliably known."""
    if body.is_stream:  # its counts may be only those up to where it broke
        return None
    try:
        input_tokens, output_tokens = map(_to_token_count, body.provider.token_counts(response))
    except MALFORMED_JSON_ERRORS:
        return None
    if not input_tokens or output_tokens is None:
        return None
    return Usage(input_tokens, output_tokens)


def _drop_failed_choices(
    completion: Completion, body: ResponseBody, response: Any, normal_ends: Container[str]
) -> Completion:
    """Return the completion without the choices that failed. Raise Failure if none is left.

    A choice whose finish reason is in `normal_ends` has not failed after all.
    """
    reasons = [str(reply.finish_reason or _NO_FINISH_REASON) for reply in completion.replies]
    if body.is_stream and _NO_FINISH_REASON in reasons:
        ended_normally = body.stream_says_done and _NO_FINISH_REASON in normal_ends
        if not ended_normally:
            raise Failure(FailureKind.BROKEN, "the stream ended before its reply did")

    replies = []
    for reply, reason in zip(completion.replies, reasons, strict=True):
        if reply.status != FAILED:
            replies.append(reply)
        elif reason in normal_ends:
            replies.append(reply._replace(status="ok"))
    if replies:
        return completion._replace(replies=replies, failed=len(reasons) - len(replies))

    kind = FailureKind.MODEL_STOPPED if ACCOUNT_DISABLED in reasons else FailureKind.UNUSABLE
    problem = (
        f"a reply ended with `{reasons[0]}`; if that is a normal end, list it in `normal_ends`"
    )
    raise Failure(kind, problem, status=200, tokens=_usage_of_failed_call(body, response))


def _read_error(
    body: ResponseBody, response: Any, status: int, headers: Mapping[str, str]
) -> Completion:
    """Return the completion that an error response stands for, or raise its Failure.

    The first matching rule in error_rules.py says which. The failure's kind is then corrected for a
    402, for the `x-should-retry` header, and for any sign that the model had begun to run.
    """
    text = body.text()
    usage = _usage_of_failed_call(body, response)
    rule = find_error_rule(status, text)
    if isinstance(rule.outcome, str):  # it is the status of the reply that the error stands for
        return Completion(
            replies=[Reply(rule.outcome, "", None, f"HTTP {status}")],
            served_model=None,
            input_tokens=usage.input_tokens if usage else None,
            output_tokens=usage.output_tokens if usage else None,
            is_error=True,
        )

    kind = rule.outcome
    advice = rule.advice
    wait_s = requested_wait_s(headers, text)
    should_retry = headers.get("x-should-retry")  # the server's own verdict overrides our rule
    if status == 402 and wait_s is None:  # a 402 that asks us to wait is only a rate limit
        kind = FailureKind.MODEL_STOPPED
        advice = "payment is required; add credit, then run again"
    elif should_retry == "true" and kind in BAD_REQUEST:
        kind = FailureKind.UNAVAILABLE
    elif should_retry == "false" and kind in FREE_TO_RETRY:
        kind = FailureKind.REFUSED
    model_had_begun = usage is not None or body.stream_has_begun
    if kind in FREE_TO_RETRY and model_had_begun:  # the call may be billed after all
        kind = FailureKind.UNUSABLE

    message = error_message(response) or text
    blamed_fields: tuple[str, ...] = ()
    if kind is FailureKind.REFUSED:
        blamed_fields = (*rule.blames, *fields_named_in(message))
    if advice:
        message = f"{advice} ({message})"
    raise Failure(kind, message, status=status, wait_s=wait_s, fields=blamed_fields, tokens=usage)
