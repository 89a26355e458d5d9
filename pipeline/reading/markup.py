"""Taking Markdown, LaTeX and look-alike characters off a span."""

import re
import unicodedata

LONGEST_SPAN = 240  # characters. It bounds the work on a span, whatever the reply's length.

_LOOK_ALIKES = {"‐": "-", "‑": "-", "\u00a0": " ", "\u202f": " ", "\u200b": "", "\ufeff": ""}
_PUNCTUATION = {"‘": "'", "’": "'", "。": ". ", "−": "-", "ß": "ss", "ς": "σ"}
_PUNCTUATION |= dict.fromkeys("“”„«»「」`", '"')
_WRAPPING_COMMAND = re.compile(r"\\(?:text\w{0,2}|math\w{2}|boxed)\{([^{}]*)\}")
_MATH_DELIMITER = re.compile(r"\\[()\[\]]|\$\$|\\left|\\right")
_MATH_SPACE = re.compile(r"\\[ ,;:]|\\quad")
_ESCAPED = re.compile(r"\\([_&#%$*{}])")
_TAG = re.compile(r"</?(?:answer|b|strong|em|i|p|prompt|response)>|<br ?/?>", re.I)
_UNDERSCORES = re.compile(r"\b_+|(?<=[^\W_])_+\b")
_EMOJI = "\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff\ufe0f\u200d"
_EMOJI_OR_SMILEY = re.compile(rf"[{_EMOJI}]+| [:;]-?[()D](?!\w)")


def plain(span: str) -> str:
    """As it would be shown: escapes and LaTeX undone, and case and punctuation kept."""
    if not span.isascii():
        span = _replaced(span, _LOOK_ALIKES)
    if "<" in span:
        span = _TAG.sub("", span).replace("<code>", "`").replace("</code>", "`")
    if "\\" in span:
        span = _without_latex(span)
    return span.strip()


def _without_latex(span: str) -> str:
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
        span = _replaced(unicodedata.normalize("NFKC", span)[: 2 * LONGEST_SPAN], _PUNCTUATION)
    if "_" in span:
        span = _UNDERSCORES.sub("", span)
    return " ".join(span.replace("`", '"').split())


def comparable(span: str) -> str:
    return evened(span).lower().replace("ς", "σ").replace("**", "")


def without_emoji(span: str) -> str:
    """Unless they are all that it holds."""
    return _EMOJI_OR_SMILEY.sub(" ", span).strip() or span


def _replaced(span: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():
        span = span.replace(old, new)
    return span
