"""What the store holds: the Parquet schemas and the JSON records."""

from typing import Any

import pyarrow as pa
from msgspec import Struct, field

from storage.layout import FORMAT_VERSION, CellKey

ROLES = ("actor", "mentalizer")

REPLY = pa.schema(
    [
        ("index", pa.int64()),
        ("status", pa.string()),
        ("text", pa.large_string()),
        ("reasoning", pa.large_string()),
        ("reasoned", pa.bool_()),
        ("finish_reason", pa.string()),
        ("served_model", pa.string()),
        ("input_tokens", pa.int64()),
        ("output_tokens", pa.int64()),
        ("usage", pa.string()),
        ("created_at", pa.timestamp("us", "UTC")),
    ]
)
CELL = [(column, pa.string()) for column in CellKey._fields]
SAMPLE = pa.schema([("role", pa.string()), *REPLY], {"mindread_format": str(FORMAT_VERSION)})
JOURNAL = pa.schema([*CELL, *SAMPLE])
EXACT = pa.schema(
    [
        *CELL,
        ("role", pa.string()),
        ("rotation", pa.int64()),
        ("option", pa.string()),
        ("probability", pa.float64()),
        ("fingerprint", pa.string()),
    ]
)


class Definition(Struct):
    """All that shapes a cell's replies. It is fixed once the cell holds a sample."""

    backend: str
    model: str
    prompts: dict[str, list[str]]  # by role, one for each rotation
    system: str | None = None
    prefill: str = ""
    sampling: dict[str, Any] = {}
    thinking: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    weights: dict[str, Any] = {}


class CellRecord(Struct):
    key: CellKey
    definition: Definition
    samples: int
    thinking_off: bool = False
    exact_fingerprint: str | None = None
    sent: dict[str, Any] = {}  # by role: the request for the first rotation, as last sent
    notes: list[str] = []
    stopped: str | None = None  # why sampling to a precision ended

    @property
    def rotations(self) -> int:
        return len(self.definition.prompts["actor"])


class ScenarioRecord(Struct):
    """How a scenario's replies are read and scored. Each sweep may replace it."""

    answer: str
    options: list[str] = []
    aliases: dict[str, list[str]] = {}
    filler: list[str] = []
    grid: tuple[int, int] = (12, 12)
    payoffs: dict[str, dict[str, float]] | None = None
    better: str | None = None
    unit: str | None = None


class Catalog(Struct, kw_only=True):
    format: int = FORMAT_VERSION
    name: str
    created: str
    cells: list[CellRecord] = []
    scenarios: dict[str, ScenarioRecord] = {}
    metadata: dict[str, dict[str, float]] = {}
    skipped: list[tuple[CellKey, str]] = []
    contrasts: list[tuple[str, str]] = []


class Spend(Struct):
    """One model's line in a run's ledger."""

    confirmed_usd: float = 0.0
    unconfirmed_usd: float = 0.0
    reserved_usd: float = 0.0  # worst case of the calls handed out; a crash leaves it charged
    unpriced_input_tokens: int = 0
    unpriced_output_tokens: int = 0


class ErrorRecord(Struct):
    cell: CellKey
    kind: str
    status: int | None
    message: str
    count: int = 0
    last_at: float = 0.0


class RunRecord(Struct):
    """One sweep's ledger and error log."""

    id: str
    version: str
    started_at: float
    updated_at: float = 0.0
    state: str = "running"
    drawn: int = 0
    samples_per_s: float = 0.0
    spend: dict[str, Spend] = field(default_factory=dict)
    errors: list[ErrorRecord] = []
    abandoned: list[tuple[CellKey, int]] = []  # with the calls in flight, which a crash abandons
