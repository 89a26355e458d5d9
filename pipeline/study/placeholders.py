"""The `{placeholders}` of a prompt."""

import re
from difflib import get_close_matches

from storage.sheets import column_name

FROM_A_REPLY = ("actor_reply", "actor_answer")
BUILT_IN = ("options", "actor_prompt", "actor_model", *FROM_A_REPLY)
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# With items, any words in braces name a column, so doubled braces stand for text.
_COLUMN = re.compile(r"""\{\{(\w[^{}\n"':,]*)\}\}|\{ *(\w[^{}\n"':,]*)\}""")


def columns_in(template: str) -> list[str]:
    names = (column_name(match[2]) for match in _COLUMN.finditer(template) if match[2])
    return list(dict.fromkeys(name for name in names if name not in BUILT_IN))


def quotes_a_reply(template: str) -> bool:
    return any(f"{{{name}}}" in template for name in FROM_A_REPLY)


def pieces(template: str, has_items: bool) -> list[str]:
    """Text and placeholders' names in turn, beginning and ending with text."""
    found, start = [""], 0
    for match in (_COLUMN if has_items else _PLACEHOLDER).finditer(template):
        found[-1] += template[start : match.start()]
        start = match.end()
        if has_items and match[1]:
            found[-1] += match[0][1:-1]
        elif has_items or match[1] in BUILT_IN:
            found += [column_name(match[2]) if has_items else match[1], ""]
        else:
            found[-1] += match[0]
    found[-1] += template[start:]
    return found


def check_spelling(template: str, role: str, has_items: bool) -> None:
    """Raise ValueError for what is surely meant as a placeholder, and would be sent as text."""
    for inner in re.findall(r"\{(\s*(?:[\w .-]{3,40}|(?i:actor_)[^{}\n]*)\s*)\}", template):
        name = inner.strip().lower()
        if inner in BUILT_IN:
            continue
        close = get_close_matches(name, BUILT_IN, n=1, cutoff=0.8)
        close = close or ["actor_prompt"] * (name in ("actor", "prompt"))
        if re.match(r"actor[_ .-]", name) or name in BUILT_IN or (close and not has_items):
            known = (
                f"write {{{close[0]}}}"
                if close
                else "the Actor's are {actor_prompt}, {actor_reply}, {actor_answer} and {actor_model}"
            )
            raise ValueError(f"{{{inner}}} is not a placeholder; {known}")
    if role == "actor" and (found := re.search(r"\{actor_\w+\}", template)):
        raise ValueError(f"{found[0]} belongs in `mentalizer`; remove it here")


def check_has_none(system: str) -> str:
    if found := re.search(r"\{\s*(actor[_ .-][^{}\n]*|options)\s*\}", system, re.IGNORECASE):
        raise ValueError(
            f"a system prompt or a fixed turn takes no placeholders; remove {found[0]}"
        )
    return system
