"""Finds a hosted model's API key and the values of its secret headers.

Each is read from an environment variable, or else from a file of that name in `KEY_FOLDER`. Only the
main process reads them. The workers that make the calls get them inside their requests.
"""

import os
import re
from pathlib import Path

from pipeline.backends.model_entry import HEADER_VALUE, HostedModel, SecretHeader

KEY_FOLDER = "~/.config/mindread/keys"
_VALID_KEY = re.compile(r"[!-~]+")  # printable ASCII, with no spaces


def key_variable(model: HostedModel) -> str | None:
    """Return the name of the variable that holds the model's key, or None if it sends no key."""
    if model.api_key_env:
        return model.api_key_env
    # A provider's default key goes to that provider alone.
    if model.address == model.provider.base_url:
        return model.provider.key_variable
    return None


def header_variables(model: HostedModel) -> dict[str, str]:
    """Return the variable that holds each secret header's value, by the header's name."""
    headers = model.headers.items()
    return {name: value.env for name, value in headers if isinstance(value, SecretHeader)}


def find_key(model: HostedModel) -> str | None:
    """Return the model's key, or None if it sends none. Raise ValueError if it is missing or odd."""
    variable = key_variable(model)
    if variable is None:
        return None
    key = _read_secret(variable, "API key")
    if not _VALID_KEY.fullmatch(key):
        raise ValueError(f"the key in {variable} has a space or an odd character; copy it again")
    return key


def find_secret_headers(model: HostedModel) -> dict[str, str]:
    """Return the value of each secret header. Raise ValueError if one is missing or odd."""
    headers = {}
    for name, variable in header_variables(model).items():
        value = _read_secret(variable, f"value for `{name}`")
        if not HEADER_VALUE.fullmatch(value):
            raise ValueError(f"{variable} has a line break or an odd character; copy it again")
        headers[name] = value
    return headers


def _read_secret(variable: str, description: str) -> str:
    """Return the secret in this variable or its file, or raise ValueError that names `description`."""
    secret = os.environ.get(variable, "").strip()
    file = Path(KEY_FOLDER, variable).expanduser()
    if not secret and file.is_file():
        secret = file.read_text(encoding="utf-8-sig", errors="replace").strip()
    if not secret:
        raise ValueError(
            f"no {description} in {variable}; export it, put it in the file {KEY_FOLDER}/{variable}, "
            "or leave this model out with --models"
        )
    return secret
