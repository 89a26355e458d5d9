"""The rows of a file to import, as replies. Faults raise ValueError, which names the row."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from pipeline.config.fields import suggestion, whole_number
from pipeline.operations import inspect_logs, repeats, survey_headers
from pipeline.operations.statuses import StatusColumn
from pipeline.study.row_files import Row, file_rows, first_rows
from pipeline.study.scenario import MAX_WORDINGS
from pipeline.text import counted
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
_MOST_HEADER_ROWS = 10


@dataclass(frozen=True)
class ImportOptions:
    """How the user says that a file is to be read."""

    columns: Mapping[str, str]  # The file's name for a field, or "" to ignore the field.
    for_all: Mapping[str, str | None]  # Values that hold for every row.
    missing: str | None = None  # The text that stands for no value.
    header_rows: int | None = None  # It counts the row of column names.
    normal_ends: Collection[str] = ()  # More stop reasons that end a whole reply in a log.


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
    """The replies in a file. Once they are all read, `notes` says how the file was understood."""

    def __init__(self, path: Path, options: ImportOptions) -> None:
        self._path, self._options, self._missing = path, options, options.missing
        self._is_log = path.suffix.lower() in inspect_logs.SUFFIXES
        self._check_options()
        self._given = {f: name.strip() for f, name in options.for_all.items() if name is not None}
        self._is_filled: dict[str, bool] = {}
        self.notes: list[str] = []
        named = {field: column_name(column) for field, column in options.columns.items()}
        usual = {field: field for field in FIELDS}
        if self._is_log and not named.get("label"):
            del usual["label"]
        for field, other in (("text", "label"), ("label", "text")):
            if named.get(field):
                usual.pop(other, None)
        usual = {field: column for field, column in usual.items() if column not in named.values()}
        self._columns = {f: c for f, c in (usual | named).items() if c and f not in self._given}
        self._needed = {c: f for f, c in self._columns.items() if f in NEEDED or f in named}
        self._reply_columns = [c for f, c in self._columns.items() if f in ("text", "label")]
        status_column = self._columns.pop("status", "")
        is_status_guessed = status_column and "status" not in named and not self._is_log
        self._status = StatusColumn(None if is_status_guessed else status_column, self._missing)

    def _check_options(self) -> None:
        options = self._options
        for field in options.columns:
            if field not in FIELDS:
                known = suggestion(field, list(FIELDS))
                raise ValueError(f"--columns: `{field}` is unknown; {known}")
        if options.header_rows not in (None, *range(1, _MOST_HEADER_ROWS + 1)):
            raise ValueError(f"--header-rows must be a number from 1 to {_MOST_HEADER_ROWS}")
        if self._is_log and options.header_rows is not None:
            raise ValueError("An inspect_ai log has no header rows; leave out --header-rows")
        if options.normal_ends and not self._is_log:
            raise ValueError("--normal-ends is only for an inspect_ai log; leave it out")

    def __iter__(self) -> Iterator[Reply]:
        if not self._path.is_file():
            raise ValueError(f"{self._path}: there is no such file")
        if self._is_log:
            rows = inspect_logs.log_rows(self._path, self._options.normal_ends, self.notes)
        else:
            rows = self._with_one_reply_each(self._rows_below_headers())
        yield from map(self._reply, rows)
        self.notes += self._status.notes()

    def _rows_below_headers(self) -> Iterator[Row]:
        # A sheet's header is found by all the names, and `_reply` explains one that lacks some.
        columns = [*self._columns.values(), *self._status.columns]
        first = first_rows(self._path, columns, survey_headers.ROWS_COMPARED)
        rows = file_rows(self._path, (), columns, are_records=True)
        if self._options.header_rows is None:
            count = survey_headers.extra_header_rows(first, self._reply_columns)
        else:
            count = self._options.header_rows - 1
        headers = list(islice(rows, count))
        self.notes += [f"{row.place} is a header, so it was left out." for row in headers]
        if first and {"doc_id", "resps"} <= set(first[0].cells) and self._reply_columns:
            rows = repeats.harness_rows(rows, self._reply_columns[0])
        # Two exports that were joined into one file each have these headers.
        header_cells = [row.cells for row in headers if len(row.cells) > 1]
        return (row for row in rows if row.cells not in header_cells)

    def _with_one_reply_each(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Yield a row for each entry of a list of replies, and any other row as it is."""
        lists = printed_lists = plain_texts = 0
        for row in rows:
            listed = [c for c in self._reply_columns if isinstance(row.cells.get(c), list)]
            if listed:
                lists += 1
                for reply in repeats.listed_replies(row, listed[0]):
                    yield row._replace(cells=row.cells | {listed[0]: reply})
                continue
            # One reply may well be a list, so a sheet is in doubt only if all of them are.
            if row.separator and not plain_texts:
                text = "".join(row.text(column) for column in self._reply_columns)
                if repeats.PRINTED_LIST.fullmatch(text):
                    printed_lists += 1
                elif text:
                    plain_texts += 1
            yield row
        if printed_lists and not plain_texts:
            raise ValueError(
                f"{self._path}: every reply is written as a list, which in a sheet may be one "
                "reply or several. Save the file as JSON Lines or Parquet, which tell them apart"
            )
        if lists:
            self.notes.append(
                f"Each entry of a list was imported as one reply, in {counted(lists, 'row')}."
            )

    def _reply(self, row: Row) -> Reply:
        for column, field in self._needed.items():
            if column not in row.cells:
                raise self._lacks(row, column, field)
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
            elif survey_headers.IMPORT_ID.match(value):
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
            raise self._lacks(row, self._columns.get("text", "text"), "text")
        if values.get("text") and values.get("label"):
            raise ValueError(
                f"{row.place}: it has both a `text` and a `label`. Say which counts, with "
                "--columns text=text or --columns label=label"
            )
        status = self._status.status_of(row)
        if values.get("label") and status == "ok":
            return READY_LABEL, values["label"]
        return status, values.get("text", "")

    def _lacks(self, row: Row, column: str, field: str) -> ValueError:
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
