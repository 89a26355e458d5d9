"""Reads how each imported reply ended, such as whole or truncated, from its status columns."""

from collections.abc import Sequence
from unicodedata import normalize

from pipeline.backends.providers.finish_reasons import STATUS_BY_FINISH
from pipeline.study.file.rows import FileRow

USUAL_STATUS_COLUMNS = ("status", "finish_reason", "finishreason", "stop_reason", "stopreason")
_STATUSES = ("ok", "truncated", "refused", "blocked", "failed")
_STATUS_BY_SPELLING = {
    **STATUS_BY_FINISH,  # The providers' own finish reasons.
    **{status: status for status in _STATUSES},
    "success": "ok",
    "completed": "ok",
    "incomplete": "truncated",
    "timeout": "failed",
}
_MAX_EXAMPLES = 5  # How many of an ignored column's values its note quotes.
_MAX_EXAMPLE_LENGTH = 80


class StatusReader:
    """Reads each row's status from some columns. With no columns, every reply is `ok`.

    If the columns are required, every value must be a status. Otherwise a column that holds no
    status at all, as a survey's `Status` does, is ignored with a note. `missing` is the text that
    stands for no value.
    """

    def __init__(self, columns: Sequence[str], *, is_required: bool, missing: str | None) -> None:
        self.columns = columns
        self._is_required = is_required
        self._missing = missing
        self._columns_with_statuses: set[str] = set()
        # By column, the first few values that are not statuses, each with the place of its row.
        self._unknown_values: dict[str, dict[str, str]] = {}

    def read(self, row: FileRow) -> str:
        """Return the row's first status that is not `ok`, or else `ok`.

        Raise ValueError if a column mixes statuses with other values, counting the earlier rows.
        """
        row_status = "ok"
        for column in self.columns:
            if column in row.cells:
                status = self._read_column(row, column)  # Every column is checked.
                if row_status == "ok":
                    row_status = status
        return row_status

    def notes(self) -> list[str]:
        """Return a sentence about each column that was ignored."""
        return [
            f"The column `{column}` does not say how replies ended, so it was ignored. It has "
            f"values such as {', '.join(values)}."
            for column, values in self._unknown_values.items()
            if values
        ]

    def _read_column(self, row: FileRow, column: str) -> str:
        """Return the status in one column, which is `ok` if the column is empty or ignored.

        It also records whether the value was a status, for later rows and for `notes`. Raise
        ValueError once a column that is required, or has held a status, has held anything else.
        """
        text = _status_text(row, column)
        if not text or text == self._missing:
            return "ok"
        status = _parse_status(text)
        unknown_values = self._unknown_values.setdefault(column, {})
        if status is not None:
            self._columns_with_statuses.add(column)
        elif len(unknown_values) < _MAX_EXAMPLES:
            unknown_values.setdefault(text[:_MAX_EXAMPLE_LENGTH], row.place)

        must_hold_statuses = self._is_required or column in self._columns_with_statuses
        if unknown_values and must_hold_statuses:
            value, place = next(iter(unknown_values.items()))
            raise ValueError(
                f"{place}: the status `{value}` must be one of {', '.join(_STATUSES)}. If the "
                f"column `{column}` does not say how replies ended, give --columns status="
            )
        return status or "ok"


def _status_text(row: FileRow, column: str) -> str:
    """Return the row's value in a status column, as text.

    A row with several replies may list a status for each. Raise ValueError unless they all agree.
    """
    value = row.cells[column]
    if isinstance(value, list) and value:
        statuses = {_parse_status(str(entry)) for entry in value}
        if None not in statuses:
            if len(statuses) > 1:
                raise ValueError(
                    f"{row.place}: its replies ended in different ways; give a row for each reply"
                )
            value = value[0]
    if isinstance(value, list | dict | bytes):
        return str(value)
    return row.as_text(value, column)


def _parse_status(text: str) -> str | None:
    """Return the status that this text is a spelling of, or None."""
    return _STATUS_BY_SPELLING.get(normalize("NFKC", text).lower().rstrip("."))
