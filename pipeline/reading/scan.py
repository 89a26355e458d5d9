"""Searching a whole reply. RE2 takes linear time on any text; `re` is kept for short spans."""

from functools import lru_cache
from itertools import islice
from typing import Any

import re2  # type: ignore[import-untyped]


class Reply:
    """A reply's text. Places in it count bytes, which spares RE2 a conversion for each search."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._bytes = text.encode()
        self.size = len(self._bytes)

    def find(self, pattern: str, most: int) -> list[tuple[int, int]]:
        """Where the first matches start and end. Case is ignored."""
        return [match.span() for match in islice(_compiled(pattern).finditer(self._bytes), most)]

    def end_of_last(self, pattern: str) -> int | None:
        match = _compiled(f"(?s:.*)(?:{pattern})").match(self._bytes)
        return match.end() if match else None

    def between(self, start: int, end: int | None = None) -> str:
        return self._bytes[max(0, start) : end].decode(errors="ignore")


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.case_sensitive = False
    options.never_capture = True
    options.max_mem = 64 << 20
    return re2.compile(pattern.encode(), options)
