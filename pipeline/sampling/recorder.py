"""Taking a sweep's results to the store's one writer, and saving them in a safe order.

Replies go to the journal, scores to their own files, notes about cells to the catalog, and spend
and failures to the sweep's run record.

The journal holds new replies until they are compacted into the sample files. The catalog has a
record for each cell (one model, scenario and variant). A task is the work that one prompt lacks,
and a round draws one queue of tasks. A sequence number is a reply's place in the order of dispatch.
"Exact scores" are the computed probabilities of a prompt's options.
"""

import time
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.local.likelihood import ScoredCompletion
from pipeline.sampling.attempts import AttemptLog
from pipeline.sampling.censoring import Censor
from pipeline.sampling.ledger import Ledger
from pipeline.sampling.queue import Task, TaskKind, make_query
from pipeline.study.plan.cell import Cell
from storage import schema
from storage.catalog import Catalog
from storage.judgements import is_judgement
from storage.layout import CellKey
from storage.prompts import FullPromptKey
from storage.runs import RunRecord
from storage.writer import Writer

_MOST_STOP_REASONS = 20
_PROMPT_KEY_LENGTH = 5  # model, scenario, variant, role and prompt number
# The file of exact scores is written whole, so writing it is held to this share of the time.
_EXACT_SAVING_SHARE = 1 / 20


class Recorder:
    """Holds one sweep's results until they are saved. Most methods write nothing by themselves."""

    def __init__(self, writer: Writer, catalog: Catalog, run: RunRecord) -> None:
        """`run` is this sweep's record, and `catalog` the store's. Both are changed in place.

        This reads the store's exact scores into memory, and writes nothing.
        """
        self.writer = writer
        self.catalog = catalog
        self.run = run
        self.records = {record.key: record for record in catalog.cells}
        self.attempts = AttemptLog(run)  # writes each call's cost and failure into `run`
        self.exact_scores = ExactScoreFile(writer)
        self.completions_scored = 0  # short answers that were scored by their likelihood
        self.points_scored = 0  # along replies, for their trajectories
        # Set when a server is found to answer a request for n replies with n copies of one.
        # `Sampler` (sampler.py) then moves the copies out of the samples, and clears this.
        self.has_new_copied_choices = False
        self._catalog_changed = False
        self._unsaved_completions: list[tuple[Any, ...]] = []
        self._unsaved_points: list[tuple[int, list[float]]] = []
        # `begin_round` fills these three. The first two have an entry for each task, at its id:
        # the parts of its prompt's key, and the answer read from the reply that its prompt quotes.
        self._prompt_key_columns: list[pa.Array] = []
        self._parent_labels = pa.array([], pa.string())
        # By cell and role, the prompt whose request `record_request` keeps as an example.
        self._first_prompt_numbers: dict[tuple[CellKey, str], int] = {}

    def begin_round(self, tasks: list[Task]) -> None:
        """Prepare to take replies for these tasks, and save the run's record.

        The tasks must be the whole of a work queue, since they are looked up by position.
        """
        key_parts = zip(*(task.prompt_key for task in tasks), strict=True)
        key_types = schema.JOURNAL.types[:_PROMPT_KEY_LENGTH]
        self._prompt_key_columns = [
            pa.array(values, key_type)
            for values, key_type in zip(key_parts, key_types, strict=True)
        ]
        self._parent_labels = pa.array([task.derived_from for task in tasks], pa.string())
        self._first_prompt_numbers = {}
        for task in tasks:
            cell_and_role = (task.cell.key, task.prompt.role)
            self._first_prompt_numbers.setdefault(cell_and_role, task.prompt.number)
        # The run's record says which of its replies count, so it is saved before any of them.
        self.writer.save_run(self.run)

    def add_replies(self, rows: pa.Table, sequence_numbers: list[int]) -> None:
        """Queue a worker's rows for the journal, with each task id replaced by its prompt key."""
        task_ids = rows["task"]
        # These are in the order of `schema.JOURNAL`.
        columns = [
            *(column.take(task_ids) for column in self._prompt_key_columns),
            *rows.drop_columns("task").columns,
            self._parent_labels.take(task_ids),
            pa.repeat(self.run.id, len(rows)),
            pa.array(sequence_numbers, pa.int64()),
        ]
        entry = pa.table(columns, schema=schema.JOURNAL)
        self.writer.add(entry)
        judgements = int(is_judgement(entry).sum())
        self.run.judged += judgements
        self.run.drawn += len(rows) - judgements

    def add_refused_judgement(self, task: Task) -> None:
        """Record that a judge's model will not take this task's prompt. The next sweep tries again."""
        if task.request_key is not None:
            self.run.refused_judgements.append(task.request_key.request)

    def add_option_scores(self, task: Task, probabilities: list[float]) -> None:
        """Hold the probabilities of a task's options, in their order, for the next save."""
        if task.point is None:
            self.exact_scores.add(task, probabilities)
        else:
            self._unsaved_points.append((task.point.request, probabilities))
            self.points_scored += 1

    def add_scored_completion(
        self, task: Task, completion: ScoredCompletion, served_model: str
    ) -> None:
        """Hold a likelihood-scored answer for the next save, as a row of `schema.LINES`."""
        prompt = task.prompt
        identity = (
            *task.cell.key,
            prompt.number,
            prompt.exact_fingerprint,
            completion.sample_index,
        )
        content = (completion.text, completion.status, served_model, *completion.scores)
        self._unsaved_completions.append((*identity, *content))
        self.completions_scored += 1

    def add_stop_reason(self, reason: str) -> None:
        """Record a reason why the sweep will end short, for `mindread status` and the report."""
        if len(self.run.reasons) < _MOST_STOP_REASONS and reason not in self.run.reasons:
            self.run.reasons.append(reason)

    def add_note(self, cell: CellKey, note: str) -> None:
        """Add a note that the tables will show beside the cell, unless it is there already."""
        if cell not in self.records:  # it is a judge's
            return
        notes = self.records[cell].notes
        if note not in notes:
            notes.append(note)
            self._catalog_changed = True

    def record_default_sampling(self, cell: Cell, endpoint: Endpoint) -> None:
        """Record the sampling fields that are sent for the cell though the study does not set them.

        The endpoint's notes about the cell's requests are added to the cell too.
        """
        if cell.key not in self.records:  # it is a judge's
            return
        query = make_query(cell.settings, messages=[])
        record = self.records[cell.key]
        fields = endpoint.default_sampling(query)
        if record.default_sampling != fields:
            record.default_sampling = fields
            self._catalog_changed = True
        for note in endpoint.notes(query):
            self.add_note(cell.key, note)

    def record_request(self, task: Task, request: Any) -> None:
        """Keep the request as it was sent, if it is the example for its cell and role.

        The example is the role's first prompt in this round. If that prompt quotes a reply, each of
        its requests differs, and the first to be sent is kept.
        """
        if task.kind is TaskKind.JUDGE or task.point is not None:
            return
        record = self.records[task.cell.key]
        sent = record.sent if task.kind is TaskKind.SAMPLE else record.sent_for_scores
        role = task.prompt.role
        if task.prompt.number != self._first_prompt_numbers.get((task.cell.key, role)):
            return
        if task.prompt.parent_role and role in sent:
            return
        if sent.get(role) != request:
            sent[role] = request
            self._catalog_changed = True

    def mark_copied_choices(self, model: str) -> None:
        """Record that this model's server answers a request for n choices with n copies of one."""
        for record in self.records.values():
            if record.key.model == model:
                record.has_copied_choices = True
        self.has_new_copied_choices = True
        self._catalog_changed = True

    def skip_cell(self, cell: CellKey, reason: str) -> None:
        """Move a cell that has no samples to the catalog's skipped cells, and save the catalog."""
        self.catalog.cells.remove(self.records.pop(cell))
        self.catalog.skipped.append((cell, reason))
        self.writer.save_catalog(self.catalog)

    def save_all(self, ledger: Ledger, censor: Censor, is_last: bool = False) -> None:
        """Save everything that has arrived. `is_last` is for the last save of a round."""
        # The catalog goes first, since it says how the replies were drawn.
        self.save_catalog_if_changed()
        self.writer.journal()
        # This notes which replies would not count if the sweep were killed now.
        censor.update_run_record()
        if self._unsaved_completions:
            columns = list(zip(*self._unsaved_completions, strict=True))
            self.writer.save_completions(pa.table(columns, schema=schema.LINES))
            self._unsaved_completions = []
        if self._unsaved_points:
            columns = list(zip(*self._unsaved_points, strict=True))
            self.writer.save_trajectory_points(pa.table(columns, schema=schema.TRAJECTORIES))
            self._unsaved_points = []
        self.exact_scores.save(at_once=is_last)
        self.save_run(ledger)

    def save_catalog_if_changed(self) -> None:
        if self._catalog_changed:
            self.writer.save_catalog(self.catalog)
            self._catalog_changed = False

    def save_run(self, ledger: Ledger | None = None) -> None:
        """Save the sweep's run record. With a ledger, it reserves the cost of all calls now out."""
        self.run.updated_at = time.time()
        if ledger is None:
            self.writer.save_run(self.run)
            return
        covered_usd = ledger.post_reservations()
        self.writer.save_run(self.run)
        ledger.mark_saved(covered_usd)


class _PromptScores(NamedTuple):
    """One prompt's exact scores: the columns of the stored table that follow the prompt key."""

    rotation: int  # which order the prompt shows its options in
    options: list[str]
    probabilities: list[float]
    fingerprint: str | None  # of the inputs that they were made from


class ExactScoreFile:
    """The store's table of each option's probability, held in memory while a sweep adds to it."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        by_prompt = (
            pl.DataFrame(writer.store.exact_scores())
            .group_by(schema.EXACT.names[:_PROMPT_KEY_LENGTH], maintain_order=True)
            .agg(pl.first("rotation"), "option", "probability", pl.first("fingerprint"))
        )
        self._scores: dict[FullPromptKey, _PromptScores] = {
            row[:_PROMPT_KEY_LENGTH]: _PromptScores(*row[_PROMPT_KEY_LENGTH:])
            for row in by_prompt.iter_rows()
        }
        self._has_changed = False
        self._next_save_at = 0.0

    def fingerprints(self) -> dict[FullPromptKey, str | None]:
        """Return the fingerprint of each scored prompt's inputs, by prompt key."""
        return {prompt_key: scores.fingerprint for prompt_key, scores in self._scores.items()}

    def add(self, task: Task, probabilities: list[float]) -> None:
        """Add or replace the scores of the task's prompt, given in the order of its options."""
        prompt = task.prompt
        self._scores[task.prompt_key] = _PromptScores(
            prompt.rotation, task.options, probabilities, prompt.exact_fingerprint
        )
        self._has_changed = True

    def save(self, at_once: bool) -> None:
        """Write the table if it has changed. Unless `at_once`, skip a save that is not yet due."""
        began = time.monotonic()
        if not self._has_changed or (began < self._next_save_at and not at_once):
            return
        list_columns = ["option", "probability"]
        column_types = dict(pl.DataFrame(schema.EXACT.empty_table()).schema)
        for name in list_columns:
            column_types[name] = pl.List(column_types[name])
        rows = [(*prompt_key, *scores) for prompt_key, scores in self._scores.items()]
        table = pl.DataFrame(rows, column_types, orient="row").explode(list_columns)
        self._writer.save_exact(table.to_arrow().cast(schema.EXACT))
        self._has_changed = False
        self._next_save_at = began + (time.monotonic() - began) / _EXACT_SAVING_SHARE
