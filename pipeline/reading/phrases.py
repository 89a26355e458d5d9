"""Open answers: a short phrase, with its spelling evened out."""

import polars as pl

from pipeline.reading.wording import (
    DECIDES,
    MY_CHOICE,
    PLACEHOLDER,
    SENTENCE_WORD,
    any_of,
    comparable,
    comparable_strings,
    is_phrase,
    why_no_answer,
)
from storage.schema import Reading

_LEAD_IN = (
    rf"\b(?:{DECIDES}\b(?:[^.!?\n]*? (?:in|inside)\b| is)?"
    rf"|(?:(?:my|its|your) (?:\w+ )?|the (?:best )?)(?:{MY_CHOICE})\b[^.!?\n,]{{0,40}}?(?: is| would be| has to be|:)"
    r"|is (?:hidden )?in(?: the)?):?\s+"
)
_WEAK_LEAD_IN = r"\b(?:i (?:love|like)|it(?:'s| is| would be)):?\s+"
_FRAGMENT = r"\A(?:in|with|of|to|for|on|as|any) "
_INTERJECTIONS = r"\A(?:(?:sure|okay|ok|well|hmm+|ah|oh|honestly)[,.!]+\s*)+"
_AFTERTHOUGHT = (
    r"(?s)(?:[.!](?:\s|\z|\")|\n|[;—–(]| - |,? (?:because|since|as|which|but|for its|is my)\b).*"
)


def read_text(segments: pl.LazyFrame, scenario: Reading) -> pl.LazyFrame:
    text, parts, phrase = pl.col("text"), pl.col("parts"), pl.col("phrase")
    leads = parts.list.len() - 1
    # With no mark and no lead-in, only a reply that is nothing but the phrase counts.
    candidate = (
        pl.when((leads == 1) & ~pl.col("opens_with_phrase"))
        .then(parts.list.last())
        .when(pl.col("marked") | ~text.str.contains(r"[.!?]\s+\w|\n"))
        .then(text)
    )
    doubt = parts.list.first().str.contains(r"(?:\b(?:not|never|if|least)\b|n't)[^.!?,\n]*\z")
    heading = any_of(["name", "option", *comparable_strings(scenario.filler)])
    aliases = {
        other: label
        for label, others in scenario.aliases.items()
        for other in _tidied_strings([label, *others], scenario)
        if other
    }
    reason = (
        pl.when(phrase.str.contains(r"\bor\b|\D[,/]|[,/]\D") & ~phrase.str.contains(SENTENCE_WORD))
        .then(pl.lit("more than one answer"))
        .when(
            is_phrase(pl.col("label"))
            & ~phrase.str.contains(rf"{PLACEHOLDER}|\A\[\w+\] ")
            & ~(doubt & (leads == 1))
            & ~(pl.col("label").str.contains(_FRAGMENT) & ~pl.col("opens_with_phrase"))
        )
        .then(None)
        .otherwise(why_no_answer(text))
    )
    return (
        segments.with_columns(
            text=comparable(pl.col("segment"))
            .str.replace(rf"{_INTERJECTIONS}|\A(?:{heading}) ?\d*: ", "")
            .str.replace_all(r"\b(mr|mrs|ms|dr|st)\. ", "$1 ")
        )
        .with_columns(
            parts=pl.when(text.str.contains(_LEAD_IN))
            .then(text.str.replace_all(_LEAD_IN, "\x1e"))
            .otherwise(text.str.replace(_WEAK_LEAD_IN, "\x1e"))
            .str.split("\x1e"),
            opens_with_phrase=pl.col("marked") & is_phrase(text.str.replace(_AFTERTHOUGHT, "")),
        )
        .with_columns(phrase=candidate.str.replace(_AFTERTHOUGHT, ""))
        .with_columns(label=_tidied(phrase, scenario))
        .with_columns(
            reason=pl.when(pl.col("label").is_in(list(aliases))).then(None).otherwise(reason),
            label=pl.col("label").replace(aliases),
        )
    )


def _tidied(phrase: pl.Expr, scenario: Reading) -> pl.Expr:
    text = phrase.str.replace_all(r"&| 'n'? ", " and ").str.replace_all(r"(\pL)-(\pL)", "$1 $2")
    if scenario.filler:
        filler = any_of(comparable_strings(scenario.filler))
        text = text.str.replace_all(rf"(?:{filler})(?: of\b)?", "")
    return (
        text.str.replace_all(r"""["*\[\]<>{}$]|\B'|'\B|[.!]+\s*\z""", "")
        .str.replace(r"([\pL\pN])[\s\p{Extended_Pictographic}\u{fe0f}]+\z", "$1")
        .str.replace(r"\A(?:\s|- |\b(?:in the|the|an?|probably|definitely) )+(\S)", "$1")
        .str.replace_all(r" {2,}", " ")
        .str.strip_chars()
    )


def _tidied_strings(texts: list[str], scenario: Reading) -> list[str]:
    tidied = _tidied(comparable(pl.lit(pl.Series(texts))), scenario)
    return pl.select(tidied).to_series().to_list()
