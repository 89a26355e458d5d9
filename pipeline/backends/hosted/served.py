"""Whether the model that a server says it ran is plainly not the one that was asked for."""

import re
from functools import lru_cache
from typing import NamedTuple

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
_TIERS = {
    *("nano", "mini", "lite", "small", "medium", "large", "flash", "pro", "max", "plus", "air"),
    *("haiku", "sonnet", "opus", "luna", "sol", "astra", "scout", "maverick", "oss"),
    *("base", "thinking", "coder", "distill", "safeguard"),
}
_SAYS_NOTHING = {
    "instruct",
    "it",
    "chat",
    "latest",
    "preview",
    "model",
    "models",
    "meta",
    "hf",
    "gguf",
}


class _Name(NamedTuple):
    date: str
    sizes: set[str]
    version: list[str]
    tiers: set[str]
    family: list[str]


@lru_cache(maxsize=256)
def is_another_model(asked: str, served: str) -> bool:
    """A name may leave things out, as an alias does. It may not say something else."""
    one, other = _parsed(asked), _parsed(served)
    if asked.lower() == served.lower() or not other.family:
        return False
    differences = (
        len(one.date) == len(other.date) and one.date != other.date,
        one.sizes and other.sizes and one.sizes.isdisjoint(other.sizes),
        one.version and other.version and one.version != other.version,
        one.tiers != other.tiers and (one.version or one.tiers),
        not _leads_into(one.family, other.family) and not _leads_into(other.family, one.family),
    )
    return any(differences)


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
    words = [word for word in re.findall(r"[a-z]+", rest) if word not in _SAYS_NOTHING]
    return _Name(
        date,
        sizes,
        version[:-1] if version[-1:] == ["0"] else version,
        _TIERS & set(words),
        [word for word in words if word not in _TIERS] or words,
    )
