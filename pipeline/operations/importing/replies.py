"""Reads a file to import, and turns each of its rows into a reply.

A field is something that a reply has, such as its model or its text. A column is where the file
keeps a field. A sheet is a CSV or TSV file, in which no value has a type. Every fault raises a
ValueError that names the row. docs/reference/store.md lists the fields.

A reply's `cell` is its model, scenario and variant, whereas a row's `cells` are its values by
column. A label is an answer that is imported as it is, and a text is a reply that is yet to be read.
An item is one case of a scenario, and a wording is one way of phrasing its prompt.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from pipeline.config.fields import parse_whole_number, suggestion
from pipeline.operations import Location, NameList, StudyInput
from pipeline.operations.importing import inspect_logs, reply_lists, survey_headers
from pipeline.operations.importing.status_column import USUAL_STATUS_COLUMNS, StatusReader
from pipeline.study.file.rows import MISSING_MARKERS, FileRow, read_first_rows, read_rows
from pipeline.study.file.scenario import MAX_WORDINGS
from storage.layout import CellKey
from storage.prompts import PromptGroupKey
from storage.schema import LABELLED_STATUS
from storage.sheets import column_name

_REQUIRED_FIELDS = ("model", "scenario", "role")
_ANSWER_FIELDS = ("text", "label")
_FIELDS = (
    *_REQUIRED_FIELDS,
    *("variant", "text", "label", "item", "wording", "reasoning", "input", "status"),
)
_ROLE_BY_SPELLING = {"actor": "actor", "mentalizer": "mentalizer", "mentaliser": "mentalizer"}
_MAX_HEADER_ROWS = 10


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """Which file to import, into which store, and how the user says that it is to be read."""

    file: Location  # CSV, TSV, JSON Lines, Parquet or an inspect_ai log.
    out: Location  # The store, new or not.
    study: StudyInput | None = None  # It says how each scenario's answers are read.
    # The file's column for a field, or "" to ignore the field.
    columns: Mapping[str, str] = field(default_factory=dict)
    # Each of these four holds for all rows, in place of a column.
    model: str | None = None
    scenario: str | None = None
    variant: str | None = None
    role: str | None = None
    missing: str | None = None  # The text that stands for no value.
    header_rows: int | None = None  # This count includes the row of column names.
    # For an inspect_ai log, the unclear stop reasons, such as "unknown", that end a whole reply.
    normal_ends: NameList | None = None

    def fixed_values(self) -> dict[str, str]:
        """Return the value of each field that is given for all rows."""
        given = {
            "model": self.model,
            "scenario": self.scenario,
            "variant": self.variant,
            "role": self.role,
        }
        return {name: value.strip() for name, value in given.items() if value is not None}

    def normal_stop_reasons(self) -> list[str]:
        """Return `normal_ends` as a list of single stop reasons."""
        if self.normal_ends is None:
            return []
        arguments = [self.normal_ends] if isinstance(self.normal_ends, str) else self.normal_ends
        return [reason.strip() for argument in arguments for reason in argument.split(",")]


class ImportedReply(NamedTuple):
    """One reply from the file."""

    place: str  # The file and row, for messages.
    cell: CellKey  # Its model, scenario and variant.
    role: str
    group_key: PromptGroupKey  # Its item and wording.
    status: str  # How it ended, or LABELLED_STATUS if `text` is an answer that needs no reading.
    text: str
    reasoning: str
    prompt: str  # It is empty if the file does not have it.
    may_use_decimal_commas: bool  # It is from a sheet whose separator is not a comma.


class ReplyFile:
    """An iterable of a file's replies. After the last one, `notes` says how it was understood."""

    def __init__(self, path: Path, options: ImportOptions) -> None:
        self._path = path
        self._options = options
        self._is_inspect_log = path.suffix.lower() in inspect_logs.SUFFIXES
        _check_options(options, is_inspect_log=self._is_inspect_log)
        self.notes: list[str] = []
        self._fixed_values = options.fixed_values()
        # Whether the first row fills in `variant`, and `wording`. Every other row must do likewise.
        self._first_row_has: dict[str, bool] = {}

        self._column_by_field = _choose_columns(options, is_inspect_log=self._is_inspect_log)
        # Every row must have these columns: the required fields', and any that the user named.
        self._required_field_by_column = {
            column: name
            for name, column in self._column_by_field.items()
            if name in _REQUIRED_FIELDS or name in options.columns
        }
        self._answer_columns = [
            column for name, column in self._column_by_field.items() if name in _ANSWER_FIELDS
        ]
        # The status has a reader of its own, so its column is taken out of the others.
        status_column = self._column_by_field.pop("status", None)
        self._status = self._make_status_reader(status_column)

    def __iter__(self) -> Iterator[ImportedReply]:
        if not self._path.is_file():
            raise ValueError(f"{self._path}: there is no such file")
        if self._is_inspect_log:
            stop_reasons = self._options.normal_stop_reasons()
            rows = inspect_logs.read_log_rows(self._path, stop_reasons, self.notes)
        else:
            rows = reply_lists.expand_reply_lists(
                self._read_data_rows(), self._answer_columns, path=self._path, notes=self.notes
            )
        yield from map(self._parse_row, rows)
        self.notes += self._status.notes()

    def _make_status_reader(self, status_column: str | None) -> StatusReader:
        """Return a reader of the status column, or of all the usual columns if the user named none.

        `status_column` is None if the status is ignored, and every reply then counts as whole.
        """
        missing = self._options.missing
        if status_column is None:
            return StatusReader([], is_required=False, missing=missing)
        if self._is_inspect_log or "status" in self._options.columns:
            return StatusReader([status_column], is_required=True, missing=missing)
        return StatusReader(USUAL_STATUS_COLUMNS, is_required=False, missing=missing)

    def _read_data_rows(self) -> Iterator[FileRow]:
        """Return the file's rows without extra header rows, each of which gets a line in `notes`.

        An lm-evaluation-harness log repeats each document, and those repeats are left out too.
        """
        # A sheet's header row is found by all these names. `_parse_row` reports any that it lacks.
        columns = [*self._column_by_field.values(), *self._status.columns]
        top_rows = read_first_rows(self._path, columns, survey_headers.ROWS_COMPARED)
        rows = read_rows(self._path, needed=(), optional=columns, are_records=True)

        if self._options.header_rows is None:
            extra_count = survey_headers.count_extra_header_rows(top_rows, self._answer_columns)
        else:
            extra_count = self._options.header_rows - 1
        extra_headers = list(islice(rows, extra_count))
        self.notes += [f"{row.place} is a header, so it was left out." for row in extra_headers]

        if top_rows and reply_lists.is_harness_row(top_rows[0]) and self._answer_columns:
            rows = reply_lists.deduplicate_harness_rows(rows, self._answer_columns[0])
        # If two exports were joined into one file, these headers come again further down.
        header_cells = [row.cells for row in extra_headers if len(row.cells) > 1]
        return (row for row in rows if row.cells not in header_cells)

    def _parse_row(self, row: FileRow) -> ImportedReply:
        """Check a row, and return the reply that it holds."""
        values = self._field_values(row)
        role = _ROLE_BY_SPELLING.get(values["role"].lower())
        if role is None:
            raise ValueError(
                f"{row.place}: the role `{values['role']:.80}` must be actor or mentalizer"
            )
        cell = CellKey(
            normalize("NFC", values["model"]),
            normalize("NFC", values["scenario"]),
            normalize("NFC", values.get("variant") or "default"),
        )
        group_key = PromptGroupKey(
            values.get("item") or None, _parse_wording(row, values.get("wording"))
        )
        status, text = self._status_and_text(row, values)
        return ImportedReply(
            place=row.place,
            cell=cell,
            role=role,
            group_key=group_key,
            status=status,
            text=text,
            reasoning=values.get("reasoning", ""),
            prompt=values.get("input", ""),
            may_use_decimal_commas=row.separator not in ("", ","),
        )

    def _field_values(self, row: FileRow) -> dict[str, str]:
        """Return the text of each field that the row has, or that is given for all rows."""
        for column, name in self._required_field_by_column.items():
            if column not in row.cells:
                raise _missing_column_error(row, column, name)
        values = {
            name: row.text(column)
            for name, column in self._column_by_field.items()
            if column in row.cells
        }
        self._clear_missing_values(row, values)
        self._check_filled_like_first_row(row, values)
        values |= self._fixed_values
        for name in _REQUIRED_FIELDS:
            if not values.get(name):
                raise ValueError(f"{row.place}: `{name}` is empty; fill it in, or delete the row")
        return values

    def _clear_missing_values(self, row: FileRow, values: dict[str, str]) -> None:
        """Set each of `values` that equals --missing to "", in place.

        Without that option, refuse a value such as NA in a sheet (only a sheet's rows have a
        separator). Always refuse a header row of Qualtrics that comes among the replies.
        """
        missing = self._options.missing
        for name, value in values.items():
            if value == missing:
                values[name] = ""
            elif value in MISSING_MARKERS and row.separator and missing is None:
                raise ValueError(
                    f"{row.place}: `{value}` may stand for no `{name}`. If so, give --missing "
                    f"'{value}'; if it is meant as it is, give --missing ''"
                )
            elif survey_headers.QUALTRICS_IMPORT_ID.match(value):
                raise ValueError(
                    f"{row.place}: this row and the one above are Qualtrics' headers; delete both"
                )

    def _check_filled_like_first_row(self, row: FileRow, values: Mapping[str, str]) -> None:
        """Refuse a variant or wording that only some rows have, as a sheet's merged cells give.

        The first call records which of the two its row has, and later rows are compared with that.
        """
        for name in ("variant", "wording"):
            is_filled = bool(values.get(name))
            if name not in self._first_row_has:
                self._first_row_has[name] = is_filled
            if is_filled != self._first_row_has[name]:
                raise ValueError(
                    f"{row.place}: `{name}` is empty in some rows and not in others; fill it in"
                )

    def _status_and_text(self, row: FileRow, values: Mapping[str, str]) -> tuple[str, str]:
        """Return how the reply ended and its text, or LABELLED_STATUS and its label."""
        if "text" not in values and "label" not in values:
            raise _missing_column_error(row, self._column_by_field.get("text", "text"), "text")
        if values.get("text") and values.get("label"):
            raise ValueError(
                f"{row.place}: it has both a `text` and a `label`. Say which counts, with "
                "--columns text=text or --columns label=label"
            )
        status = self._status.read(row)
        if values.get("label") and status == "ok":
            return LABELLED_STATUS, values["label"]
        return status, values.get("text", "")


def _check_options(options: ImportOptions, *, is_inspect_log: bool) -> None:
    """Raise ValueError for an option that is invalid, or does not apply to this kind of file."""
    for name in options.columns:
        if name not in _FIELDS:
            raise ValueError(f"--columns: `{name}` is unknown; {suggestion(name, list(_FIELDS))}")
    if options.header_rows is not None:
        if options.header_rows not in range(1, _MAX_HEADER_ROWS + 1):
            raise ValueError(f"--header-rows must be a number from 1 to {_MAX_HEADER_ROWS}")
        if is_inspect_log:
            raise ValueError("An inspect_ai log has no header rows; leave out --header-rows")
    if options.normal_stop_reasons() and not is_inspect_log:
        raise ValueError("--normal-ends is only for an inspect_ai log; leave it out")


def _choose_columns(options: ImportOptions, *, is_inspect_log: bool) -> dict[str, str]:
    """Return the column to read each field from: the user's choice, or the field's own name.

    A field is left out if the user ignores it, or gives its value for all rows.
    """
    named = {name: column_name(column) for name, column in options.columns.items()}
    # Naming the column of `text` or of `label` says that the other field is not the answer. In an
    # inspect_ai log, a `label` in the metadata is not the model's answer either.
    no_default = set()
    if named.get("label"):
        no_default.add("text")
    if named.get("text") or is_inspect_log:
        no_default.add("label")
    defaults = {
        name: name for name in _FIELDS if name not in no_default and name not in named.values()
    }
    fixed_values = options.fixed_values()
    return {
        name: column
        for name, column in (defaults | named).items()
        if column and name not in fixed_values
    }


def _missing_column_error(row: FileRow, column: str, field_name: str) -> ValueError:
    wanted = "`text` or `label`" if column == "text" else f"`{column}`"
    present = ", ".join(filter(None, row.cells))
    advice = f"Name the column with --columns {field_name}=NAME"
    if field_name in _REQUIRED_FIELDS:
        advice += f", or give --{field_name} for all rows"
    return ValueError(f"{row.place}: it has no {wanted}, only {present:.200}. {advice}")


def _parse_wording(row: FileRow, text: str | None) -> int:
    """Return the number of the row's wording, which is 0 if it has none."""
    if not text:
        return 0
    with suppress(ValueError):
        wording = int(parse_whole_number(text))
        if 0 <= wording <= MAX_WORDINGS:
            return wording
    raise ValueError(
        f"{row.place}: the wording `{text:.80}` must be a number from 0 to {MAX_WORDINGS:,}"
    )
