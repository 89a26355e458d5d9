"""Whether the model that a server says it ran is plainly not the one that was asked for."""

import re
from functools import lru_cache
from typing import NamedTuple

# What tells builds of one model apart: dates, revisions, quantisations and routing suffixes.
_BUILD = re.compile(
    r"\.(gguf|bin|safetensors)$|:(free|nitro|floor|online|latest)$|-v\d+:\d+$|-\d{5}-of-\d{5}"
    r"|[-@_]20\d\d-?\d\d-?\d\d(?!\d)|[-@_](\d{4}|0\d\d|\d\d-\d\d|\d\d-20\d\d)(?=$|[-_:.])"
    r"|[-_.:](i?q\d(_\w{1,2})*|b?fp?(4|8|16|32)|mxfp4|int\d|\dbit|w\da\d+|a\d+b)(?=$|[-_:.])"
)
_SIZE = re.compile(r"(?<![\d.])(\d+(?:\.\d+)?[bm])(?![a-z])")
_TIERS = {
    *("nano", "mini", "lite", "small", "medium", "large", "flash", "pro", "max", "plus", "air"),
    *("haiku", "sonnet", "opus", "luna", "sol", "astra", "coder", "distill"),
}
_SAYS_NOTHING = {"instruct", "it", "chat", "latest", "preview", "model", "meta", "hf", "gguf"}


class _Name(NamedTuple):
    sizes: set[str]
    version: list[str]
    tiers: set[str]
    family: list[str]


@lru_cache(maxsize=256)
def is_another_model(asked: str, served: str) -> bool:
    """A name may leave things out, as an alias does. It may not say something else."""
    if asked.lower() == served.lower():
        return False
    one, other = _parsed(asked), _parsed(served)
    if one.sizes and other.sizes and one.sizes.isdisjoint(other.sizes):
        return True
    if one.version and other.version and one.version != other.version:
        return True
    if one.tiers != other.tiers and (one.version or one.tiers):
        return True
    return not any(a in b or b in a for a in one.family[:1] for b in other.family) and not any(
        a in b or b in a for a in other.family[:1] for b in one.family
    )


def _parsed(name: str) -> _Name:
    name = _BUILD.sub("", re.split(r"[/\\]", name.lower().rstrip("/"))[-1])
    sizes, rest = set(_SIZE.findall(name)), _SIZE.sub(" ", name)
    version = re.findall(r"\d+o?", rest)
    words = [word for word in re.findall(r"[a-z]{2,}", rest) if word not in _SAYS_NOTHING]
    return _Name(
        sizes,
        version[:-1] if version[-1:] == ["0"] else version,
        _TIERS & set(words),
        [word for word in words if word not in _TIERS] or re.findall(r"[a-z]+", rest),
    )
