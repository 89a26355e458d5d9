"""Finding a model's key and its secret headers. Only the driver reads them."""

import os
import re
from pathlib import Path

from pipeline.backends.hosted.wire import WIRES
from pipeline.backends.model_entry import HEADER_VALUE, HostedModel, SecretHeader

KEY_FOLDER = "~/.config/mindread/keys"


def key_variable(model: HostedModel) -> str | None:
    """A provider's default key goes to that provider alone."""
    wire = WIRES[model.backend]
    is_provider = model.base_url in (None, wire.BASE_URL)
    return model.api_key_env or (wire.KEY_VARIABLE if is_provider else None)


def header_variables(model: HostedModel) -> dict[str, str]:
    """Return the variable of each secret header."""
    headers = model.headers.items()
    return {name: value.env for name, value in headers if isinstance(value, SecretHeader)}


def find_key(model: HostedModel) -> str | None:
    if (variable := key_variable(model)) is None:
        return None
    key = _read_secret(variable, "API key")
    if not re.fullmatch(r"[!-~]+", key):
        raise ValueError(f"the key in {variable} has a space or an odd character; copy it again")
    return key


def find_secret_headers(model: HostedModel) -> dict[str, str]:
    headers = {}
    for name, variable in header_variables(model).items():
        headers[name] = _read_secret(variable, f"value for `{name}`")
        if not HEADER_VALUE.fullmatch(headers[name]):
            raise ValueError(f"{variable} has a line break or an odd character; copy it again")
    return headers


def _read_secret(variable: str, what: str) -> str:
    secret = os.environ.get(variable, "").strip()
    file = Path(KEY_FOLDER, variable).expanduser()
    if not secret and file.is_file():
        secret = file.read_text(encoding="utf-8-sig", errors="replace").strip()
    if not secret:
        raise ValueError(
            f"no {what} in {variable}; export it, put it in the file {KEY_FOLDER}/{variable}, "
            "or leave this model out with --models"
        )
    return secret
