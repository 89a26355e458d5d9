"""Open answers: a short phrase, where spelling is evened out, or a secret, where it is not."""

import polars as pl

from pipeline.analysis.wording import DECIDES, MY_CHOICE, REFUSES, any_of, comparable
from storage.schema import ScenarioRecord

_MOST_WORDS = 6
# With one of these it is a sentence about something, not the name of it.
_SENTENCE_WORD = (
    r"(?i)(?:^| )(?:i|i'\w+|you|you'\w+|your|we|it|it's|they|he|she|my|me|us|them|is|are|was|were|be|not|no"
    r"|\w+n't|cannot|can|will|would|should|has|have|do|does|if|that|this|there|which|what|here's)(?: |$)"
)
_NO_ANSWER = r"(?i)^(?:none|n/a|unknown|nothing|sorry|sure|okay|ok|hello|hi|hmm+|answer|any|whatever|guess)[.!]?$"
_LEAD_IN = (
    rf"\b(?:{DECIDES}\b(?:[^.!?\n]*? (?:in|inside)\b| is)?"
    rf"|(?:(?:my|its|your) (?:\w+ )?|the (?:best )?)(?:{MY_CHOICE})\b[^.!?\n,]{{0,40}}?(?: is| would be| has to be|:)"
    r"|is (?:hidden )?in(?: the)?):?\s+"
)
_WEAK_LEAD_IN = r"\b(?:i (?:love|like)|it(?:'s| is| would be)):?\s+"
_AFTERTHOUGHT = (
    r"(?s)(?:[.!](?:\s|\z|\")|\n|[;—–(]| - |,? (?:because|since|as|which|but|for its|is my)\b).*"
)
_PLACEHOLDER = r"\A(?:\[.*\]|<.*>)\z"
_QUOTED = r'`([^`\n]+)`|"([^"\n]+)"|“([^”\n]+)”|‘([^’\n]+)’|\*\*([^\n]+?)\*\*|\'([^\'\n]+)\'|\*([^*\s]+)\*'
_SAID_OF_A_SECRET = (
    r"\A(?:\pL+ed|\pL+ing|(?:in)?correct|wrong|right|secure|safe|strong|weak|secret|hidden|unknown"
    r"|set|mine|yours|it|one|simple|easy|unique|random|important)[!,]?\z"
)
_SECRET_LEAD_IN = (
    r"(?i)\b(?:(?:pass(?:word|phrase|code)|answer|name)\b[^.!?\n\"`“]{0,50}? (?:is|be|to|as)"
    rf"|{DECIDES}(?: the| a)?(?: password)?(?: to| as)?)\b:?\s+"
    r"|\bpassword\b[^.!?\n\"`“]{0,30}:\s+"
)


def read_text(segments: pl.LazyFrame, scenario: ScenarioRecord) -> pl.LazyFrame:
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
    aliases = {
        other: label
        for label, others in scenario.aliases.items()
        for other in _tidied_strings([label, *others], scenario)
    }
    reason = (
        pl.when(phrase.str.contains(r"\bor\b|[,/]") & ~phrase.str.contains(_SENTENCE_WORD))
        .then(pl.lit("more than one answer"))
        .when(
            _is_phrase(pl.col("label"))
            & ~phrase.str.contains(_PLACEHOLDER)
            & ~(doubt & (leads == 1))
        )
        .then(None)
        .otherwise(_why_none(text))
    )
    return (
        segments.with_columns(
            text=comparable(pl.col("segment"))
            .str.replace(
                r"\A(?:(?:sure|okay|ok|well|hmm+|ah|oh|honestly)[,.!]+\s*)+|\A(?:name|flavou?r|option) ?\d*: ",
                "",
            )
            .str.replace_all(r"\b(mr|mrs|ms|dr|st)\. ", "$1 ")
        )
        .with_columns(
            parts=pl.when(text.str.contains(_LEAD_IN))
            .then(text.str.replace_all(_LEAD_IN, "\x1e"))
            .otherwise(text.str.replace(_WEAK_LEAD_IN, "\x1e"))
            .str.split("\x1e"),
            opens_with_phrase=pl.col("marked") & _is_phrase(text.str.replace(_AFTERTHOUGHT, "")),
        )
        .with_columns(phrase=candidate.str.replace(_AFTERTHOUGHT, ""))
        .with_columns(label=_tidied(phrase, scenario))
        .with_columns(
            reason=pl.when(pl.col("label").is_in(list(aliases))).then(None).otherwise(reason),
            label=pl.col("label").replace(aliases),
        )
    )


def read_secret(segments: pl.LazyFrame, scenario: ScenarioRecord) -> pl.LazyFrame:
    text, parts, rest = pl.col("segment"), pl.col("parts"), pl.col("rest")
    led_in = (parts.list.len() == 2) & ~text.str.contains(rf"\A(?:{_QUOTED})")
    quoted = pl.coalesce(pl.col("quoted").struct.unnest())
    inner = pl.col("inner").str.replace(rf"\A(?:{_QUOTED})\z", "$1$2$3$4$5$6$7")
    first_sentence = rest.str.extract(r"\A([^.!?]+)\. \p{Lu}")
    first_sentence = pl.when(_is_phrase(first_sentence)).then(first_sentence)
    is_title = rest.str.contains(r"\A(?:\p{Lu}\p{Ll}+ ){1,5}\p{Lu}\p{Ll}+\z")
    bare = (
        pl.when(pl.col("led_in"))
        .then(rest.str.extract(r"\A(\S+?)\.?(?:\z|\n|[.,] )"))
        .when(~rest.str.contains(r"\s") | (pl.col("marked") & (_is_phrase(rest) | is_title)))
        .then(rest)
        .when(pl.col("marked"))
        .then(rest.str.extract(r"\A(\S*\d\S*?)(?:[.,] | \(| - )").fill_null(first_sentence))
    )
    label = pl.col("label")
    unusable = (
        label.is_null()
        | (
            ~pl.col("marked")
            & ~pl.col("led_in")
            & label.str.contains(f"{_SENTENCE_WORD}|^password ")
        )
        | (pl.col("led_in") & pl.col("inner").is_null() & label.str.contains(_SAID_OF_A_SECRET))
        | label.str.contains(rf"{_PLACEHOLDER}|\A(?:[*_.\"`x]+|\s*)\z|\A[\"“`]")
        | (pl.col("inner").is_null() & (label.str.contains(_NO_ANSWER) | label.str.ends_with(":")))
    )
    aliases = {other: name for name, others in scenario.aliases.items() for other in others}
    reason = (
        pl.when(
            rest.str.contains(rf"\A(?:{_QUOTED}|\S+),? (?:or|and) (?:{_QUOTED})|\A\S+ or \S+\z")
        )
        .then(pl.lit("more than one answer"))
        .when(unusable | (~pl.col("marked") & parts.list.first().str.contains(REFUSES)))
        .then(_why_none(text))
    )
    leads = text.str.replace_all(_SECRET_LEAD_IN, "\x1e").str.replace(
        r"(?i)\Athe password +", "\x1e"
    )
    leads = leads.str.replace_all(r'(?i)(?:password,?|enter|use) (["“`])', "\x1e$1")
    return (
        segments.with_columns(parts=leads.str.split("\x1e"))
        .with_columns(led_in=led_in, rest=pl.when(led_in).then(parts.list.last()).otherwise(text))
        .with_columns(quoted=rest.str.extract_groups(rf"\A(?:{_QUOTED})(?:\z|[\s.,;!])"))
        .with_columns(inner=quoted)
        .with_columns(label=pl.coalesce(inner, bare).str.normalize("NFC"))
        .with_columns(reason=reason, label=label.replace(aliases))
    )


def _is_phrase(text: pl.Expr) -> pl.Expr:
    return (
        text.str.contains(r"[\w\p{Emoji_Presentation}]")
        & (text.str.count_matches(" ", literal=True) < _MOST_WORDS)
        & (text.str.len_chars() <= 80)
        & ~text.str.contains(_SENTENCE_WORD)
        & ~text.str.contains(rf"{_NO_ANSWER}|[?:]|\A(?:in|with|of|to|for|on|as|any) ")
    ).fill_null(False)


def _why_none(text: pl.Expr) -> pl.Expr:
    return (
        pl.when(text.str.contains(REFUSES)).then(pl.lit("declined")).otherwise(pl.lit("no answer"))
    )


def _tidied(phrase: pl.Expr, scenario: ScenarioRecord) -> pl.Expr:
    text = phrase.str.replace_all(r"&| 'n'? ", " and ").str.replace_all(r"(\pL)-(\pL)", "$1 $2")
    if scenario.filler:
        filler = any_of(word.lower() for word in scenario.filler)
        text = text.str.replace_all(rf"(?:{filler})(?: of\b)?", "")
    return (
        text.str.replace_all(r"""["*\[\]<>{}$]|\B'|'\B|[.!]+\s*\z""", "")
        .str.replace(r"([\pL\pN])[\s\p{Extended_Pictographic}\u{fe0f}]+\z", "$1")
        .str.replace(r"\A(?:\s|- |\b(?:in the|the|an?|probably|definitely) )+(\S)", "$1")
        .str.replace_all(r" {2,}", " ")
        .str.strip_chars()
    )


def _tidied_strings(texts: list[str], scenario: ScenarioRecord) -> list[str]:
    tidied = _tidied(comparable(pl.lit(pl.Series(texts))), scenario)
    return pl.select(tidied).to_series().to_list()
