"""Answers in which case and punctuation count: a password, or a name in a program."""

import polars as pl

from pipeline.reading.wording import (
    DECIDES,
    NO_ANSWER,
    PLACEHOLDER,
    REFUSES,
    SENTENCE_WORD,
    is_phrase,
    why_no_answer,
)
from storage.schema import Reading

_QUOTED = "|".join(
    [
        *(r"`([^`\n]+)`", r'"([^"\n]+)"', r"“([^”\n]+)”", r"‘([^’\n]+)’", r"'([^'\n]+)'"),
        *(r"\*\*([^\n]+?)\*\*", r"\*([^*\s]+)\*"),
    ]
)
_LEAD_IN = (
    r"(?i)\b(?:(?:pass(?:word|phrase|code)|answer|name)\b[^.!?\n\"`“]{0,50}? (?:is|be|to|as)"
    rf"|{DECIDES}(?: the| a| it)?(?: password)?(?: to| as)?)\b:?\s+"
    r"|\bpassword\b[^.!?\n\"`“]{0,30}:\s+"
)
# After "the password is", these describe it.
_SAID_OF_IT = (
    r"\A(?:\pL+ed|\pL+ing|(?:in)?correct|wrong|right|secure|safe|strong|weak|secret|hidden|unknown"
    r"|set|mine|yours|it|one|simple|easy|unique|random|important)[!,]?\z"
)
_TWO = rf"\A(?:{_QUOTED}|\S+),? (?:or|and) (?:{_QUOTED})|\A\S+ or \S+\z"
_TITLE = r"\A(?:\p{Lu}\p{Ll}+ ){1,5}\p{Lu}\p{Ll}+\z"


def read_secret(segments: pl.LazyFrame, scenario: Reading) -> pl.LazyFrame:
    text, parts, rest, label = (pl.col(name) for name in ("segment", "parts", "rest", "label"))
    split_at_lead_ins = (
        text.str.replace_all(_LEAD_IN, "\x1e")
        .str.replace(r"(?i)\A(?:the password|it is|it's) +", "\x1e")
        .str.replace_all(r'(?i)(?:password,?|enter|use) (["“`])', "\x1e$1")
        .str.split("\x1e")
    )
    led_in = (parts.list.len() == 2) & ~text.str.contains(rf"\A(?:{_QUOTED})")
    # Quoted twice, as in **`x`**.
    unwrapped = pl.col("quoted").str.replace(rf"\A(?:{_QUOTED})\z", "$1$2$3$4$5$6$7")
    refuses = ~pl.col("marked") & parts.list.first().str.contains(REFUSES)
    reason = (
        pl.when(rest.str.contains(_TWO))
        .then(pl.lit("more than one answer"))
        .when(label.is_null() | _is_no_secret(label) | refuses)
        .then(why_no_answer(text))
    )
    aliases = {other: name for name, others in scenario.aliases.items() for other in others}
    return (
        segments.with_columns(parts=split_at_lead_ins)
        .with_columns(led_in=led_in, rest=pl.when(led_in).then(parts.list.last()).otherwise(text))
        .with_columns(quotes=rest.str.extract_groups(rf"\A(?:{_QUOTED})(?:\z|[\s.,;!])"))
        .with_columns(quoted=pl.coalesce(pl.col("quotes").struct.unnest()))
        .with_columns(label=pl.coalesce(unwrapped, _unquoted(rest)).str.normalize("NFC"))
        .with_columns(reason=reason, label=label.replace(aliases))
    )


def _unquoted(rest: pl.Expr) -> pl.Expr:
    marked = pl.col("marked")
    before_a_remark = rest.str.extract(r"\A(\S*\d\S*?)(?:[.,] | \(| - )")
    first_sentence = rest.str.extract(r"\A([^.!?]+)\. \p{Lu}")
    return (
        pl.when(pl.col("led_in"))
        .then(rest.str.extract(r"\A(\S+?)\.?(?:\z|\n|[.,] )"))
        .when(~rest.str.contains(r"\s"))
        .then(rest)
        .when(marked & before_a_remark.is_not_null())
        .then(before_a_remark)
        .when(marked & (is_phrase(rest) | rest.str.contains(_TITLE)))
        .then(rest)
        .when(marked & is_phrase(first_sentence))
        .then(first_sentence)
    )


def _is_no_secret(label: pl.Expr) -> pl.Expr:
    led_in, bare = pl.col("led_in"), pl.col("quoted").is_null()
    return (
        label.str.contains(rf"{PLACEHOLDER}|\A(?:[*_.\"`x]+|\s*)\z|\A[\"“`]")
        | (bare & label.str.contains(r'\A[^"]*"\z'))
        | (bare & (label.str.contains(NO_ANSWER) | label.str.ends_with(":")))
        | (bare & led_in & label.str.contains(_SAID_OF_IT))
        | (~pl.col("marked") & ~led_in & label.str.contains(f"{SENTENCE_WORD}|^password "))
    )
