"""Finding the answer by a regular expression that the scenario gives as its `pattern`.

Polars runs it, with an engine that takes linear time.
"""

from collections.abc import Sequence

import polars as pl

MOST_CHARACTERS = 500  # in a pattern
MOST_MATCHES = 20  # in a reply, where they must agree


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


def pattern_spans(
    texts: list[str], pattern: str | None, match: str | None
) -> Sequence[Sequence[str]]:
    """Return, for each text, the span of each match that counts: the "first", the "last", or all.

    A match's span is the first group that took part in it, or "" if none did. The search for all
    matches stops as soon as there are more than MOST_MATCHES.
    """
    if pattern is None:
        return [()] * len(texts)
    if match == "last":
        return [() if span is None else (span,) for span in _last_matches(texts, pattern)]
    return _first_matches(texts, pattern, most=1 if match == "first" else MOST_MATCHES + 1)


def _first_matches(texts: list[str], pattern: str, most: int) -> list[list[str]]:
    """Return the spans of each text's first matches. A limit on their number keeps the time linear."""
    spans: list[list[str]] = [[] for _ in texts]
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
        for row, found in left.select("row", "span").iter_rows():
            spans[row].append(found)
        last_character = pl.col("passed").str.len_chars().cast(pl.Int64) - (0 if number else 1)
        left = left.select("row", pl.col("text").str.slice(last_character.clip(0)))
    return spans


def _last_matches(texts: list[str], pattern: str) -> list[str | None]:
    """Return the span of each text's last match, or None if it has no match."""
    # One pass that repeats the pattern. Searching again after each match could be quadratic.
    repeated = rf"\A(?:(?s:.*?)({pattern}))+"
    matches = pl.Series(texts, dtype=pl.String).str.extract(repeated, 1)
    # A repeated group keeps an earlier match's capture, so the last match is taken apart alone.
    groups = matches.str.extract_groups(rf"\A(?:{pattern})\z").struct.unnest()
    spans = groups.select(pl.coalesce(pl.all(), pl.lit(""))).to_series()
    return [None if match is None else span for match, span in zip(matches, spans, strict=True)]
