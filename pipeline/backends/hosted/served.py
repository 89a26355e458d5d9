"""Whether the model that a server says it ran is plainly not the one that was asked for."""

import re
from typing import NamedTuple

from pipeline.backends.model_facts import name_words

_DATE = re.compile(
    r"[-@_](20\d\d-?\d\d-?\d\d(?!\d)|(?:\d{4}|0\d\d|\d\d-\d\d|\d\d-20\d\d)(?=$|[-_:.]))"
)
# What else tells builds of one model apart: file types, quantisations and routing suffixes.
_BUILD = re.compile(
    r"\.(gguf|bin|safetensors)$|:(free|nitro|floor|online|thinking|latest)$|-\d{5}-of-\d{5}"
    r"|[-_.:](i?q\d(_\w{1,2})*|\w{0,2}fp?(4|8|16|32)|int\d|\dbit|w\da\d+|a\d+b)(?=$|[-_:.])"
)
_SIZE = re.compile(r"(?<![\d.])(\d+(?:\.\d+)?[bm])(?![a-z])")
_VERSION = re.compile(r"\d+o?(?:[-._]\d+(?![a-z\d]))*")


class _Name(NamedTuple):
    date: str
    sizes: set[str]
    version: list[str]
    tiers: set[str]
    family: list[str]  # its other words
    title: list[str]  # its words up to its size, after which they describe a build


def is_another_model(asked: str, served: str) -> bool:
    """A name may leave things out, as an alias does. It may not say something else."""
    if asked.lower() == served.lower():
        return False
    fine_tunes = [name.rpartition("/")[2] for name in (asked, served)]
    if any(name.startswith("ft:") for name in fine_tunes):  # a fine-tune has no alias
        return fine_tunes[0] != fine_tunes[1]
    wanted, ran = _parsed(asked), _parsed(served)
    if not ran.family:
        return False
    tiers_ran = ran.tiers if wanted.tiers else ran.tiers - name_words().default_tiers
    differences = (
        len(wanted.date) == len(ran.date) and wanted.date != ran.date,
        wanted.sizes and ran.sizes and wanted.sizes.isdisjoint(ran.sizes),
        wanted.version and ran.version and wanted.version != ran.version,
        wanted.tiers != tiers_ran and (wanted.version or wanted.tiers),
        _have_rival_words(wanted.title, ran.title),
        not _leads_into(wanted.family, ran.family) and not _leads_into(ran.family, wanted.family),
    )
    return any(differences)


def _have_rival_words(first: list[str], second: list[str]) -> bool:
    """Whether each name has a word after the family's that the other lacks, as two tiers do."""
    family = next((word for word in first if word in second), None)
    if family is None:
        return False
    first_words, second_words = (set(name[name.index(family) :]) for name in (first, second))
    return bool(first_words - second_words and second_words - first_words)


def _leads_into(family: list[str], others: list[str]) -> bool:
    """Whether one name's first word is in the other, perhaps joined to more, as in `chatgpt`."""
    return any(
        first == word or (len(first) > 2 and first in word)
        for first in family[:1]
        for word in others
    )


def _parsed(path: str) -> _Name:
    """The last part that says anything, as in `qwen3-8b/model.gguf`."""
    names = [_parsed_part(part) for part in re.split(r"[/\\]", path.lower())]
    return next((name for name in reversed(names) if name.family), names[-1])


def _parsed_part(name: str) -> _Name:
    date = "".join(_DATE.findall(name)).replace("-", "")
    name = _BUILD.sub("", _DATE.sub("", name))
    sizes, rest = set(_SIZE.findall(name)), _SIZE.sub(" ", name)
    first_number = _VERSION.search(rest)
    version = re.split(r"[-._]", first_number[0]) if first_number else []
    words, tiers = _words_of(rest), name_words().tiers
    return _Name(
        date,
        sizes,
        version[:-1] if version[-1:] == ["0"] else version,
        set(words) & tiers,
        [word for word in words if word not in tiers] or words,
        _words_of(_SIZE.split(name)[0]),
    )


def _words_of(text: str) -> list[str]:
    return [word for word in re.findall(r"[a-z]+", text) if word not in name_words().ignored]
