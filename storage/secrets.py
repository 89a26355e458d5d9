"""Recognising credentials in the parts of a study that a store keeps."""

import re
from collections.abc import Iterator
from typing import Any

# One word of a name in snake_case, kebab-case or camelCase.
_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
# The next two are matched against a field's name in lower case, with single spaces between its words.
_SECRET_NAME = re.compile(
    r"(.* )?((api|access|secret|auth) ?(keys?|token)|key|token|secret|passw(or)?d|passphrase"
    r"|credentials?|authorization|authentication|auth|bearer|jwt|cookie|connection string)( value)?"
)
# These would match _SECRET_NAME, but are about caching, routing or a model's tokens.
_HARMLESS_NAME = re.compile(
    r"(.* )?((cache|routing|idempotency) key"
    r"|(bos|eos|pad|unk|sep|mask|start|end|stop|special|think|thinking|first|next|per) token)"
)
# An Authorization header's value, a key with a well-known prefix, or a URL with a password.
_SECRET_VALUE = re.compile(
    r"\A\s*(Bearer \S{8,}|Basic (?=\S*[\d=A-Z])[\w+/=]{12,})\s*\Z"
    r"|(?<![\w-])((sk-|hf_)[\w-]{16,}|eyJ[\w-]{8,}\.[\w-]{8,})"  # the last is a JSON Web Token
    r"|://[^/\s:@]*:[^/\s@]+@"
)


def secret_names(value: Any) -> Iterator[str]:
    """Yield the name of each field, at any depth, that holds a credential."""
    if isinstance(value, list):
        for item in value:
            yield from secret_names(item)
    elif isinstance(value, dict):
        if _is_secret_pair(value):
            yield str(value["name"])
        for name, item in value.items():
            if _is_secret(str(name), item):
                yield str(name)
            else:
                yield from secret_names(item)


def without_secrets(value: Any) -> Any:
    """Return a copy of a JSON value without the fields that hold credentials."""
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        is_value_of_secret_pair = name == "value" and _is_secret_pair(value)
        if not is_value_of_secret_pair and not _is_secret(str(name), item):
            kept[name] = without_secrets(item)
    return kept


def _is_secret_pair(fields: dict[str, Any]) -> bool:
    """Return whether a mapping is a credential in the form `{name: ..., value: ...}`.

    Lists of headers and of environment variables are often written so.
    """
    return "name" in fields and _is_secret(str(fields["name"]), fields.get("value"))


def _is_secret(name: str, value: Any) -> bool:
    """Return whether a field is a credential, judging by its name or by the form of its value."""
    if isinstance(value, list):
        return any(_is_secret(name, item) for item in value)
    # A mapping is judged by its own fields: `authentication: {type: managed_identity}` is harmless.
    if value is None or isinstance(value, bool | dict):
        return False
    if _SECRET_VALUE.search(str(value)):
        return True
    words = " ".join(_WORD.findall(name)).lower()
    return bool(_SECRET_NAME.fullmatch(words)) and not _HARMLESS_NAME.fullmatch(words)
