"""A response's bytes as one JSON value, whether it came whole or as a stream of events."""

import json
import re
from typing import Any

import msgspec

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.wire import Wire
from pipeline.backends.protocol import Stream, StreamedChoice

MAX_REPLY_BYTES = 32 << 20
MAX_STREAM_BYTES = 8 * MAX_REPLY_BYTES  # each token comes in an envelope of its own
ODD_SHAPE = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError, RecursionError)
_SHOWN_BYTES = 8000
_EVENTS_BEGIN = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?=:|data:|event:|id:|retry:)")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Body:
    """Events are joined as they come, so a stream takes no more memory than a whole reply."""

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self._unread = bytearray()
        self._size = 0
        self._stream: Stream | None = None
        self._event: list[bytes] = []
        self._error: Any = None
        self._needs_cleaning = False
        self.has_begun = self.says_done = False  # of a stream

    @property
    def is_stream(self) -> bool:
        return self._stream is not None

    def feed(self, chunk: bytes) -> None:
        self._unread += chunk
        if (
            self._size < 64
            and self._stream is None
            and (start := _EVENTS_BEGIN.match(self._unread))
        ):
            self._stream = self.wire.stream()
            self._unread = self._unread[start.end() :]
        self._size += len(chunk)
        if len(self._unread) > MAX_REPLY_BYTES or self._size > MAX_STREAM_BYTES:
            raise Failure(
                Kind.UNUSABLE,
                f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB; lower `max_tokens` "
                "or `samples_per_request`",
            )
        if self._stream is not None and b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._take_line(self._stream, bytes(line).rstrip(b"\r"))

    def value(self) -> Any:
        """Once all has been fed. None if it is no JSON."""
        if self._stream is None:
            value = self._decoded(self._unread)
            if isinstance(value, list) and value:  # Gemini's other form of stream
                self._stream = self.wire.stream()
                for event in value:
                    self._take_event(self._stream, event)
        else:
            for line in (bytes(self._unread).rstrip(b"\r"), b""):
                self._take_line(self._stream, line)
        if self._stream is not None:
            value = self._stream.whole() | ({"error": self._error} if self._error else {})
        return _cleaned(value) if self._needs_cleaning else value

    def streamed_choices(self) -> list[StreamedChoice]:
        return self._stream.choices() if self._stream else []

    def text(self) -> str:
        """To show, or to seek an error's words in."""
        if self._error:
            return json.dumps({"error": self._error})[:_SHOWN_BYTES]
        return self._unread[:_SHOWN_BYTES].decode(errors="replace")

    def _take_line(self, stream: Stream, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._event.append(line[5:])
        elif line.startswith(b"error:"):  # llama.cpp's older form
            self._error = self._decoded(line[6:]) or "an error"
        elif not line and self._event:
            data, self._event = b"\n".join(self._event).strip(), []
            self.says_done |= data == b"[DONE]"
            if data not in (b"", b"[DONE]"):
                self._take_event(stream, self._decoded(data))

    def _take_event(self, stream: Stream, event: Any) -> None:
        try:
            self._error = self._error or event.get("error")
            stream.add(event)
            self.has_begun |= not self._error
        except ODD_SHAPE:
            if not self._error:
                raise Failure(Kind.BROKEN, "the stream held an event that cannot be read") from None

    def _decoded(self, data: bytes | bytearray) -> Any:
        try:
            return msgspec.json.decode(data)
        except (ValueError, RecursionError):
            self._needs_cleaning = True
        # A lone surrogate or a split character is still a paid sample.
        try:
            return json.loads(data.decode("utf-8-sig", errors="replace"), strict=False)
        except (ValueError, RecursionError):
            return None


def _cleaned(value: Any) -> Any:
    """Halves of a character that came in two events are joined. Arrow cannot hold a lone one."""
    try:
        joined = json.loads(json.dumps(value))
        return json.loads(_SURROGATE.sub("\ufffd", json.dumps(joined, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return None
