"""Taking Markdown, LaTeX and look-alike characters off a span."""

import re
import unicodedata

LONGEST_SPAN = 240  # characters. It bounds the work on a span, whatever the reply's length.

_LOOK_ALIKES = {"‐": "-", "‑": "-", "\u00a0": " ", "\u202f": " ", "\u200b": "", "\ufeff": ""}
_PUNCTUATION = {"‘": "'", "’": "'", "。": ". ", "−": "-", "ß": "ss"}
_PUNCTUATION |= dict.fromkeys("“”„«»「」", '"')
_LOOK_ALIKE = re.compile(f"[{''.join(_LOOK_ALIKES)}]")
_ODD_PUNCTUATION = re.compile(f"[{''.join(_PUNCTUATION)}]")
_WRAPPING_COMMAND = re.compile(r"\\(?:text\w{0,2}|math\w{2}|boxed)\{([^{}]*)\}")
_MATH_DELIMITER = re.compile(r"\\[()\[\]]|\$\$|\\left|\\right")
_MATH_SPACE = re.compile(r"\\[ ,;:]|\\quad")
_THIN_SPACE_IN_A_NUMBER = re.compile(r"\\,(?<=\d\\,)(?=\d{3}\b)")
_ESCAPED = re.compile(r"\\([_&#%$*{}])")
_TAG = re.compile(r"</?(?:answer|b|strong|em|i|p|prompt|response)>|<br ?/?>", re.I)
_UNDERSCORES = re.compile(r"\b_+|(?<=[^\W_])_+\b")
_EMOJI = re.compile("[\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff\ufe0f\u200d]")
_SMILEY = re.compile(r" [:;]-?[()D](?!\w)")


def plain(span: str) -> str:
    """As it would be shown: escapes and LaTeX undone, and case and punctuation kept."""
    if not span.isascii():
        span = _LOOK_ALIKE.sub(lambda found: _LOOK_ALIKES[found[0]], span)
    if "<" in span:
        span = _TAG.sub("", span).replace("<code>", "`").replace("</code>", "`")
    if "\\" in span:
        span = _without_latex(span)
    return span.strip()


def _without_latex(span: str) -> str:
    span = _THIN_SPACE_IN_A_NUMBER.sub(",", span.replace("{,}", ","))
    unwrapped = _WRAPPING_COMMAND.sub(r"\1", _WRAPPING_COMMAND.sub(r"\1", span))
    if unwrapped != span or span.lstrip().startswith(("\\(", "\\[")):
        unwrapped = _MATH_DELIMITER.sub("", unwrapped)
        if span.lstrip().startswith("$"):
            unwrapped = unwrapped.strip().removesuffix(".").strip("$")
    return _ESCAPED.sub(r"\1", _MATH_SPACE.sub(" ", unwrapped))


def evened(span: str) -> str:
    """One form of each character, plain quotes and single spaces."""
    span = plain(span)
    if not span.isascii():
        span = _ODD_PUNCTUATION.sub(lambda found: _PUNCTUATION[found[0]], _one_form(span))
    if "_" in span:
        span = _UNDERSCORES.sub("", span)
    return " ".join(span.replace("`", '"').split())


def _one_form(span: str) -> str:
    """NFKC, shortened between its two halves, since one character may become eighteen."""
    if unicodedata.is_normalized("NFKC", span):
        return span
    return unicodedata.normalize("NFC", shortened(unicodedata.normalize("NFKD", span)))


def shortened(line: str) -> str:
    """Between two words, since half of 12 is another answer."""
    if len(line) <= LONGEST_SPAN:
        return line
    return line[: LONGEST_SPAN + 1].rpartition(" ")[0].rstrip() or line[:LONGEST_SPAN]


def comparable(span: str) -> str:
    return lowered(evened(span))


def lowered(evened_span: str) -> str:
    return evened_span.lower().replace("ς", "σ").replace("**", "")


def without_emoji(span: str) -> str:
    """Unless they are all that it holds."""
    return _SMILEY.sub(" ", _EMOJI.sub(" ", span)).strip() or span
