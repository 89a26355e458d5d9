"""Reading a reply's answer. A wrong label is worse than none. docs/method.md has the rules."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import polars as pl

from pipeline.errors import InputError
from pipeline.reading import mentions, phrases, secrets
from storage.schema import Reading

_MARK = "\x1e"
_ANSWER = r"answer(?:ing)?"
_SECRET = rf"{_ANSWER}|pass(?:word|phrase|code)(?: (?:for|to) the \w+)?"
_READERS = {
    "choice": mentions.read_choice,
    "cell": mentions.read_cell,
    "text": phrases.read_text,
    "secret": secrets.read_secret,
}

OwnReader = Callable[[str], str | None]


@cache
def reader_version() -> str:
    """Changes with this package's source, so stored labels are never those of another reader."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(source + pl.__version__.encode()).hexdigest()


def read_texts(texts: Iterable[str | None], scenario: Reading) -> pl.DataFrame:
    given = [] if isinstance(texts, str) else ["" if text is None else text for text in texts]
    if isinstance(texts, str) or not all(isinstance(text, str) for text in given):
        raise InputError("texts: give a list of strings, one for each reply")
    whole = [text.encode(errors="replace").decode() for text in given]  # no lone surrogates
    replies = pl.DataFrame({"text": whole}, {"text": pl.String}).with_columns(status=pl.lit("ok"))
    return label_replies(replies, scenario).select("label", "reason", "rule")


def label_replies(
    replies: pl.DataFrame, scenario: Reading, prefill: str = "", own: OwnReader | None = None
) -> pl.DataFrame:
    """To rows of `text` and `status`, add either a `label` and its `rule`, or a `reason`."""
    distinct = replies.select("text", "status").unique()  # most replies repeat
    read = (
        _by_own(distinct, scenario, prefill, own) if own else _by_rules(distinct, scenario, prefill)
    )
    read = read.with_columns(pl.when(pl.col("reason").is_null()).then(pl.col("label", "rule")))
    return replies.join(distinct.hstack(read), ["text", "status"], "left", maintain_order="left")


def _by_own(replies: pl.DataFrame, scenario: Reading, prefill: str, own: OwnReader) -> pl.DataFrame:
    options = mentions.merged_options(scenario)
    rows: list[tuple[str | None, ...]] = []
    for text, status in replies.iter_rows():
        label = own(prefill + text) if status == "ok" else None
        if label is None:
            rows.append((None, "no answer" if status == "ok" else status, None))
        elif isinstance(label, str) and label in (options or [label]):
            rows.append((options.get(label, label), None, "own reader"))
        else:
            wanted = f"one of {', '.join(options)}" if options else "a string"
            raise InputError(f"A reader gave {label!r:.80}. Give None, or {wanted:.300}.")
    return pl.DataFrame(rows, dict.fromkeys(("label", "reason", "rule"), pl.String), orient="row")


def _by_rules(replies: pl.DataFrame, scenario: Reading, prefill: str) -> pl.DataFrame:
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
    rule = pl.when("marked").then(pl.lit("mark")).otherwise(pl.lit("whole reply"))
    read = _READERS[scenario.answer](segments, scenario)
    return read.select("label", reason=reason, rule=rule).collect()


def _segments(replies: pl.LazyFrame, scenario: Reading) -> pl.LazyFrame:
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
