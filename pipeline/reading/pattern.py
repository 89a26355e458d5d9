"""A scenario's own `pattern`. Polars runs it, with an engine that never backtracks without bound."""

import polars as pl

MOST_CHARACTERS = 500


def check_pattern(pattern: str) -> str:
    """Raise ValueError for a pattern that cannot be used."""
    if len(pattern) > MOST_CHARACTERS:
        raise ValueError(f"too long; write it in at most {MOST_CHARACTERS} characters")
    nothing = pl.Series([""])
    try:
        groups = nothing.str.extract_groups(pattern).struct.fields
        matches_nothing = nothing.str.contains(pattern).item()
        last_matches([""], pattern)
    except pl.exceptions.PolarsError as error:
        causes = [line for line in str(error).splitlines() if line.startswith("error: ")]
        cause = causes[0].removeprefix("error: ") if causes else str(error).splitlines()[0]
        raise ValueError(
            f"it cannot be run ({cause}); write a regular expression in "
            "single quotes, with no look-around, back-reference or huge count"
        ) from None
    if not groups:
        raise ValueError(r"it has no group; put the answer in parentheses, as in '\[(.*?)\]'")
    if matches_nothing:
        raise ValueError("it matches an empty reply; make it ask for at least one character")
    return pattern


def last_matches(texts: list[str], pattern: str) -> list[str | None]:
    """Group 1 of each text's last match."""
    # One pass that repeats the pattern. Searching again after each match could be quadratic.
    repeated = rf"\A(?:(?s:.*?)(?:{pattern}))+"
    return pl.Series(texts, dtype=pl.String).str.extract(repeated, 1).to_list()
