"""Searching a whole reply with RE2, which takes linear time on any text.

Python's `re` can backtrack without bound, so the reader uses it only on short spans.
"""

from functools import lru_cache
from itertools import islice
from operator import methodcaller
from typing import Any

import re2  # type: ignore[import-untyped]

_SPAN = methodcaller("span")


class SearchableText:
    """A reply's text. Offsets count UTF-8 bytes, which spares RE2 a conversion for each search."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._bytes = text.encode()
        self.size = len(self._bytes)  # in bytes

    def find(self, pattern: str, most: int) -> list[tuple[int, int]]:
        """Return the start and end of the first `most` matches. Case is ignored."""
        return list(map(_SPAN, islice(_compiled(pattern).finditer(self._bytes), most)))

    def end_of_last(self, pattern: str) -> int | None:
        """Return the offset at which the pattern's last match ends, or None if it has none."""
        # The greedy prefix skips as much as it can, so one search finds the last match.
        match = _compiled(f"(?s:.*)(?:{pattern})").match(self._bytes)
        return match.end() if match else None

    def between(self, start: int, end: int | None = None) -> str:
        """Return the text between two offsets, without any character that they split."""
        return self._bytes[max(0, start) : end].decode(errors="ignore")


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.case_sensitive = False
    options.never_capture = True
    options.max_mem = 64 << 20
    return re2.compile(pattern.encode(), options)
