"""Decides whether the model that a server says it ran is plainly not the one that was requested.

One model has many names: an alias, a dated snapshot, a quantised file. So names are split into
parts, such as the size and the version, and differ only if some part is in both and disagrees.
"""

import re
from typing import NamedTuple

from pipeline.backends.model_facts import name_words

# A snapshot's date or number, as in -2024-08-06, @20240806, -0613, -002, -03-25 or -09-2025.
_DATE = re.compile(
    r"[-@_](20\d\d-?\d\d-?\d\d(?!\d)|(?:\d{4}|0\d\d|\d\d-\d\d|\d\d-20\d\d)(?=$|[-_:.]))"
)
# What else tells builds of one model apart: file types, quantisations and routing suffixes.
_BUILD = re.compile(
    r"\.(gguf|bin|safetensors)$|:(free|nitro|floor|online|thinking|latest)$|-\d{5}-of-\d{5}"
    r"|[-_.:](i?q\d(_\w{1,2})*|\w{0,2}fp?(4|8|16|32)|int\d|\dbit|w\da\d+|a\d+b)(?=$|[-_:.])"
)
# A count of parameters, as in 8b, 1.5b or 135m.
_SIZE = re.compile(r"(?<![\d.])(\d+(?:\.\d+)?[bm])(?![a-z])")
# As in 3, 3.1, 4-5 or 4o.
_VERSION = re.compile(r"\d+o?(?:[-._]\d+(?![a-z\d]))*")
_FINE_TUNE_PREFIX = "ft:"
# A shorter word, such as the `o` of `o3`, would be found inside other words by chance.
_MIN_EMBEDDED_WORD_LENGTH = 3


class _ParsedName(NamedTuple):
    """The parts of a model's name. A part that the name lacks is empty."""

    date: str  # its digits alone
    sizes: set[str]  # such as "8b"
    version: list[str]  # such as ["3", "1"]
    tiers: set[str]  # such as "mini"
    family: list[str]  # its other words, such as "llama"
    leading_words: list[str]  # its words before its size; those after it describe a build


def is_another_model(requested: str, served: str) -> bool:
    """Return whether these two names are plainly those of different models.

    A name may leave things out, as an alias does. It may not contradict the other name.
    """
    if requested.lower() == served.lower():
        return False
    requested_id = requested.rpartition("/")[2]
    served_id = served.rpartition("/")[2]
    if requested_id.startswith(_FINE_TUNE_PREFIX) or served_id.startswith(_FINE_TUNE_PREFIX):
        return requested_id != served_id  # a fine-tune has no alias
    served_name = _parse_path(served)
    if not served_name.family:  # a name such as "model.gguf" says nothing
        return False
    return _names_conflict(_parse_path(requested), served_name)


def _names_conflict(requested: _ParsedName, served: _ParsedName) -> bool:
    """Return whether the names disagree on their date, size, version, tier or family."""
    # Dates of different lengths, such as 0806 and 20240806, cannot be compared.
    dates_have_one_format = len(requested.date) == len(served.date)
    if dates_have_one_format and requested.date != served.date:
        return True
    if requested.sizes and served.sizes and requested.sizes.isdisjoint(served.sizes):
        return True
    if requested.version and served.version and requested.version != served.version:
        return True
    if _tiers_conflict(requested, served) or _each_has_a_distinct_word(requested, served):
        return True
    return not (_family_appears_in(requested, served) or _family_appears_in(served, requested))


def _tiers_conflict(requested: _ParsedName, served: _ParsedName) -> bool:
    """Return whether the names have different tiers, as `gpt-4o` and `gpt-4o-mini` do."""
    if requested.tiers:
        return requested.tiers != served.tiers
    # A name with neither a version nor a tier, such as `deepseek-chat`, may stand for any tier.
    if not requested.version:
        return False
    return bool(served.tiers - name_words().default_tiers)


def _each_has_a_distinct_word(first: _ParsedName, second: _ParsedName) -> bool:
    """Return whether, after the first word that they share, each has a word that the other lacks.

    This finds tiers that are not listed as such, as in `gemini-4-neon` and `gemini-4-hydrogen`.
    """
    shared_word = next((word for word in first.leading_words if word in second.leading_words), None)
    if shared_word is None:
        return False
    first_words = set(first.leading_words[first.leading_words.index(shared_word) :])
    second_words = set(second.leading_words[second.leading_words.index(shared_word) :])
    return bool(first_words - second_words and second_words - first_words)


def _family_appears_in(name: _ParsedName, other: _ParsedName) -> bool:
    """Return whether `name`'s first family word is in `other`'s, perhaps as `gpt` in `chatgpt`."""
    if not name.family:
        return False
    first_word = name.family[0]
    if len(first_word) < _MIN_EMBEDDED_WORD_LENGTH:
        return first_word in other.family
    return any(first_word in word for word in other.family)


def _parse_path(path: str) -> _ParsedName:
    """Parse the last part of a path that names a family: `qwen3-8b`, in `qwen3-8b/model.gguf`."""
    names = [_parse_name(part) for part in re.split(r"[/\\]", path.lower())]
    for name in reversed(names):
        if name.family:
            return name
    return names[-1]


def _parse_name(name: str) -> _ParsedName:
    """Split a lower-case name with no slashes into its parts."""
    date = "".join(_DATE.findall(name)).replace("-", "")
    name = _BUILD.sub("", _DATE.sub("", name))
    name_without_sizes = _SIZE.sub(" ", name)

    first_number = _VERSION.search(name_without_sizes)
    version = re.split(r"[-._]", first_number[0]) if first_number else []
    if version and version[-1] == "0":  # 4.0 is 4
        version.pop()

    words = _significant_words(name_without_sizes)
    known_tiers = name_words().tiers
    return _ParsedName(
        date=date,
        sizes=set(_SIZE.findall(name)),
        version=version,
        tiers=set(words) & known_tiers,
        family=[word for word in words if word not in known_tiers] or words,
        leading_words=_significant_words(_SIZE.split(name)[0]),
    )


def _significant_words(text: str) -> list[str]:
    """Return the runs of letters in the text, without those such as "instruct" that say nothing."""
    return [word for word in re.findall(r"[a-z]+", text) if word not in name_words().ignored]
