"""Where each thing lies in a store."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

FORMAT_VERSION = 1
BLOCK_SIZE = 50_000

CATALOG = "store.json"
EXACT = "exact.parquet"
SAMPLES = "samples"
JOURNAL = "journal"
RUNS = "runs"
LOCKS = "locks"
SCRATCH = ".scratch"
TABLES = "tables"
CHARTS = "charts"
REPORT = "report.html"
RESULTS = (EXACT, SAMPLES, JOURNAL, RUNS, TABLES, CHARTS, REPORT)

_MAX_ENCODED_NAME = 255 - len("scenario=")
_READ_AS_NULL = ("__hive_default_partition__", "null")
_BLOCK_PATH = re.compile(
    rf"{SAMPLES}/model=([^/]+)/scenario=([^/]+)/variant=([^/]+)/(actor|mentalizer)-(\d+)\.parquet"
)


class CellKey(NamedTuple):
    model: str
    scenario: str
    variant: str

    def __str__(self) -> str:
        return " / ".join(self)


class Block(NamedTuple):
    """One Parquet file: a run of BLOCK_SIZE indices of one role of one cell."""

    cell: CellKey
    role: str
    number: int

    @property
    def path(self) -> str:
        pairs = self.cell._asdict().items()
        folders = "/".join(f"{column}={quote(name, safe='')}" for column, name in pairs)
        return f"{SAMPLES}/{folders}/{self.role}-{self.number:05d}.parquet"

    @classmethod
    def from_path(cls, path: str) -> "Block | None":
        match = _BLOCK_PATH.fullmatch(path)
        if match is None:
            return None
        block = cls(CellKey(*map(unquote, match.groups()[:3])), match[4], int(match[5]))
        return block if block.path == path else None


def check_name(name: str) -> str:
    """Raise ValueError for a name that would not read back from a folder name."""
    if not name.strip():
        raise ValueError("a name cannot be empty")
    if name.lower() in _READ_AS_NULL:
        raise ValueError(f"Parquet readers take {name!r} for a missing value; choose another name")
    if len(quote(name, safe="")) > _MAX_ENCODED_NAME:
        raise ValueError(
            f"too long for a folder name (over {_MAX_ENCODED_NAME} characters once "
            "percent-encoded); give a shorter `name`"
        )
    return name
