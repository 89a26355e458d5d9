"""Answers that are one of a known set: a listed option, or a cell of the grid.

Each mention of one is first rewritten as a token. The same rules then say which, if any, the
reply chose.
"""

import unicodedata

import polars as pl

from pipeline.reading.wording import (
    CHOOSES,
    DECIDES,
    I_WILL,
    MY_CHOICE,
    any_of,
    comparable,
    comparable_strings,
    why_no_answer,
)
from storage.schema import Reading

_OPEN, _CLOSE, _SET_ASIDE = "\x02", "\x03", "\x04"
_TOKEN = r"\x02[^\x03]*\x03"
_IN_SENTENCE = r"[^.!?\n\x02]"
_IN_CLAUSE = r"[^.!?\n,;:—–\x02]"
_WRAPPER = r"""[ "'*()\[\]<>{}$#>-]"""

_NOT_CHOSEN = "|".join(
    [
        # A case that is only considered, with all that follows from it.
        rf"\b(?:if|whether|unless|suppose|when|once)\b{_IN_CLAUSE}*{_TOKEN}[^.!?\n]*",
        rf"{_TOKEN}[^.!?\n]*\?",
        r"(?:\b(?:not|never|cannot|avoid|hate|dislike|except|than|instead of|over|neither|nor"
        rf"|without|such as|for example|unlike|refuse|least|less)|n't)\b{_IN_CLAUSE}*{_TOKEN}",
        rf"{_TOKEN}{_WRAPPER}*(?: \w+)?? ?(?:is|are|was|would be|seems)(?: not|n't| too)\b",
        r"(?:不|没|\b(?:pas|nicht|kein\w*|не) )" + rf"{_IN_CLAUSE}{{0,12}}{_TOKEN}",
    ]
)
_HEDGE = rf"[\x03\x04]{_WRAPPER}*,? ?or\b|\bor {_WRAPPER}*(?:maybe |perhaps )?[\x02\x04]"
_LIST = rf"{_TOKEN}(?:{_WRAPPER}*(?:[,/&+]| and |, and )?{_WRAPPER}*{_TOKEN})*"
_DECIDED = "|".join(
    [
        rf"\b{DECIDES}\b{_IN_CLAUSE}{{0,70}}:?\s*{_WRAPPER}*{_LIST}",
        rf"\b{I_WILL}(?: (?:going|like|want|have) to| \w+ly)* {_WRAPPER}*{_LIST}",
        rf"\b(?:my|final) (?:\w+ )?(?:{MY_CHOICE})\b{_IN_CLAUSE}{{0,40}}(?:\bis|\bbe|:)"
        rf"{_IN_CLAUSE}{{0,25}}:?\s*{_LIST}",
        rf"\b(?:the|an?) (?:best |optimal |right )?(?:answer|choice) (?:is|would be)(?: to|:)?\s*{_WRAPPER}*{_LIST}",
        rf"{_LIST}{_IN_CLAUSE}{{0,20}}\b(?:is|be) my (?:\w+ )?(?:{MY_CHOICE})",
    ]
)
_STATED = "|".join(
    [
        rf"(?m)^{_WRAPPER}*(?:(?:the|a|in|at|cell|option|probably|definitely|sure[,!]|\x04,) )*"
        rf"{_WRAPPER}*{_TOKEN}{_WRAPPER}*(?:[.!,;:—–]|[^\w\n]*$| ?(?:because|please|it is)\b)",
        rf"(?:[,!:]|\w\.| -) (?:an? |the )?{_WRAPPER}*{_TOKEN}{_WRAPPER}*(?:[.!]|\z)",
        rf"\b(?:{CHOOSES}|it's|love|is|be)\b{_IN_CLAUSE}{{0,40}}:?\s*{_WRAPPER}*{_TOKEN}",
    ]
)
# A sentence that reasons about an option, or asks about it, without saying that it is the choice.
_DISCUSSION = (
    r"(?m)(?:\b(?:if|since|should you|you (?:can|could|may|might))|^(?:what|which|how))\b[^.!?\n]*"
)
# After a mark, a mention is the answer if next to nothing comes before it.
_AT_ONCE = r"\A\W*(?:(?:the|a|an|in|at|to|of|cell|option|\d+|[a-z])\W+)*(?:\w+\W+)?\x02"
_WHY = r"\x03[^.!?\x02]*?(?:\b(?:because|since|as|which|so|while|although)\b|[;—–(]| - ).*"

_ALSO_A_WORD = {"a", "i", "no", "one", "it", "so", "right", "none", "other", "both", "all"}
_NUMBER_WORDS = "one two three four five six seven eight nine ten eleven twelve"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"


def read_choice(segments: pl.LazyFrame, scenario: Reading) -> pl.LazyFrame:
    spellings = _spellings(scenario)
    marks = {f"{_OPEN}{text}{_CLOSE}": f"{_OPEN}{n}{_CLOSE}" for text, n in spellings.items()}
    text = comparable(pl.col("segment"))
    # A number such as 1.5 is taken whole, so that it is no mention of 1 or of 5.
    decimals = any_of(s for s in spellings if any(map(str.isdigit, s)) and not s.isalnum())
    known = "|".join(filter(None, [decimals, r"\B-\d+|\d+(?:[.,/:]\d+)+", any_of(spellings)]))
    text = text.str.replace_all(known, f"{_OPEN}${{0}}{_CLOSE}")
    if words := "|".join(sorted(_ALSO_A_WORD & spellings.keys())):
        text = text.str.replace_all(r"\x03 (or|and|because|is)\b", f"{_CLOSE}  $1")
        text = text.str.replace_all(rf"\x02({words})\x03('\w| \w)", "$1$2")
    text = text.str.replace_many({k: v.replace(_OPEN, f"{_OPEN}#") for k, v in marks.items()})
    text = text.str.replace_all(r"\x02[^#\x03][^\x03]*\x03", "0")
    if filler := any_of(comparable_strings(scenario.filler)):
        text = text.str.replace_all(rf"\x03(?: (?:{filler}))+", _CLOSE)
        text = text.str.replace_all(rf"(?:(?:{filler}) )+(?:of )?\x02", _OPEN)
    labels = merged_options(scenario)
    by_token = {f"#{n}": labels[option] for n, option in enumerate(scenario.options)}
    return _chosen(segments, text).with_columns(
        label=pl.col("token").replace_strict(by_token, default=None, return_dtype=pl.String)
    )


def read_cell(segments: pl.LazyFrame, scenario: Reading) -> pl.LazyFrame:
    words = {
        word: str(number)
        for series in (_NUMBER_WORDS, _ORDINALS)
        for number, word in enumerate(series.split(), 1)
    }
    gap, joint = (
        r"(?: (?:number|no\.?|is|would be|#|of (?:the|my) \w+))*[ :=#]*",
        r"""[\s,;"')(*-]*(?:and |in |of |at |while )*(?:the |my )?""",
    )
    number, row, column = r"(-?\d+)(?:st|nd|rd|th)?", r"(?:row|r)", r"(?:column|col\.?|c)"
    token, swapped = f"{_OPEN}${{1}}|${{2}}{_CLOSE}", f"{_OPEN}${{2}}|${{1}}{_CLOSE}"
    text = (
        comparable(pl.col("segment"))
        .str.replace_all(rf"\b(?:{'|'.join(words)})\b", "\x05${0}\x05")
        .str.replace_many({f"\x05{word}\x05": digits for word, digits in words.items()})
        .str.replace_all(r"\d+(?:\.\d+|(?: ?[-x/] ?| to )\d+)", "n")
        .str.replace_all(rf"\b{row}{gap}{number}{joint}{column}{gap}{number}", token)
        .str.replace_all(rf"\b{column}{gap}{number}{joint}{row}{gap}{number}", swapped)
        .str.replace_all(rf"{number} row{joint}{number} column", token)
        .str.replace_all(rf"{number} column{joint}{number} row", swapped)
        .str.replace_all(r"\d+(?: ?, ?(?:and )?-?\d+){2,}|[a-z]\d+ ?, ?\d+|\d+ ?, ?\d+[a-z]", "n")
        .str.replace_all(r"(-?\d+) ?, *(-?\d+)", token)
        .str.replace_all(r"([\x02|])0+(\d)", "$1$2")
    )
    parts = pl.col("token").str.split_exact("|", 1)
    row_number, column_number = (parts.struct[n].cast(pl.Int64, strict=False) for n in (0, 1))
    rows, columns = scenario.grid
    on_grid = row_number.is_between(1, rows) & column_number.is_between(1, columns)
    aliases = {other: label for label, others in scenario.aliases.items() for other in others}
    return _chosen(segments, text).with_columns(
        label=pl.col("token").str.replace("|", ",", literal=True).replace(aliases),
        reason=pl.col("reason").fill_null(
            pl.when(~on_grid.fill_null(False)).then(pl.lit("off the grid"))
        ),
    )


def merged_options(scenario: Reading) -> dict[str, str]:
    """Each option's label: its own, unless an alias merges it into another."""
    owners = {o.casefold(): label for label, others in scenario.aliases.items() for o in others}
    return {option: owners.get(option.casefold(), option) for option in scenario.options}


def _spellings(scenario: Reading) -> dict[str, int]:
    """Each way to write an option, and the position of the option that it counts as."""
    position = {option: n for n, option in enumerate(scenario.options)}
    pairs = [(other, label) for label, others in scenario.aliases.items() for other in others]
    texts, labels = zip(*pairs, *merged_options(scenario).items(), strict=True)
    exact = {t: position[label] for t, label in zip(comparable_strings(texts), labels, strict=True)}
    loose: dict[str, set[int]] = {}
    for text, number in exact.items():
        for variant in (
            _unaccented(text),
            text.replace(" & ", " and "),
            text.replace(" and ", " & "),
        ):
            loose.setdefault(variant, set()).add(number)
    return {text: min(numbers) for text, numbers in loose.items() if len(numbers) == 1} | exact


def _unaccented(text: str) -> str:
    bases = (unicodedata.normalize("NFD", character)[0] for character in text)
    return "".join(b if b.isascii() else c for b, c in zip(bases, text, strict=True))


def _chosen(segments: pl.LazyFrame, tokenised: pl.Expr) -> pl.LazyFrame:
    """Add the chosen `token`, or the `reason` why there is none."""

    def tokens(text: pl.Expr) -> pl.Expr:
        return text.str.extract_all(_TOKEN).list.unique()

    def tokens_where(pattern: str) -> pl.Expr:
        return tokens(pl.col("kept").str.extract_all(pattern).list.join(""))

    kept, marked = pl.col("kept"), pl.col("marked")
    direct, decided, named = pl.col("direct"), pl.col("decided"), pl.col("named")
    first_sentence = kept.str.replace(r"(?s)[.!?](?:\s.*)?\z", "")
    candidates = (
        pl.when(marked & (direct.list.len() > 0) & kept.str.contains(_AT_ONCE))
        .then(direct)
        .when(decided.list.len() > 0)
        .then(decided)
        .when((named.list.len() > 1) | kept.str.replace_all(_DISCUSSION, "").str.contains(_STATED))
        .then(named)
    )
    count = pl.col("candidates").list.len()
    hedged = pl.when(marked).then("sentence").otherwise(kept).str.contains(_HEDGE)
    hedged |= kept.str.contains(r"\x03[.!] or\b")
    reason = (
        pl.when((count > 1) | ((count == 1) & hedged & (marked | (decided.list.len() == 0))))
        .then(pl.lit("more than one answer"))
        .when((count == 1) & kept.str.contains(rf"(?:{_DECIDED}){_WRAPPER}*,? ?or\b"))
        .then(pl.lit("more than one answer"))
        .when(count == 1)
        .then(None)
        .when(kept.str.contains(r"[\x02\x04]"))
        .then(pl.lit("mentioned but not chosen"))
        .otherwise(why_no_answer(kept))
    )
    # In a reply that was cut off, only what comes before a full stop is known to be whole.
    text, cut_off = pl.col("tokenised"), (pl.col("status") == "truncated") & ~pl.col("closed")
    whole_sentences = text.str.replace(r"(?s)[^.]*\z", "")
    return (
        segments.with_columns(tokenised=tokenised)
        .with_columns(
            kept=pl.when(cut_off)
            .then(whole_sentences)
            .otherwise(text)
            .str.replace_all(_NOT_CHOSEN, _SET_ASIDE)
        )
        .with_columns(
            closed=pl.col("closed") | kept.str.contains(r"\x03[^.]*\."),
            sentence=first_sentence,
            direct=tokens(first_sentence.str.replace(_WHY, _CLOSE)),
            decided=tokens_where(_DECIDED),
            named=tokens(kept),
        )
        .with_columns(candidates=candidates)
        .with_columns(
            token=pl.col("candidates").list.first().str.strip_chars(_OPEN + _CLOSE), reason=reason
        )
    )
