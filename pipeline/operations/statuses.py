"""Reading how each imported reply ended from the file's `status` column."""

from unicodedata import normalize

from pipeline.backends.hosted.finishes import STATUS_BY_FINISH
from pipeline.study.row_files import Row

STATUSES = ("ok", "truncated", "refused", "blocked", "failed")
USUAL_COLUMNS = ("status", "finish_reason", "finishreason", "stop_reason", "stopreason")
_SPELLINGS = (
    STATUS_BY_FINISH
    | {status: status for status in STATUSES}
    | {
        "success": "ok",
        "completed": "ok",
        "incomplete": "truncated",
        "timeout": "failed",
    }
)
_MOST_LISTED = 5


class StatusColumn:
    """A column that the user did not name is ignored if it holds no status, as a survey's does."""

    def __init__(self, column: str | None, missing: str | None) -> None:
        """With no `column` the usual ones are tried, and with an empty one every reply is `ok`."""
        self._is_named = column is not None
        self.columns = USUAL_COLUMNS if column is None else tuple(filter(None, [column]))
        self._missing = missing
        self._has_statuses: set[str] = set()
        self._other_values: dict[str, dict[str, str]] = {}  # The place of each, by column.

    def status_of(self, row: Row) -> str:
        """Raise ValueError if a column mixes statuses with other values."""
        status = "ok"
        for column in self.columns:
            if column in row.cells and (found := self._status_in(row, column)) != "ok":
                status = found if status == "ok" else status
        return status

    def _status_in(self, row: Row, column: str) -> str:
        value = row.cells[column]
        if isinstance(value, list) and value and all(_status_named(str(one)) for one in value):
            if len({_status_named(str(one)) for one in value}) > 1:
                raise ValueError(
                    f"{row.place}: its replies ended in different ways; give a row for each reply"
                )
            value = value[0]
        text = str(value) if isinstance(value, list | dict | bytes) else row.as_text(value, column)
        if not text or text == self._missing:
            return "ok"
        status = _status_named(text)
        others = self._other_values.setdefault(column, {})
        if status:
            self._has_statuses.add(column)
        elif len(others) < _MOST_LISTED:
            others.setdefault(text[:80], row.place)
        if others and (self._is_named or column in self._has_statuses):
            other, place = next(iter(others.items()))
            raise ValueError(
                f"{place}: the status `{other}` must be one of {', '.join(STATUSES)}. If the "
                f"column `{column}` does not say how replies ended, give --columns status="
            )
        return status or "ok"

    def notes(self) -> list[str]:
        return [
            f"The column `{column}` does not say how replies ended, so it was ignored. It has "
            f"values such as {', '.join(others)}."
            for column, others in self._other_values.items()
            if others
        ]


def _status_named(text: str) -> str | None:
    return _SPELLINGS.get(normalize("NFKC", text).lower().rstrip("."))
