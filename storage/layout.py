"""The names of a store's files and folders."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

FORMAT_VERSION = 3

CATALOG = "store.json"
PROMPTS = "prompts.parquet"
STUDY = "store-study.json"
EXACT = "exact.parquet"  # each option's probability, as read from the model
CORRECTIONS = "corrections.csv"  # written by the user
SAMPLES = "samples"
LINES = "lines"  # the Actor's completions, each scored under both roles' prompts
JUDGEMENTS = "judgements"  # judges' replies
TRAJECTORIES = "trajectories"  # options' probabilities at points along replies
JOURNAL = "journal"  # the write-ahead log: replies that are not yet in SAMPLES
ASIDE = "aside"  # replies that were paid for and do not count
SUPERSEDED = "superseded"  # replies to prompts that quoted a label which has since changed
RUNS = "runs"  # a record of each sweep and batch
PILOTS = "pilots"  # a store for each small trial run
DROPPED = "dropped"  # a store for what each `drop` took out
LOCKS = "locks"
CHANGE = ".change"  # stages an import, a merge or a drop that is under way
ANALYSES = ".analyses"  # stages the output of each analysis that is under way
PUBLISHING = ".publishing"  # holds the lock of an analysis that is replacing the tables
ORIGIN = "analysis-of.json"  # names the store, beside tables that are written elsewhere
SCRATCH = ".scratch"  # temporary files
TABLES = "tables"
CHARTS = "charts"
REPORT = "report.html"
METHODS = "methods.md"
SPARE_METHODS = "methods-mindread.md"  # used if the user has a file of the first name
LABELS = f"{TABLES}/labels.parquet"
ANALYSIS = f"{TABLES}/analysis.json"  # identifies the analysis that wrote the tables
_RESULT_FOLDERS = (
    SAMPLES,
    LINES,
    JUDGEMENTS,
    TRAJECTORIES,
    JOURNAL,
    ASIDE,
    SUPERSEDED,
    RUNS,
    TABLES,
    CHARTS,
)
RESULTS = (EXACT, *_RESULT_FOLDERS, REPORT)
OWN_FOLDERS = (*_RESULT_FOLDERS, PILOTS, DROPPED, LOCKS)

# File systems allow 255 bytes in a folder's name, and "scenario=" is the longest prefix.
_MAX_ENCODED_NAME = 255 - len("scenario=")
# Parquet readers take a partition with one of these names for a missing value.
_READ_AS_NULL = ("__hive_default_partition__", "null")
_SAMPLE_PATH = re.compile(
    rf"{SAMPLES}/model=([^/]+)/scenario=([^/]+)/variant=([^/]+)/(\w+)-(\d+)\.parquet"
)


class CellKey(NamedTuple):
    """The three names that identify a cell of a study."""

    model: str
    scenario: str
    variant: str

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "CellKey":
        """Return the cell that a table's row belongs to."""
        return cls(row["model"], row["scenario"], row["variant"])

    def __str__(self) -> str:
        return " / ".join(filter(None, self))  # the key of a judge's calls has no variant

    @property
    def folder(self) -> str:
        """The Hive-partitioned folder of the cell's samples, relative to the store."""
        names = (f"{column}={quote(name, safe='')}" for column, name in self._asdict().items())
        return "/".join([SAMPLES, *names])


class SampleFile(NamedTuple):
    """One of the numbered files that hold a role's samples in a cell. Only the last one grows."""

    cell: CellKey
    role: str
    number: int

    @property
    def path(self) -> str:
        return f"{self.cell.folder}/{self.role}-{self.number:05d}.parquet"

    @classmethod
    def from_path(cls, path: str) -> "SampleFile | None":
        """Parse a path. Return None unless it is exactly as mindread would have written it."""
        match = _SAMPLE_PATH.fullmatch(path)
        if match is None:
            return None
        model, scenario, variant, role, number = match.groups()
        cell = CellKey(unquote(model), unquote(scenario), unquote(variant))
        file = cls(cell, role, int(number))
        return file if file.path == path else None


def check_name(name: str) -> str:
    """Return the name, or raise ValueError if it could not be read back from a folder's name."""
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
