"""Turns a response's bytes into one JSON value, whether they came whole or as server-sent events.

A "choice" is one of the replies in a response. The provider's `StreamAssembler` joins the events.
The format is told from the bytes themselves, since some servers ignore what the request asked for.
"""

import json
import re
from typing import Any

import msgspec

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.providers.base import HostedProvider, StreamAssembler, StreamedChoice

MAX_REPLY_BYTES = 32 << 20
MAX_STREAM_BYTES = 8 * MAX_REPLY_BYTES  # a stream wraps each token in an event of its own
# What code raises when it reads JSON that does not have the shape that it expects.
MALFORMED_JSON_ERRORS = (
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    ArithmeticError,
    RecursionError,
)
_MAX_SHOWN_LENGTH = 8000
# An event stream begins with a comment or a field, perhaps after a byte order mark and spaces.
_STREAM_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?=:|data:|event:|id:|retry:)")
_STREAM_STARTS_WITHIN_BYTES = 64
_SURROGATE = re.compile("[\ud800-\udfff]")


class ResponseBody:
    """Collects the body of one response: call `feed` with each chunk, and then `value` once.

    Events are joined as they come, so a stream takes no more memory than a whole reply.
    """

    def __init__(self, provider: HostedProvider) -> None:
        self.provider = provider
        self.stream_has_begun = False  # an event other than an error has come
        self.stream_says_done = False  # the closing `[DONE]` has come
        self._buffer = bytearray()  # all of a whole response, or a stream's unfinished line
        self._total_bytes = 0
        self._stream: StreamAssembler | None = None
        self._event_lines: list[bytes] = []  # the data of the event that is being read
        self._stream_error: Any = None
        self._may_have_surrogates = False  # the strict JSON parser has refused something

    @property
    def is_stream(self) -> bool:
        return self._stream is not None

    def feed(self, chunk: bytes) -> None:
        """Take in the next bytes. Raise Failure if there are too many, or an event is unreadable."""
        self._buffer += chunk
        if self._total_bytes < _STREAM_STARTS_WITHIN_BYTES and self._stream is None:
            start = _STREAM_START.match(self._buffer)
            if start:
                self._stream = self.provider.new_stream()
                self._buffer = self._buffer[start.end() :]
        self._total_bytes += len(chunk)
        if len(self._buffer) > MAX_REPLY_BYTES or self._total_bytes > MAX_STREAM_BYTES:
            raise Failure(
                FailureKind.UNUSABLE,
                f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB; lower `max_tokens` "
                "or `samples_per_request`",
            )
        if self._stream is not None and b"\n" in chunk:
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                self._add_line(self._stream, bytes(line).rstrip(b"\r"))

    def value(self) -> Any:
        """Return the JSON of all that was fed, or None if it is not JSON.

        A stream gives the JSON that the response would have had if it had come whole.
        """
        if self._stream is None:
            value = self._decode_json(self._buffer)
            if isinstance(value, list) and value:  # Gemini may stream as a JSON array of events
                self._stream = self.provider.new_stream()
                for event in value:
                    self._add_event(self._stream, event)
        else:
            # The last event may lack its line break, and the blank line that ends it.
            self._add_line(self._stream, bytes(self._buffer).rstrip(b"\r"))
            self._add_line(self._stream, b"")
        if self._stream is not None:
            value = self._stream.response()
            if self._stream_error:
                value["error"] = self._stream_error
        return _repair_surrogates(value) if self._may_have_surrogates else value

    def streamed_choices(self) -> list[StreamedChoice]:
        """Return how each choice's text arrived, or nothing if the response came whole."""
        return self._stream.choices() if self._stream else []

    def text(self) -> str:
        """Return the start of the body, or a stream's error, to show or to search for a cause."""
        if self._stream_error:
            return json.dumps({"error": self._stream_error})[:_MAX_SHOWN_LENGTH]
        return self._buffer[:_MAX_SHOWN_LENGTH].decode(errors="replace")

    def _add_line(self, stream: StreamAssembler, line: bytes) -> None:
        """Take in one line of an event stream. A blank line ends an event."""
        if line.startswith(b"data:"):
            self._event_lines.append(line.removeprefix(b"data:"))
        elif line.startswith(b"error:"):  # llama.cpp's older form
            self._stream_error = self._decode_json(line.removeprefix(b"error:")) or "an error"
        elif not line and self._event_lines:
            data = b"\n".join(self._event_lines).strip()
            self._event_lines = []
            if data == b"[DONE]":
                self.stream_says_done = True
            elif data:
                self._add_event(stream, self._decode_json(data))

    def _add_event(self, stream: StreamAssembler, event: Any) -> None:
        """Pass on one decoded event, and keep the stream's first error."""
        try:
            self._stream_error = self._stream_error or event.get("error")
            stream.add(event)
        except MALFORMED_JSON_ERRORS:
            if not self._stream_error:  # the server's own error says more than ours would
                problem = "the stream held an event that cannot be read"
                raise Failure(FailureKind.BROKEN, problem) from None
        if not self._stream_error:
            self.stream_has_begun = True

    def _decode_json(self, data: bytes | bytearray) -> Any:
        """Return the decoded JSON, or None if even a lenient parser cannot read it."""
        try:
            return msgspec.json.decode(data)
        except (ValueError, RecursionError):
            self._may_have_surrogates = True
        # The strict parser refuses a lone surrogate or a split character. A reply with either is
        # still a paid sample, so the lenient parser gets a turn.
        try:
            return json.loads(data.decode("utf-8-sig", errors="replace"), strict=False)
        except (ValueError, RecursionError):
            return None


def _repair_surrogates(value: Any) -> Any:
    """Return the JSON value with valid Unicode in every string, or None if that fails.

    The two halves of a character that came in separate events are joined. A lone half, which Arrow
    cannot store, becomes the replacement character.
    """
    try:
        joined = json.loads(json.dumps(value))  # decoding joins adjacent escaped halves
        return json.loads(_SURROGATE.sub("\ufffd", json.dumps(joined, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return None
