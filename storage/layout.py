"""Where each thing lies in a store."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

FORMAT_VERSION = 3

CATALOG = "store.json"
PROMPTS = "prompts.parquet"
STUDY = "store-study.json"
EXACT = "exact.parquet"
CORRECTIONS = "corrections.csv"  # the user's own
SAMPLES = "samples"
LINES = "lines"
JOURNAL = "journal"
ASIDE = "aside"
SUPERSEDED = "superseded"
RUNS = "runs"
PILOTS = "pilots"
DROPPED = "dropped"
LOCKS = "locks"
CHANGE = ".change"  # an import, a merge or a drop that is under way
ANALYSES = ".analyses"  # likewise
PUBLISHING = ".publishing"  # holds the lock of an analysis that is replacing the tables
ORIGIN = "analysis-of.json"  # beside tables that are kept apart from their store
SCRATCH = ".scratch"
TABLES = "tables"
CHARTS = "charts"
REPORT = "report.html"
LABELS = f"{TABLES}/labels.parquet"
ANALYSIS = f"{TABLES}/analysis.json"  # identifies the analysis that wrote the tables
_RESULT_FOLDERS = (SAMPLES, LINES, JOURNAL, ASIDE, SUPERSEDED, RUNS, TABLES, CHARTS)
RESULTS = (EXACT, *_RESULT_FOLDERS, REPORT)
OWN_FOLDERS = (*_RESULT_FOLDERS, PILOTS, DROPPED, LOCKS)

_MAX_ENCODED_NAME = 255 - len("scenario=")
_READ_AS_NULL = ("__hive_default_partition__", "null")
_SAMPLE_PATH = re.compile(
    rf"{SAMPLES}/model=([^/]+)/scenario=([^/]+)/variant=([^/]+)/(\w+)-(\d+)\.parquet"
)


class CellKey(NamedTuple):
    model: str
    scenario: str
    variant: str

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "CellKey":
        return cls(row["model"], row["scenario"], row["variant"])

    def __str__(self) -> str:
        return " / ".join(self)

    @property
    def folder(self) -> str:
        names = (f"{column}={quote(name, safe='')}" for column, name in self._asdict().items())
        return "/".join([SAMPLES, *names])


class SampleFile(NamedTuple):
    """One role of one cell is a numbered series of these. Only the last one ever grows."""

    cell: CellKey
    role: str
    number: int

    @property
    def path(self) -> str:
        return f"{self.cell.folder}/{self.role}-{self.number:05d}.parquet"

    @classmethod
    def from_path(cls, path: str) -> "SampleFile | None":
        match = _SAMPLE_PATH.fullmatch(path)
        if match is None:
            return None
        file = cls(CellKey(*map(unquote, match.groups()[:3])), match[4], int(match[5]))
        return file if file.path == path else None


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
