"""What arrived, what failed and what it cost, on its way to the store's one writer."""

import time
from typing import Any

import pyarrow as pa

from pipeline.backends.failure import LOGGED_AS, Failure, Kind
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.local.lines import ScoredLine
from pipeline.sampling.exact_scores import ExactScores
from pipeline.sampling.fairness import Fairness
from pipeline.sampling.ledger import Ledger
from pipeline.sampling.queue import Task
from storage import schema
from storage.layout import CellKey
from storage.runs import ErrorRecord, FailedAttempts, RunRecord, rounded_duration
from storage.writer import Writer

_MOST_REASONS = 20


class Recorder:
    def __init__(self, writer: Writer, catalog: schema.Catalog, run: RunRecord) -> None:
        self.writer, self.catalog, self.run = writer, catalog, run
        self.records = {record.key: record for record in catalog.cells}
        self._errors: dict[tuple[CellKey, str, int | None], ErrorRecord] = {}
        self._failed: dict[object, FailedAttempts] = {}
        self.exact = ExactScores(writer)
        self._catalog_changed = False
        self._lines: list[tuple[Any, ...]] = []
        self.lines_drawn = 0
        self._first_prompts: dict[tuple[str, ...], int] = {}  # by cell and role

    def begin_round(self, tasks: list[Task]) -> None:
        columns = zip(
            zip(*(task.asked for task in tasks), strict=True), schema.JOURNAL.types, strict=False
        )
        self._task_columns = [pa.array(column, kind) for column, kind in columns]
        self._parent_labels = pa.array([task.parent_label for task in tasks], pa.string())
        self._first_prompts = {task.asked[:4]: task.prompt.number for task in reversed(tasks)}
        self.writer.save_run(self.run)  # before any reply, since it says which of them count

    def add_rows(self, rows: pa.Table, turns: list[int]) -> None:
        names = [column.take(rows["task"]) for column in self._task_columns]
        order = [pa.repeat(self.run.id, len(rows)), pa.array(turns, pa.int64())]
        reply = [*rows.columns[:-1], self._parent_labels.take(rows["task"])]
        self.writer.add(pa.table([*names, *reply, *order], schema=schema.JOURNAL))
        self.run.drawn += len(rows)

    def add_line(self, task: Task, line: ScoredLine, served_model: str) -> None:
        place = (*task.cell.key, task.prompt.number, task.prompt.exact_fingerprint, line.position)
        self._lines.append((*place, line.text, line.status, served_model, *line.scores))
        self.lines_drawn += 1

    def log_error(self, task: Task, failure: Failure) -> None:
        key = (task.cell.key, LOGGED_AS[failure.kind], failure.status)
        error = self._errors.setdefault(key, ErrorRecord(*key, failure.message))
        error.count = error.count + 1
        error.last_at = time.time()
        error.message = failure.message

    def log_attempts(self, task: Task, kind: Kind, took_s: float | None, count: int) -> None:
        """Analysis decides by their durations whether these may have depended on the answer."""
        rounded = None if took_s is None else float(rounded_duration(took_s))
        key = (task.asked, kind is Kind.TIMED_OUT, rounded)
        if key not in self._failed:
            self.run.failed.append(self._failed.setdefault(key, FailedAttempts(*key)))
        self._failed[key].count += count

    def add_reason(self, text: str) -> str:
        """For stopping short. It is given back, to be said."""
        if len(self.run.reasons) < _MOST_REASONS and text not in self.run.reasons:
            self.run.reasons.append(text)
        return text

    def add_note(self, task: Task, note: str) -> None:
        notes = self.records[task.cell.key].notes
        if note not in notes:
            notes.append(note)
            self._catalog_changed = True

    def record_distribution(self, task: Task, endpoint: Endpoint) -> None:
        """Record the sampling fields that we chose for the cell, and what we could not choose."""
        record, fields = self.records[task.cell.key], endpoint.default_sampling(task.query)
        if record.default_sampling != fields:
            record.default_sampling = fields
            self._catalog_changed = True
        for note in endpoint.notes(task.query):
            self.add_note(task, note)

    def mark_copied_choices(self, model: str) -> None:
        for record in self.records.values():
            record.has_copied_choices |= record.key.model == model
        self._catalog_changed = True

    def skip(self, cell: CellKey, reason: str) -> None:
        """For a cell with no sample, which then is as if the plan had skipped it."""
        self.catalog.cells.remove(self.records.pop(cell))
        self.catalog.skipped.append((cell, reason))
        self.writer.save_catalog(self.catalog)

    def record_sent(self, task: Task, sent: Any) -> None:
        record, prompt = self.records[task.cell.key], task.prompt
        is_first = prompt.number == self._first_prompts.get(task.asked[:4])
        is_shown = is_first and not (prompt.parent and prompt.role in record.sent)
        if is_shown and record.sent.get(prompt.role) != sent:
            record.sent[prompt.role] = sent
            self._catalog_changed = True

    def save(self, ledger: Ledger, fairness: Fairness, is_last: bool = False) -> None:
        self.save_catalog()  # first, since it says how the replies were drawn
        self.writer.journal()
        fairness.post()
        if self._lines:
            self.writer.save_lines(
                pa.table(list(zip(*self._lines, strict=True)), schema=schema.LINES)
            )
            self._lines = []
        self.exact.save(at_once=is_last)
        self.save_run(ledger)

    def save_catalog(self) -> None:
        """If it has changed."""
        if self._catalog_changed:
            self.writer.save_catalog(self.catalog)
            self._catalog_changed = False

    def save_run(self, ledger: Ledger | None = None) -> None:
        covered = ledger.post() if ledger else 0.0
        self.run.errors, self.run.updated_at = list(self._errors.values()), time.time()
        self.writer.save_run(self.run)
        if ledger:
            ledger.written(covered)
