"""A provider's wire format: pure functions, one module each."""

from typing import Any, Protocol

from pipeline.backends.hosted import anthropic, gemini, openai
from pipeline.backends.protocol import Completion, Query


class Wire(Protocol):
    BASE_URL: str
    KEY_VARIABLE: str

    def url(self, base_url: str, model: str) -> str: ...
    def headers(self, key: str | None, query: Query) -> dict[str, str]: ...
    def body(self, model: str, query: Query, max_tokens: int | None) -> dict[str, Any]: ...
    def with_count(self, body: dict[str, Any], count: int) -> dict[str, Any]: ...
    def read(self, reply: Any) -> Completion: ...


WIRES: dict[str, Wire] = {"openai": openai, "anthropic": anthropic, "gemini": gemini}
