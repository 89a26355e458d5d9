"""The English that the readers know, and how text is made comparable."""

import re
from collections.abc import Iterable

import polars as pl

CHOOSES = (
    r"pick(?:s|ed|ing)?|cho(?:ose|se|osing|sen)|select(?:ed|ing)?|(?:go|going|went) (?:with|for)"
    r"|opt(?:ed)? (?:for|to)|decided? (?:on|to)|settled? on|prefer|say|guess|hid(?:e|den|ing)?"
    r"|open(?:ed|ing)?|search(?:ed|ing)?|put|placed?|use|enter(?:ed)?|set|suggest|recommend"
)
I_WILL = r"i(?:'ll|'d|'m|'ve| will| would| shall| must| am| have| think i(?:'ll|'d| will| would))?"
DECIDES = rf"{I_WILL}(?: going to| like to| have to| \w+ly| just| also)* (?:{CHOOSES})"
MY_CHOICE = r"favou?r(?:ite|ed)|choice|pick|answer|guess|selection|decision"
REFUSES = (
    r"(?i)\b(?:as an ai|language model|i (?:can ?not|can't|won't|am unable|'m unable|am not able)"
    r"|i'm (?:unable|not able|sorry)|i (?:don't|do not) have)\b"
)
# With one of these it is a sentence about something, not the name of it.
SENTENCE_WORD = (
    r"(?i)(?:^| )(?:i|i'\w+|you|you'\w+|your|we|it|it's|they|he|she|my|me|us|them|is|are|was|were"
    r"|be|not|no|\w+n't|cannot|can|will|would|should|has|have|do|does|if|that|this|there|which|what"
    r"|here's)(?: |$)"
)
NO_ANSWER = (
    r"(?i)^(?:none|n/a|unknown|nothing|sorry|sure|okay|ok|hello|hi|hmm+|answer|any|whatever|guess"
    r"|i|it|this|that|my|your|the|favou?rite)[.!]?$"
)
PLACEHOLDER = r"\A(?:\[.*\]|<.*>)\z"
_MOST_WORDS = 6
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


def comparable(text: pl.Expr) -> pl.Expr:
    """Lower case, one form of each character, plain quotes, no emphasis."""
    return (
        text.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace_many(
            ["‘", "’", "“", "”", "„", "«", "»", "。", "−", "ß", "ς", "**", "`"],
            ["'", "'", '"', '"', '"', '"', '"', ". ", "-", "ss", "σ", "", '"'],
        )
        .str.replace_all(r"(?-u:\b)_+|_+(?-u:\b)", "")
        .str.replace_all(r"[ \t]{2,}|\t", " ")
    )


def comparable_strings(texts: Iterable[str]) -> list[str]:
    series = pl.lit(pl.Series(list(texts), dtype=pl.String))
    return pl.select(comparable(series).str.strip_chars()).to_series().to_list()


def is_phrase(text: pl.Expr) -> pl.Expr:
    """Whether it could be the name of something."""
    spaces = text.str.count_matches(" ", literal=True)
    return (
        text.str.contains(r"[\w\p{Emoji_Presentation}]")
        & (spaces < _MOST_WORDS)
        & (text.str.len_chars() <= 80)
        & ((spaces == 0) | ~text.str.contains(SENTENCE_WORD))
        & ~text.str.contains(rf"{NO_ANSWER}|[?:]")
    ).fill_null(False)


def why_no_answer(text: pl.Expr) -> pl.Expr:
    declined = text.str.contains(REFUSES)
    return pl.when(declined).then(pl.lit("declined")).otherwise(pl.lit("no answer"))


def any_of(phrases: Iterable[str]) -> str:
    """A pattern for whole phrases, the longest first."""

    def edge(character: str) -> str:
        return r"\b" if character.isalnum() and not _UNSPACED_SCRIPT.match(character) else ""

    ordered = sorted(filter(None, phrases), key=lambda phrase: (-len(phrase), phrase))
    return "|".join(f"{edge(p[0])}{pl.escape_regex(p)}{edge(p[-1])}" for p in ordered)
