"""One hosted model's address and key, and the requests that its server will accept."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from pipeline.backends.failure import Failure
from pipeline.backends.hosted import openai
from pipeline.backends.hosted.wire import WIRES
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS, Query
from pipeline.study.model import HostedModel

KEY_FOLDER = "~/.config/mindread/keys"

# Compatible servers cut the distribution unless told not to. Each field's values are tried in turn.
_WHOLE_DISTRIBUTION: dict[str, list[float]] = {
    "temperature": [1.0],
    "top_p": [1.0],
    "top_k": [0, -1],
    "min_p": [0.0],
    "repetition_penalty": [1.0],
}


@dataclass(frozen=True)
class Request:
    """What a worker needs to call for one prompt."""

    backend: str
    url: str
    body: dict[str, Any]
    max_count: int
    seeded: bool
    timeout_s: float
    headers: dict[str, str] = field(repr=False)
    key: str | None = field(repr=False)
    proxy: str | None = field(repr=False)


def key_variable(model: HostedModel) -> str | None:
    """A provider's default key goes to that provider alone."""
    wire = WIRES[model.backend]
    is_provider = model.base_url in (None, wire.BASE_URL)
    return model.api_key_env or (wire.KEY_VARIABLE if is_provider else None)


def find_key(model: HostedModel) -> str | None:
    variable = key_variable(model)
    if variable is None:
        return None
    key, file = os.environ.get(variable, "").strip(), Path(KEY_FOLDER, variable).expanduser()
    if not key and file.is_file():
        key = file.read_text(encoding="utf-8-sig", errors="replace").strip()
    if not key:
        raise ValueError(
            f"no API key in {variable}; export it, put it in the file {KEY_FOLDER}/{variable}, "
            "or leave this model out with --models"
        )
    if not re.fullmatch(r"[!-~]+", key):
        raise ValueError(f"the key in {variable} has a space or an odd character; copy it again")
    return key


class Endpoint:
    def __init__(self, model: HostedModel, key: str | None) -> None:
        self.model = model
        self._wire = WIRES[model.backend]
        self.key = key
        self.base_url = model.base_url or self._wire.BASE_URL
        self.self_hosted = (
            _is_private(self.base_url) if model.self_hosted is None else model.self_hosted
        )
        self.max_count = model.samples_per_request
        self.notes: list[str] = []
        address = urlsplit(self.base_url)
        self._proxy = None if proxy_bypass(address.netloc) else getproxies().get(address.scheme)
        if self._proxy and "://" not in self._proxy:
            self._proxy = f"http://{self._proxy}"
        is_openai = model.backend == "openai"
        compatible = is_openai and self.base_url != openai.BASE_URL
        self._seeded = is_openai and (self.self_hosted if model.seed is None else model.seed)
        self._renames_cap = is_openai and not compatible
        self._neutral = {
            name: list(values)
            for name, values in _WHOLE_DISTRIBUTION.items()
            if compatible and name not in model.rejects
        }

    def request(self, query: Query, max_tokens: int | None) -> Request:
        body = self._wire.body(self.model.model, query, max_tokens)
        body = {name: values[0] for name, values in self._neutral.items()} | body
        if self._renames_cap and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        return Request(
            self.model.backend,
            self._wire.url(self.base_url, self.model.model),
            body,
            self.max_count,
            self._seeded,
            self.model.timeout_s,
            self._wire.headers(self.key, query) | {"Content-Type": "application/json"},
            self.key,
            self._proxy,
        )

    def concede(self, query: Query, failure: Failure) -> bool:
        """Withdraw a field that the server refuses, if the study did not ask for it."""
        if not self._renames_cap and "max_tokens" in failure.fields:
            self._renames_cap = True
            return True
        for name, values in self._neutral.items():
            if name in failure.fields and name not in query.sampling and name not in query.extra:
                del values[0]
                if not values:
                    del self._neutral[name]
                    self.notes.append(f"the server refuses `{name}`, so its own default applies")
                return True
        if self._seeded and self.model.seed is None and "seed" in failure.fields:
            self._seeded = False
            return True
        if self.max_count > 1 and "n" in failure.fields:
            self.max_count //= 2
            return True
        return False

    def lower_caps(self, query: Query) -> list[int | None]:
        """What to try in turn if the server finds our default token cap too high."""
        if "max_tokens" in query.sampling:
            return []
        if self.self_hosted and self.model.backend == "openai":
            return [None]  # all that is left of its context
        return [DEFAULT_MAX_TOKENS >> halvings for halvings in (1, 2, 3)]


def _is_private(url: str) -> bool:
    address = urlsplit(url)
    host = address.hostname or ""
    try:
        return address.scheme == "http" or not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".internal", ".lan"))
