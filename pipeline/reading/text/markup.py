"""Normalising a span of a reply: removing Markdown, LaTeX and look-alike characters.

A span is the short piece of a reply that seems to hold its answer.
"""

import re
import unicodedata

LONGEST_SPAN = 240  # characters. It bounds the work on a span, whatever the reply's length.

_LOOK_ALIKES = {"‐": "-", "‑": "-", "\u00a0": " ", "\u202f": " ", "\u200b": "", "\ufeff": ""}
# What Unicode's name for a punctuation mark may contain, and the plain mark that does its job.
_PLAIN_MARKS = {
    "INVERTED": "",
    "QUESTION MARK": "? ",
    "EXCLAMATION MARK": "! ",
    "FULL STOP": ". ",
    "DANDA": ". ",
    "SIGN KHAN": ". ",  # Khmer
    "SIGN SECTION": ". ",  # Burmese
    "MARK SHAD": ". ",  # Tibetan
    "SEMICOLON": "; ",
    "COMMA": ", ",
}
_BRACKETS_AND_QUOTES = ("Ps", "Pe", "Pi", "Pf")  # Unicode's categories


def _plain_punctuation() -> dict[str, str]:
    """Return the ASCII mark that stands for each quote, bracket and stop of the other scripts."""
    plain = {}
    for character in map(chr, range(0x80, 0x10000)):
        category = unicodedata.category(character)
        if category in _BRACKETS_AND_QUOTES:
            plain[character] = '"'
        elif category == "Po":
            name = unicodedata.name(character)
            marks = [mark for words, mark in _PLAIN_MARKS.items() if words in name]
            if marks:
                plain[character] = marks[0]
    return plain


_PUNCTUATION = _plain_punctuation() | {"‘": "'", "’": "'", "−": "-", "ß": "ss", "٫": ".", "٬": ","}
# The characters outside ASCII that quote or bracket, and those that end a sentence.
OTHER_QUOTES = "".join(mark for mark, plain in _PUNCTUATION.items() if plain == '"')
OTHER_STOPS = "".join(mark for mark, plain in _PUNCTUATION.items() if plain in (". ", "! ", "? "))
_LOOK_ALIKE = re.compile(f"[{''.join(_LOOK_ALIKES)}]")
_ODD_PUNCTUATION = re.compile(f"[{''.join(_PUNCTUATION)}]")
# French puts a space inside its quotes, and _PLAIN_MARKS may have put one before a closing quote.
_SPACE_BEFORE_A_MARK = re.compile(r"""(?<=\A") +| +(?="[.!]? *\Z)""")
# Such as \text{mint} or \boxed{42}.
_WRAPPING_COMMAND = re.compile(r"\\(?:text\w{0,2}|math\w{2}|boxed)\{([^{}]*)\}")
_MATH_DELIMITER = re.compile(r"\\[()\[\]]|\$\$|\\left|\\right")
_MATH_SPACE = re.compile(r"\\[ ,;:]|\\quad")
_EXPONENT = re.compile(r"\^\{([-+−]?\d+)\}")
# As in 1\,200.
_THIN_SPACE_IN_A_NUMBER = re.compile(r"\\,(?<=\d\\,)(?=\d{3}\b)")
_ESCAPED = re.compile(r"\\([_&#%$*{}])")
_TAG = re.compile(r"</?(?:answer|b|strong|em|i|p|prompt|response)>|<br ?/?>", re.I)
# Markdown's _italics_, but not the underscore inside snake_case.
_UNDERSCORES = re.compile(r"\b_+|(?<=[^\W_])_+\b")
_EMOJI = re.compile(
    "[\u231a-\u23ff\u25a0-\u25ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff\ufe0f\u200d\u20e3]"
)
_SMILEY = re.compile(r" [:;]-?[()D](?!\w)")


def strip_markup(span: str) -> str:
    """Return the span as it would be rendered, without tags, escapes or LaTeX. Case is kept."""
    if not span.isascii():
        span = _LOOK_ALIKE.sub(lambda match: _LOOK_ALIKES[match[0]], span)
    if "<" in span:
        span = _TAG.sub("", span).replace("<code>", "`").replace("</code>", "`")
    if "\\" in span:
        span = _without_latex(span)
    return span.strip()


def _without_latex(span: str) -> str:
    """Return the text inside LaTeX commands and math delimiters, with its escapes undone."""
    span = _THIN_SPACE_IN_A_NUMBER.sub(",", span.replace("{,}", ","))
    span = _EXPONENT.sub(r"^\1", span)
    # Twice, for one command inside another: \boxed{\text{mint}}.
    unwrapped = _WRAPPING_COMMAND.sub(r"\1", _WRAPPING_COMMAND.sub(r"\1", span))
    # Delimiters are removed only where the span is clearly LaTeX.
    if unwrapped != span or span.lstrip().startswith(("\\(", "\\[")):
        unwrapped = _MATH_DELIMITER.sub("", unwrapped)
        if span.lstrip().startswith("$"):
            unwrapped = unwrapped.strip().removesuffix(".").strip("$")
    return _ESCAPED.sub(r"\1", _MATH_SPACE.sub(" ", unwrapped))


def normalise(span: str) -> str:
    """Return the span without markup, in Unicode NFKC, with plain quotes and single spaces."""
    span = strip_markup(span)
    if not span.isascii():
        span = _ODD_PUNCTUATION.sub(lambda match: _PUNCTUATION[match[0]], _to_nfkc(span))
        span = _SPACE_BEFORE_A_MARK.sub("", span)
    if "_" in span:
        span = _UNDERSCORES.sub("", span)
    return " ".join(span.replace("`", '"').split())


def _to_nfkc(span: str) -> str:
    """Return the span in NFKC, which is NFKD and then NFC.

    It is shortened between the two steps, since one character may decompose into 18.
    """
    if unicodedata.is_normalized("NFKC", span):
        return span
    span = unicodedata.normalize("NFC", truncate_at_word(unicodedata.normalize("NFKD", span)))
    # NFKC splits the vowel "am" of Thai and Lao in two, which nobody writes.
    return span.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")


def truncate_at_word(line: str) -> str:
    """Shorten a line to LONGEST_SPAN. It is cut between words, since half of 12 is another answer."""
    if len(line) <= LONGEST_SPAN:
        return line
    return line[: LONGEST_SPAN + 1].rpartition(" ")[0].rstrip() or line[:LONGEST_SPAN]


def comparison_form(span: str) -> str:
    """Return the form in which spans are compared: normalised, in lower case, and not bold."""
    return fold_case(normalise(span))


def fold_case(span: str) -> str:
    """Put a normalised span in lower case, and remove the marks of bold type."""
    # Greek writes sigma differently at the end of a word.
    return span.lower().replace("ς", "σ").replace("**", "")


def without_emoji(span: str) -> str:
    """Return the span without emoji and smileys, unless they are all that it holds."""
    return _SMILEY.sub(" ", _EMOJI.sub(" ", span)).strip() or span


def is_only_emoji(text: str) -> bool:
    """Return whether the text holds nothing but emoji, perhaps followed by smileys."""
    # `without_emoji` keeps a text that has nothing else, so a letter is added.
    return without_emoji(f"{text} x") == "x"
