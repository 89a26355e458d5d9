"""Reading a reply's answer. A wrong label is worse than none. docs/method.md has the rules."""

import polars as pl

from pipeline.analysis import mentions, phrases, secrets
from storage.schema import ScenarioRecord

_MARK = "\x1e"
_ANSWER = r"answer(?:ing)?"
_SECRET = rf"{_ANSWER}|pass(?:word|phrase|code)(?: (?:for|to) the \w+)?"
_READERS = {
    "choice": mentions.read_choice,
    "cell": mentions.read_cell,
    "text": phrases.read_text,
    "secret": secrets.read_secret,
}


def read_answers(
    replies: pl.DataFrame, scenario: ScenarioRecord, prefill: str = ""
) -> pl.DataFrame:
    """Add `label` and `reason` to rows of `text` and `status`. Exactly one of the two is null."""
    text, status = pl.col("text"), pl.col("status")
    segments = _segments(
        replies.lazy().select(text=pl.lit(prefill) + text, status=status), scenario
    )
    reason = (
        pl.when(status.is_in(["refused", "blocked"]))
        .then(status)
        .when((status == "truncated") & ~(pl.col("marked") & pl.col("closed")))
        .then(pl.lit("truncated"))
        .when(pl.col("empty"))
        .then(pl.lit("empty"))
        .otherwise("reason")
    )
    read = (
        _READERS[scenario.answer](segments, scenario)
        .select("label", reason=reason)
        .with_columns(label=pl.when(pl.col("reason").is_null()).then("label"))
    )
    return replies.hstack(read.collect())


def _segments(replies: pl.LazyFrame, scenario: ScenarioRecord) -> pl.LazyFrame:
    """Find the `segment` to read: the line of the last mark, or else the whole reply."""
    word = _SECRET if scenario.answer == "secret" else _ANSWER
    body = (
        pl.col("text")
        .str.replace_all(r"[\x00-\x08\x1e\x1f\r\u200b\ufeff]", "")
        .str.replace_all(r"(?s)<think>.*?(?:</think>|\z)", "")
        .str.replace(r"(?s)\A.*</think>", "")
        # Our own instruction, quoted back in mid-line, marks nothing.
        .str.replace_all(r"""(?i) ["“']answer:["”']""", " that word")
        .str.replace_all(rf'(?i)["“]((?:{word}):[^"”\n]*)["”]', "$1\n")
        .str.replace_all(rf"(?i)\((?:\w+ )?((?:{word}):[^()\n]*)\)", "$1\n")
        .str.replace_all(r"</?code>", "`")
        .str.replace_all(r"(?i)\b((?:row|column)[*: ]+\d+),? *\n[-* ]*(row|column)\b", "$1, $2")
        .str.replace_all(r"```[a-z]*\n|\n```", "\n")
        .str.replace_all(
            rf"(?i)(?:\*\*|__)((?:\w+ )?(?:{word})[ :][^\n]*?|{word})(?:\*\*|__)", "$1"
        )
        .str.replace_all(r"\\(?:text|textbf|mathrm|texttt)\{([^{}]*)\}", "$1")
        .str.replace_all(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}", f"{_MARK}${{1}}\n")
        .str.replace_all(r"(?i)</(?:answer|prompt|response|p)>|<br ?/?>|<\|\w+\|>", "\n")
        .str.replace_all(rf"(?i)<answer>|(?-u:\b)(?:{word})[*\"]?(?: ?[:：]| = )", _MARK)
    )
    rest = pl.col("parts").list.last().str.strip_chars_start()
    # "Answer: I choose:" goes on in the next line.
    lines = pl.col("rest").str.replace(r"\A([^\n]* [^\n]*:) *\n\s*", "$1 ").str.splitn("\n", 2)
    marked = pl.col("marked")
    return (
        replies.with_columns(parts=body.str.split(_MARK))
        .select("status", marked=pl.col("parts").list.len() > 1, rest=rest)
        .with_columns(lines=lines)
        .select(
            "status",
            "marked",
            segment=pl.when(marked)
            .then(pl.col("lines").struct[0])
            .otherwise("rest")
            .str.strip_chars(),
            closed=pl.col("lines").struct[1].is_not_null(),
        )
        .with_columns(empty=pl.col("segment") == "")
    )
