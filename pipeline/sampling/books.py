"""The driver's books: what arrived, what failed and what it cost, on their way to the store."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from pipeline.backends.protocol import Failure, Verdict
from pipeline.sampling.budget import Ledger
from pipeline.sampling.messages import Outcome
from pipeline.sampling.streams import Stream
from pipeline.terminal import warn
from storage import schema
from storage.layout import CellKey
from storage.writer import Writer

_ScoreKey = tuple[CellKey, str, int]


class Books:
    def __init__(
        self,
        writer: Writer,
        catalog: schema.Catalog,
        run: schema.RunRecord,
        streams: Sequence[Stream],
        ledger: Ledger,
    ) -> None:
        self.writer, self.run, self.streams, self.ledger = writer, run, streams, ledger
        self.drawn: Counter[str] = Counter()
        self._catalog = catalog
        self._records = {record.key: record for record in catalog.cells}
        self._errors = {(error.cell, error.kind, error.status): error for error in run.errors}
        self._abandoned: Counter[CellKey] = Counter(dict(run.abandoned))
        self._scores = stored_scores(writer.store.exact_scores())
        self._catalog_changed = self._scores_changed = False
        names = [(*stream.cell.key, stream.role) for stream in streams]
        self._names = [pa.array(column, pa.string()) for column in zip(*names, strict=True)]

    def add_rows(self, rows: pa.Table) -> None:
        names = [column.take(rows["stream"]) for column in self._names]
        self.writer.add(pa.table([*names, *rows.columns[:-1]], schema=schema.JOURNAL))
        self.run.drawn += len(rows)

    def settle(self, stream: Stream, outcome: Outcome) -> None:
        stream.settle(len(outcome.stored), outcome.released)
        self.ledger.settle(stream, outcome)
        self.drawn[stream.cell.model.name] += len(outcome.stored)
        if outcome.abandoned:
            self._abandoned[stream.cell.key] += outcome.abandoned
        for _, failure in outcome.failures:
            self.log_error(stream.cell.key, failure)
        if outcome.note:
            self.add_note(stream, outcome.note)
        if outcome.sent:
            self.record_sent(stream, outcome.sent)

    def log_error(self, cell: CellKey, failure: Failure) -> None:
        key = (cell, failure.verdict.value, failure.status)
        error = self._errors.setdefault(key, schema.ErrorRecord(*key, failure.message))
        error.count, error.last_at, error.message = error.count + 1, time.time(), failure.message

    def fail(self, streams: Iterable[Stream], subject: object, reason: object) -> None:
        """Stop these streams for the rest of this sweep, with one message."""
        if stopping := [stream for stream in streams if not stream.failed]:
            warn(f"Stopped {subject}: {reason}")
        for stream in stopping:
            stream.failed = True

    def fail_for(self, stream: Stream, failure: Failure) -> None:
        cell = stream.cell
        if failure.verdict is Verdict.MODEL:
            self.fail(
                (s for s in self.streams if s.cell.model is cell.model), cell.key.model, failure
            )
        else:
            self.fail((s for s in self.streams if s.cell is cell), cell.key, failure)

    def add_note(self, stream: Stream, note: str) -> None:
        notes = self._records[stream.cell.key].notes
        if note not in notes:
            notes.append(note)
            self._catalog_changed = True

    def record_sent(self, stream: Stream, sent: Any) -> None:
        record = self._records[stream.cell.key]
        if stream.rotation == 0 and record.sent.get(stream.role) != sent:
            record.sent[stream.role] = sent
            self._catalog_changed = True

    def lacks_scores(self, stream: Stream) -> bool:
        return lacks_scores(self._scores, stream)

    def add_scores(self, stream: Stream, probabilities: list[float]) -> None:
        cell = stream.cell
        place = cell.key._asdict() | {"role": stream.role, "rotation": stream.rotation}
        self._scores[cell.key, stream.role, stream.rotation] = [
            place | {"option": option, "probability": p, "fingerprint": cell.exact_fingerprint}
            for option, p in zip(cell.scenario.options, probabilities, strict=True)
        ]
        self._scores_changed = True

    def save(self, in_flight: Counter[CellKey]) -> None:
        self.writer.journal()
        if self._scores_changed:
            rows = [row for rows in self._scores.values() for row in rows]
            self.writer.save_exact(pa.Table.from_pylist(rows, schema.EXACT))
            self._scores_changed = False
        if self._catalog_changed:
            self.writer.save_catalog(self._catalog)
            self._catalog_changed = False
        self.run.abandoned = list((self._abandoned + in_flight).items())
        self.save_run()

    def save_run(self) -> None:
        covered = self.ledger.post()
        self.run.errors, self.run.updated_at = list(self._errors.values()), time.time()
        self.writer.save_run(self.run)
        self.ledger.written(covered)


def stored_scores(table: pa.Table) -> dict[_ScoreKey, list[dict[str, Any]]]:
    scores = defaultdict(list)
    for row in table.to_pylist():
        cell = CellKey(row["model"], row["scenario"], row["variant"])
        scores[cell, row["role"], row["rotation"]].append(row)
    return dict(scores)


def lacks_scores(scores: dict[_ScoreKey, list[dict[str, Any]]], stream: Stream) -> bool:
    wanted = stream.cell.exact_fingerprint
    stored = scores.get((stream.cell.key, stream.role, stream.rotation))
    return wanted is not None and (not stored or stored[0]["fingerprint"] != wanted)
