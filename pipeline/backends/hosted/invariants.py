"""What a response must satisfy to be a sample. One that contradicts itself or its request fails.

Three more checks need several calls: a response cache (`sampling/hosted/replays.py`), copied choices
(`sampling/copied_choices.py`) and a chat template that drops a part of the prompt (`templates.py`).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.endpoint import Request
from pipeline.backends.hosted.served import is_another_model
from pipeline.backends.protocol import Completion, StreamedChoice, Usage

_LONGEST_NAME = 400
# An honest stream may well send "1" and then "12". It will not do that with longer text, or twice.
_SHORTEST_TELLING_PIECE = 4
# Each option is scored by a call of its own, and 16-bit arithmetic rounds each in its own way.
_MOST_TOTAL_PROBABILITY = 1.1


class Exchange(NamedTuple):
    """A request and its response."""

    request: Request
    choices: int  # how many were asked for
    completion: Completion
    headers: Mapping[str, str]
    streamed: Sequence[StreamedChoice]


class Invariant(NamedTuple):
    is_broken: Callable[[Exchange], bool]
    cause: str  # which is formatted with the exchange's fields
    kind: Kind
    blames: tuple[str, ...] = ()  # the fields of the request to do without, if they can be


def ran_another_model(exchange: Exchange) -> bool:
    served, names = exchange.completion.served_model, exchange.request.may_serve
    if not served or not names:
        return False
    return _is_none_of(names, served[:_LONGEST_NAME])


@lru_cache(maxsize=256)
def _is_none_of(names: tuple[str, ...], served: str) -> bool:
    return all(is_another_model(name, served) for name in names)


def _used_another_host(exchange: Exchange) -> bool:
    asked, used = exchange.request.host, exchange.completion.host
    return bool(asked and used) and asked != used


def _is_llama_cpp_as_anthropic(exchange: Exchange) -> bool:
    # That endpoint drops `min_p` and the penalties, so the server's own would apply.
    return exchange.request.backend == "anthropic" and exchange.headers.get("Server") == "llama.cpp"


def _has_too_many_choices(exchange: Exchange) -> bool:
    return len(exchange.completion.replies) + exchange.completion.failed > exchange.choices


def _repeats_streamed_text(exchange: Exchange) -> bool:
    if not exchange.streamed:
        return False
    tokens = exchange.completion.output_tokens
    return any(_repeats_itself(choice.pieces, tokens) for choice in exchange.streamed)


def _repeats_itself(pieces: list[str], tokens: int | None) -> bool:
    """Return whether each piece holds all the text so far, or the last piece does."""
    if len(pieces) < 2:
        return False
    *earlier, last = pieces
    lengths = {len(piece) for piece in pieces}
    outnumber_tokens = bool(tokens) and len(pieces) > (tokens or 0) and len(last) > 1
    if all(after.startswith(before) for before, after in pairwise(pieces)):
        if outnumber_tokens or len(lengths) > 2:
            return True
        return min(lengths) >= _SHORTEST_TELLING_PIECE * (2 if len(lengths) == 1 else 1)
    return last == "".join(earlier) and (outnumber_tokens or len(last) >= _SHORTEST_TELLING_PIECE)


def _mixes_streamed_choices(exchange: Exchange) -> bool:
    if not (streamed := exchange.streamed):
        return False
    if len(streamed) < exchange.choices and any(choice.endings > 1 for choice in streamed):
        return True
    return any(choice.has_two_sources for choice in streamed)


INVARIANTS = (
    Invariant(
        ran_another_model,
        "the server ran `{completion.served_model}`, not `{request.may_serve[0]}`. Load the right "
        "model or, if this is it, list that name in `served_as`",
        Kind.MODEL_STOPPED,
    ),
    Invariant(
        _used_another_host,
        "the router used {completion.host}, though it was held to {request.host}",
        Kind.UNUSABLE,
    ),
    Invariant(
        _is_llama_cpp_as_anthropic,
        "llama.cpp cuts the distribution on this protocol; use `backend: openai` and its /v1",
        Kind.REFUSED,
        blames=("backend",),
    ),
    Invariant(
        _has_too_many_choices,
        "the response has more choices than the {choices} asked for",
        Kind.UNUSABLE,
    ),
    Invariant(
        _repeats_streamed_text,
        "the stream's pieces repeat earlier text; set `stream: false`",
        Kind.UNUSABLE,
        blames=("stream",),
    ),
    Invariant(
        _mixes_streamed_choices,
        "the stream has several choices under one index; set `samples_per_request: 1`",
        Kind.UNUSABLE,
        blames=("n", "stream"),
    ),
)


def checked(exchange: Exchange) -> Completion:
    """Return the completion with its true statuses, or raise Failure if it breaks an invariant."""
    for is_broken, cause, kind, blames in INVARIANTS:
        if is_broken(exchange):
            status = 200 if kind is Kind.UNUSABLE else None
            usage = exchange.completion.billed or Usage(0, 0)
            message = cause.format(**exchange._asdict())
            raise Failure(kind, message, status, fields=blames, tokens=usage)
    return _marked_if_cut(exchange.completion, exchange.request.max_tokens)


def _marked_if_cut(completion: Completion, cap: int) -> Completion:
    """A reply that used its whole cap is truncated, whatever its finish reason says.

    It is no failure, since drawing it again would favour short replies. A count above the cap shows
    that the server did not apply it. Some servers apply it to the answer without the reasoning.
    """
    used, reasoning = completion.output_tokens, completion.reasoning_tokens
    allowed = cap * (len(completion.replies) + completion.failed)
    if used is None or (used != allowed and used - allowed != reasoning):
        return completion
    replies = [
        reply._replace(status="truncated") if reply.status == "ok" else reply
        for reply in completion.replies
    ]
    return completion._replace(replies=replies)


def check_probabilities(logs: Sequence[float], totals: Sequence[float]) -> None:
    """Raise Failure unless these scores of exclusive options can be those of a distribution."""
    if any(map(math.isnan, logs)) or sum(totals) > _MOST_TOTAL_PROBABILITY:
        raise Failure(
            Kind.REFUSED,
            f"by its `prompt_logprobs`, the options total {sum(totals):.0%}; upgrade the server, or "
            "start it without prefix caching",
        )
