"""Finding the answer by a regular expression that the scenario gives as its `pattern`.

Polars runs it, with an engine that takes linear time.
"""

import polars as pl

MOST_CHARACTERS = 500  # in a pattern


def check_pattern(pattern: str) -> str:
    """Return the pattern, or raise ValueError if it cannot be used."""
    if len(pattern) > MOST_CHARACTERS:
        raise ValueError(f"too long; write it in at most {MOST_CHARACTERS} characters")
    empty_reply = pl.Series([""])
    try:
        groups = empty_reply.str.extract_groups(pattern).struct.fields
        matches_empty_reply = empty_reply.str.contains(pattern).item()
        if groups:
            last_matches([""], pattern)  # it builds larger patterns, which must compile too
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


def last_matches(texts: list[str], pattern: str) -> list[str | None]:
    """Return, for each text, the first group that took part in its last match.

    That is "" if no group did, and None if the text has no match.
    """
    # One pass that repeats the pattern. Searching again after each match could be quadratic.
    repeated = rf"\A(?:(?s:.*?)({pattern}))+"
    matches = pl.Series(texts, dtype=pl.String).str.extract(repeated, 1)
    # A repeated group keeps an earlier match's capture, so the last match is taken apart alone.
    groups = matches.str.extract_groups(rf"\A(?:{pattern})\z").struct.unnest()
    spans = groups.select(pl.coalesce(pl.all(), pl.lit(""))).to_series()
    return [None if match is None else span for match, span in zip(matches, spans, strict=True)]
