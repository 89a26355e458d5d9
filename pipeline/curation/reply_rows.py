"""The rows of a file to import, as replies. Faults raise ValueError, which names the row."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from pipeline.curation import inspect_logs
from pipeline.study.fields import suggestion, whole_number
from pipeline.study.row_files import Row, file_rows
from pipeline.study.scenario import MAX_WORDINGS
from storage.layout import CellKey
from storage.schema import READY_LABEL, Question
from storage.sheets import column_name

NEEDED = ("model", "scenario", "role")
FIELDS = (*NEEDED, "variant", "text", "label", "item", "wording", "reasoning", "input", "status")
_ROLES = {"actor": "actor", "mentalizer": "mentalizer", "mentaliser": "mentalizer"}
_NO_VALUE = {
    "NA",
    "NaN",
    "#N/A",
    "#VALUE!",
    "#REF!",
    "#NAME?",
    "#DIV/0!",
    "#NUM!",
}  # R's and Excel's
_STATUSES = ("ok", "truncated", "refused", "blocked", "failed")


class Reply(NamedTuple):
    place: str
    cell: CellKey
    role: str
    question: Question
    status: str
    text: str  # or its ready label
    reasoning: str
    asked: str  # its prompt, if the file has that
    may_use_decimal_commas: bool


class ReplyRows:
    def __init__(
        self, path: Path, columns: Mapping[str, str], given: Mapping[str, str], missing: str | None
    ) -> None:
        """`columns` has the file's name for a field, or "" to ignore it. `given` holds for every row."""
        for field in (field for field in columns if field not in FIELDS):
            raise ValueError(f"--columns: `{field}` is unknown; {suggestion(field, list(FIELDS))}")
        self._path, self._given, self._missing = path, given, missing
        self._is_filled: dict[str, bool] = {}
        self._is_log = path.suffix.lower() in inspect_logs.SUFFIXES
        # A survey's `status` means something else, so that one must be asked for.
        usual = {field: field for field in FIELDS if field != "status" or self._is_log}
        named = {field: column_name(column) for field, column in columns.items()}
        if self._is_log and not named.get("label"):
            del usual["label"]
        for field, other in (("text", "label"), ("label", "text")):
            if named.get(field):
                usual.pop(other, None)
        usual = {field: column for field, column in usual.items() if column not in named.values()}
        self._columns = {f: c for f, c in (usual | named).items() if c and f not in given}
        self._needed = [c for f, c in self._columns.items() if f in NEEDED or f in named]

    def __iter__(self) -> Iterator[Reply]:
        if not self._path.is_file():
            raise ValueError(f"{self._path}: there is no such file")
        if self._is_log:
            return map(self._reply, inspect_logs.log_rows(self._path))
        # A sheet's header is found by all the names, and one that lacks some is explained here.
        return map(
            self._reply, file_rows(self._path, (), list(self._columns.values()), are_records=True)
        )

    def _reply(self, row: Row) -> Reply:
        for column in (column for column in self._needed if column not in row.cells):
            raise self._lacks(row, column)
        values = {f: row.text(c) for f, c in self._columns.items() if c in row.cells}
        self._weigh_gaps(row, values)
        values |= self._given
        for field in (field for field in NEEDED if not values.get(field)):
            raise ValueError(f"{row.place}: `{field}` is empty; fill it in, or delete the row")
        if (role := _ROLES.get(values["role"].lower())) is None:
            raise ValueError(
                f"{row.place}: the role `{values['role']:.80}` must be actor or mentalizer"
            )
        names = values["model"], values["scenario"], values.get("variant") or "default"
        cell = CellKey(*(normalize("NFC", name) for name in names))
        question = Question(values.get("item") or None, _wording(row, values.get("wording")))
        status, text = self._status_and_text(row, values)
        reasoning, asked = values.get("reasoning", ""), values.get("input", "")
        return Reply(
            row.place,
            cell,
            role,
            question,
            status,
            text,
            reasoning,
            asked,
            row.separator not in ",",
        )

    def _weigh_gaps(self, row: Row, values: dict[str, str]) -> None:
        """Empty those that stand for no value, and refuse any that may."""
        for field, value in values.items():
            if value == self._missing:
                values[field] = ""
            elif value in _NO_VALUE and row.separator and self._missing is None:
                raise ValueError(
                    f"{row.place}: `{value}` may stand for no `{field}`. If so, give --missing "
                    f"'{value}'; if it is meant as it is, give --missing ''"
                )
            elif value.startswith('{"ImportId":'):
                raise ValueError(
                    f"{row.place}: this row and the one above are Qualtrics' headers; delete both"
                )
        for field in ("variant", "wording"):  # as when cells were merged
            if self._is_filled.setdefault(field, filled := bool(values.get(field))) != filled:
                raise ValueError(
                    f"{row.place}: `{field}` is empty in some rows and not in others; fill it in"
                )

    def _status_and_text(self, row: Row, values: Mapping[str, str]) -> tuple[str, str]:
        if "text" not in values and "label" not in values:
            raise self._lacks(row, "text")
        if values.get("text") and values.get("label"):
            raise ValueError(
                f"{row.place}: it has both a `text` and a `label`. Say which counts, with "
                "--columns text=text or --columns label=label"
            )
        if (status := values.get("status", "").lower() or "ok") not in _STATUSES:
            raise ValueError(
                f"{row.place}: the status `{status:.80}` must be one of {', '.join(_STATUSES)}"
            )
        if values.get("label") and status == "ok":
            return READY_LABEL, values["label"]
        return status, values.get("text", "")

    def _lacks(self, row: Row, column: str) -> ValueError:
        field = next((f for f, c in self._columns.items() if c == column), column)
        wanted = "`text` or `label`" if column == "text" else f"`{column}`"
        for_all = f", or give --{field} for all rows" if field in NEEDED else ""
        return ValueError(
            f"{row.place}: it has no {wanted}, only {', '.join(filter(None, row.cells)):.200}. "
            f"Name the column with --columns {field}=NAME{for_all}"
        )


def _wording(row: Row, text: str | None) -> int:
    try:
        if 0 <= (wording := int(whole_number(text)) if text else 0) <= MAX_WORDINGS:
            return wording
    except ValueError:
        pass
    raise ValueError(
        f"{row.place}: the wording `{text:.80}` must be a number from 0 to {MAX_WORDINGS:,}"
    )
