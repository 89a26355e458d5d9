"""Finding the answer by a regular expression that the scenario gives as its `pattern`.

Polars runs it, with an engine that takes linear time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

MOST_CHARACTERS = 500  # in a pattern
MOST_MATCHES = 20  # in a reply, where they must agree


class PatternMatches(NamedTuple):
    """The matches that count in one reply."""

    spans: Sequence[str]
    rest: str  # the text after the last of them


def check_pattern(pattern: str) -> str:
    """Return the pattern, or raise ValueError if it cannot be used."""
    if len(pattern) > MOST_CHARACTERS:
        raise ValueError(f"too long; write it in at most {MOST_CHARACTERS} characters")
    empty_reply = pl.Series([""])
    try:
        groups = empty_reply.str.extract_groups(pattern).struct.fields
        matches_empty_reply = empty_reply.str.contains(pattern).item()
        if groups:
            # These build larger patterns, which must compile too.
            _last_matches([""], pattern)
            _first_matches([""], pattern, most=1)
    except pl.exceptions.PolarsError as error:
        causes = [line for line in str(error).splitlines() if line.startswith("error: ")]
        cause = causes[0].removeprefix("error: ") if causes else str(error).splitlines()[0]
        raise ValueError(
            f"it cannot be run ({cause}); write a regular expression in "
            "single quotes, with no look-around, back-reference or huge count"
        ) from None
    if not groups:
        raise ValueError(r"it has no group; put the answer in parentheses, as in '\[(.*?)\]'")
    if matches_empty_reply:
        raise ValueError("it matches an empty reply; make it ask for at least one character")
    return pattern


def pattern_matches(
    texts: list[str], pattern: str | None, match: str | None
) -> Sequence[PatternMatches | None]:
    """Return each text's matches that count (the "first", the "last", or all), or None if it has none.

    A match's span is the first group that took part in it, or "" if none did. The search for all
    matches stops as soon as there are more than MOST_MATCHES.
    """
    if pattern is None:
        return [None] * len(texts)
    if match == "last":
        return _last_matches(texts, pattern)
    return _first_matches(texts, pattern, most=1 if match == "first" else MOST_MATCHES + 1)


def _first_matches(texts: list[str], pattern: str, most: int) -> list[PatternMatches | None]:
    """Return each text's first matches. A limit on their number keeps the time linear."""
    spans: list[list[str]] = [[] for _ in texts]
    ends = [0] * len(texts)
    first_search = rf"\A((?s:.*?)(?:{pattern}))"
    # A later search starts on the last match's last character, which "^" and "\b" need to see.
    search = rf"\A(?s:.)((?s:.*?)(?:{pattern}))"
    left = pl.DataFrame({"text": texts}, {"text": pl.String}).with_row_index("row")
    for number in range(most):
        groups = left["text"].str.extract_groups(search if number else first_search).struct.unnest()
        passed = groups.to_series(0)  # the text up to the end of the match
        span = groups.drop(passed.name).select(pl.coalesce(pl.all(), pl.lit(""))).to_series()
        left = left.with_columns(passed=passed, span=span).drop_nulls("passed")
        if left.is_empty():
            break
        lengths = pl.col("passed").str.len_chars()
        for row, found, length in left.select("row", "span", lengths).iter_rows():
            spans[row].append(found)
            ends[row] += length
        last_character = lengths.cast(pl.Int64) - (0 if number else 1)
        left = left.select("row", pl.col("text").str.slice(last_character.clip(0)))
    return [
        PatternMatches(found, text[end:]) if found else None
        for text, found, end in zip(texts, spans, ends, strict=True)
    ]


def _last_matches(texts: list[str], pattern: str) -> list[PatternMatches | None]:
    """Return each text's last match, or None if it has no match."""
    # One pass that repeats the pattern. Searching again after each match could be quadratic.
    repeated = rf"\A((?:(?s:.*?)({pattern}))+)"
    found = pl.Series(texts, dtype=pl.String).str.extract_groups(repeated).struct.unnest()
    ends, matches = found.to_series(0).str.len_chars(), found.to_series(1)
    # A repeated group keeps an earlier match's capture, so the last match is taken apart alone.
    groups = matches.str.extract_groups(rf"\A(?:{pattern})\z").struct.unnest()
    spans = groups.select(pl.coalesce(pl.all(), pl.lit(""))).to_series()
    return [
        None if end is None else PatternMatches((span,), text[end:])
        for text, span, end in zip(texts, spans, ends, strict=True)
    ]
