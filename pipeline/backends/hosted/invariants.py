"""What a response must satisfy to be a sample. It fails if it contradicts itself or its request.

A "choice" is one of the replies in a response. A router is a server that passes each call on to one
of several hosts.

These checks need only one call. Three more need several calls, and are elsewhere: those for a
response cache (sampling/hosted/pool.py), for choices that are copies of one another
(sampling/copied_choices.py), and for a chat template that drops text (template_check.py).
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from pipeline.backends.failure import BLAME_WIRE_FORMAT, Failure, FailureKind
from pipeline.backends.hosted.endpoint import Request
from pipeline.backends.hosted.model_names import is_another_model
from pipeline.backends.protocol import Completion, Usage
from pipeline.backends.providers.base import StreamedChoice
from pipeline.backends.token_cap import reached_token_cap

_MAX_MODEL_NAME_LENGTH = 400
# By chance, a piece of a sound stream may begin with the piece before it, as "12" does after "1".
# That is unlikely with pieces of this length.
_MIN_SUSPICIOUS_PIECE_LENGTH = 4


class Exchange(NamedTuple):
    """A request and its response."""

    request: Request
    choices: int  # how many were asked for
    completion: Completion
    headers: Mapping[str, str]  # of the response
    streamed: Sequence[StreamedChoice]  # empty unless the response was streamed


class Invariant(NamedTuple):
    """One check of an exchange, and the failure to raise if the exchange breaks it."""

    is_broken: Callable[[Exchange], bool]
    message: str  # a format string over the exchange's fields
    kind: FailureKind
    blames: tuple[str, ...] = ()  # the fields of the request to do without, if that is possible


def ran_another_model(exchange: Exchange) -> bool:
    """Return whether the server says that it ran a model which is plainly not the study's."""
    served_model = exchange.completion.served_model
    accepted_names = exchange.request.accepted_model_names
    if not served_model or not accepted_names:
        return False
    return _matches_no_name(served_model[:_MAX_MODEL_NAME_LENGTH], accepted_names)


@lru_cache(maxsize=256)
def _matches_no_name(served_model: str, accepted_names: tuple[str, ...]) -> bool:
    return all(is_another_model(name, served_model) for name in accepted_names)


def _used_another_host(exchange: Exchange) -> bool:
    """Return whether a router passed the call to a host other than the one it was pinned to."""
    pinned_host = exchange.request.host
    used_host = exchange.completion.host
    return bool(pinned_host and used_host) and pinned_host != used_host


def _needs_another_protocol(exchange: Exchange) -> bool:
    """Return whether the response is from a server that mishandles this request's wire format."""
    switch = exchange.request.protocol_switch
    return switch is not None and exchange.headers.get("Server") == switch.server_header


def _has_too_many_choices(exchange: Exchange) -> bool:
    return len(exchange.completion.replies) + exchange.completion.failed > exchange.choices


def _repeats_streamed_text(exchange: Exchange) -> bool:
    """Return whether any choice was streamed in pieces that repeat earlier text."""
    if not exchange.streamed:
        return False
    output_tokens = exchange.completion.output_tokens
    return any(_pieces_are_cumulative(choice.pieces, output_tokens) for choice in exchange.streamed)


def _pieces_are_cumulative(pieces: list[str], output_tokens: int | None) -> bool:
    """Return whether each piece holds all the text so far, or the last piece does.

    Joining such pieces would garble the reply. Short text can look like that by chance, so there
    must be further evidence: long pieces, repeated growth, or more pieces than tokens.
    """
    if len(pieces) < 2:
        return False
    *earlier, last = pieces
    more_pieces_than_tokens = len(last) > 1 and 0 < (output_tokens or 0) < len(pieces)

    if all(after.startswith(before) for before, after in pairwise(pieces)):
        lengths = {len(piece) for piece in pieces}
        grew_twice = len(lengths) > 2
        if more_pieces_than_tokens or grew_twice:
            return True
        if len(lengths) == 1:  # a model may well repeat one short word
            return min(lengths) >= 2 * _MIN_SUSPICIOUS_PIECE_LENGTH
        return min(lengths) >= _MIN_SUSPICIOUS_PIECE_LENGTH

    if last != "".join(earlier):
        return False
    return more_pieces_than_tokens or len(last) >= _MIN_SUSPICIOUS_PIECE_LENGTH


def _mixes_streamed_choices(exchange: Exchange) -> bool:
    """Return whether the text of several choices was streamed under one index."""
    streamed = exchange.streamed
    if not streamed:
        return False
    has_missing_choices = len(streamed) < exchange.choices
    if has_missing_choices and any(choice.finish_count > 1 for choice in streamed):
        return True
    return any(choice.has_two_sources for choice in streamed)


INVARIANTS = (
    Invariant(
        ran_another_model,
        "the server ran `{completion.served_model}`, not `{request.accepted_model_names[0]}`. Load "
        "the right model or, if this is it, list that name in `served_as`",
        FailureKind.MODEL_STOPPED,
    ),
    Invariant(
        _used_another_host,
        "the router used {completion.host}, though it was held to {request.host}",
        FailureKind.UNUSABLE,
    ),
    Invariant(
        _needs_another_protocol,
        "{request.protocol_switch.problem}",
        FailureKind.REFUSED,
        blames=(BLAME_WIRE_FORMAT,),
    ),
    Invariant(
        _has_too_many_choices,
        "the response has more choices than the {choices} asked for",
        FailureKind.UNUSABLE,
    ),
    Invariant(
        _repeats_streamed_text,
        "the stream's pieces repeat earlier text; set `stream: false`",
        FailureKind.UNUSABLE,
        blames=("stream",),
    ),
    Invariant(
        _mixes_streamed_choices,
        "the stream has several choices under one index; set `samples_per_request: 1`",
        FailureKind.UNUSABLE,
        blames=("n", "stream"),
    ),
)


def check_exchange(exchange: Exchange) -> Completion:
    """Return the completion, or raise Failure if it breaks an invariant.

    Replies that used their whole token cap come back marked as truncated.
    """
    for is_broken, message, kind, blames in INVARIANTS:
        if is_broken(exchange):
            raise Failure(
                kind,
                message.format(**exchange._asdict()),
                # UNUSABLE is a fault of the response itself, so its message shows the HTTP status.
                status=200 if kind is FailureKind.UNUSABLE else None,
                fields=blames,
                # Usage(0, 0) says that the call is billed, but that its tokens are unknown.
                tokens=exchange.completion.billed or Usage(0, 0),
            )
    return _mark_truncated_at_cap(exchange.completion, exchange.request.max_tokens)


def _mark_truncated_at_cap(completion: Completion, max_tokens: int) -> Completion:
    """Mark the replies as truncated if they used exactly their cap, whatever their finish reasons.

    Such a reply is kept as a sample, since drawing it again would favour short replies.
    """
    reached_cap = reached_token_cap(
        max_tokens,
        replies=len(completion.replies) + completion.failed,
        output_tokens=completion.output_tokens,
        reasoning_tokens=completion.reasoning_tokens,
    )
    if not reached_cap:
        return completion
    replies = [
        reply._replace(status="truncated") if reply.status == "ok" else reply
        for reply in completion.replies
    ]
    return completion._replace(replies=replies)
