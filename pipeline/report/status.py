"""The text of `mindread status`: a store's progress, open batches, spend and errors.

A cell is one model, scenario and variant. A run is the record that one sweep or one batch leaves.
A drop is a set of replies that `mindread drop` took out. A sample's index is its number among the
samples of its prompt.
"""

import time
from collections import Counter
from typing import NamedTuple

import polars as pl

from pipeline.analysis.labels.judgements import JUDGED_COLUMNS, NOT_YET_JUDGED, Judgements
from pipeline.analysis.trajectory_points import TRAJECTORY_COLUMNS, traced_replies
from pipeline.report.terminal import table_text
from pipeline.report.unfinished import explain_unfinished, is_still_running
from pipeline.study.reconcile.view import StoreView
from pipeline.text import duration, spend_text
from storage.catalog import CellRecord, JudgeRecord
from storage.completions import read_completions
from storage.layout import ASIDE, CellKey
from storage.reader import Store
from storage.runs import RunRecord, last_sweep, open_batches, total_spend
from storage.trajectories import read_points

_MAX_MESSAGE_LENGTH = 100  # How many characters of an error's message are shown.


class _CellProgress(NamedTuple):
    record: CellRecord
    done: int  # Its stored samples, including any beyond those planned.
    missing: int  # Its planned samples that are not stored.


class _JudgeProgress(NamedTuple):
    """A count of the replies that one judge applies to."""

    judge: JudgeRecord
    labelled: int
    unlabelled: int  # There was nothing to judge, or its own reply could not be read.
    waiting: int


def status_text(store: Store) -> str:
    """Return the whole status of a store, which may be in the middle of a sweep."""
    catalog = store.catalog()
    columns = [*JUDGED_COLUMNS] if catalog.judges else []
    if any(record.trajectory for record in catalog.cells):
        columns += TRAJECTORY_COLUMNS
    view, runs = StoreView.of(store, columns), store.runs()
    traced, untraced = _trajectory_progress(view)
    judges = _judge_progress(view)
    unjudged = sum(judge.waiting for judge in judges)
    cells = [_cell_progress(view, record) for record in view.catalog.cells]
    done = sum(cell.done for cell in cells)
    missing = sum(cell.missing for cell in cells)

    lines = [
        f"Study {view.catalog.name} in {store.files.location}\n",
        _progress_table(cells),
        f"\n{done:,} samples done, {missing:,} missing.",
        *_describe_trajectories(traced, untraced),
        *_judges_table(judges),
        *view.describe_retired(),
        *view.describe_stale(),
        *_describe_other_contents(store),
    ]
    sweep = last_sweep(runs)
    if sweep:
        lines.append(_describe_sweep(sweep, missing + unjudged))
    if missing or unjudged or untraced or (sweep and sweep.reasons):
        lines += explain_unfinished(runs)
    lines += _open_batches_table(runs)
    lines.append(f"Spend: {spend_text(total_spend(runs, view.catalog))}.")
    lines.append(_errors_table(runs))
    return "\n".join(lines)


def describe_drops(store: Store) -> list[str]:
    """Return one indented line for each drop that `mindread restore` could bring back."""
    lines = []
    for name, dropped in store.drops().items():
        cells = [str(record.key) for record in dropped.catalog().cells] or ["no cell"]
        others = f" and {len(cells) - 1:,} more" if len(cells) > 1 else ""
        lines.append(f"  {name}: {cells[0]}{others}")
    return lines


def _cell_progress(view: StoreView, record: CellRecord) -> _CellProgress:
    """Count a cell's stored and missing samples."""
    prompts = view.prompts[record.key]
    # For each prompt, the ranges of sample indices that are stored.
    stored = view.samples.stored_indices(record.key, prompts)
    done = sum(len(indices) for ranges in stored.values() for indices in ranges)
    missing = 0
    for prompt in prompts:
        planned = record.indices(prompt)
        missing += len(planned)
        for indices in stored.get((prompt.role, prompt.number), []):
            within_plan = range(indices.start, min(indices.stop, planned.stop), indices.step)
            missing -= len(within_plan)
    return _CellProgress(record, done, missing)


def _progress_table(cells: list[_CellProgress]) -> str:
    """Return a table of each cell's counts, with where it was imported from or why it stopped."""
    rows = []
    for record, done, missing in cells:
        remark = f"imported from {record.source}" if record.source else record.stopped
        rows.append([*record.key, f"{done:,}", f"{missing:,}", remark or ""])
    return table_text([*CellKey._fields, "done", "missing", ""], rows, name_columns=3)


def _trajectory_progress(view: StoreView) -> tuple[int, int]:
    """Count the stored replies whose trajectories have all their points, and those that do not."""
    records = [record for record in view.catalog.cells if record.trajectory]
    if not records:
        return 0, 0
    scored = set(read_points(view.store.files, ["request"])["request"])
    is_whole = Counter(
        reply.requests <= scored for record in records for reply in traced_replies(view, record)
    )
    return is_whole[True], is_whole[False]


def _describe_trajectories(traced: int, untraced: int) -> list[str]:
    if not traced and not untraced:
        return []
    return [f"Trajectories: {traced:,} of {traced + untraced:,} stored replies are scored."]


def _judge_progress(view: StoreView) -> list[_JudgeProgress]:
    """Count each judge's replies, as the tables would."""
    judgements = Judgements(view)
    progress = []
    for judge in view.catalog.judges:
        labelled = waiting = total = 0
        for record in filter(judge.applies_to_cell, view.catalog.cells):
            rows = judgements.by_judge(record, judge)
            total += len(rows)
            labelled += rows["label"].count()
            waiting += len(rows.filter(pl.col("reason") == NOT_YET_JUDGED))
        progress.append(_JudgeProgress(judge, labelled, total - labelled - waiting, waiting))
    return progress


def _judges_table(judges: list[_JudgeProgress]) -> list[str]:
    """Return a list that holds the table of each judge's counts, or [] if there are no judges."""
    if not judges:
        return []
    rows = [
        [judge.name, judge.model, *(f"{count:,}" for count in counts)] for judge, *counts in judges
    ]
    header = ["judge", "model", "replies labelled", "with no label", NOT_YET_JUDGED]
    return [f"\n{table_text(header, rows, name_columns=2)}\n"]


def _describe_other_contents(store: Store) -> list[str]:
    """Return lines on what the store holds besides the samples that count.

    These are censored replies, completions scored by their likelihood, and drops. Replies are
    censored (set aside) because an interruption loses slow calls and keeps fast ones. Fast replies
    tend to be short, so keeping them would bias the answers.
    """
    lines = []
    censored = store.replies_set_aside()
    if censored:
        lines.append(f"{censored:,} more are in {ASIDE}/, cut after an interruption.")
    completions = len(read_completions(store.files, []))  # Only the number of rows is needed.
    if completions:
        lines.append(f"{completions:,} completions are scored by likelihood.")
    drops = describe_drops(store)
    if drops:
        lines += ["Dropped, until `mindread restore`:", *drops]
    return lines


def _describe_sweep(sweep: RunRecord, missing: int) -> str:
    """Return a sentence on a running sweep's speed and time left, or on how a past one ended."""
    last_heard = duration(time.time() - sweep.updated_at)
    if is_still_running(sweep):
        text = f"A sweep was running {last_heard} ago at {sweep.samples_per_s:,.1f} samples/s"
        if sweep.samples_per_s:
            text += f", {duration(missing / sweep.samples_per_s)} left"
        return f"{text}."
    # A sweep that was killed never got to change its state from "running".
    ending = "went silent" if sweep.state == "running" else sweep.state
    samples = sweep.drawn + sweep.collected  # Those from live calls, and those from batches.
    elapsed_s = max(sweep.updated_at - sweep.started_at, 1e-3)  # The floor avoids dividing by 0.
    samples_per_s = (samples + sweep.judged) / elapsed_s
    judgements = f" and {sweep.judged:,} judgements" if sweep.judged else ""
    return (
        f"The last sweep {ending} {last_heard} ago, after {samples:,} samples{judgements} at "
        f"{samples_per_s:,.1f} samples/s."
    )


def _open_batches_table(runs: list[RunRecord]) -> list[str]:
    """Return a list that holds the table of uncollected batches, or [] if there are none."""
    now = time.time()

    def time_until(deadline: float, if_passed: str) -> str:
        return f"in {duration(deadline - now)}" if deadline > now else if_passed

    rows = []
    for run, batch in open_batches(runs):
        expiry_date = time.strftime("%Y-%m-%d", time.gmtime(batch.results_until))
        rows.append(
            [
                batch.model,
                batch.id or "not yet confirmed",
                f"{batch.lines:,}",  # A batch has a line for each sample.
                duration(now - run.started_at),
                time_until(batch.ends_by, if_passed="it is over"),
                f"{expiry_date}, {time_until(batch.results_until, if_passed='past')}",
            ]
        )
    if not rows:
        return []
    header = ["model", "batch", "samples", "age", "ends at the latest", "results expire"]
    return [f"\n{table_text(header, rows, name_columns=2)}\n"]


def _errors_table(runs: list[RunRecord]) -> str:
    """Return a table of all runs' failed calls by model, kind and HTTP status, commonest first."""
    errors = [error for run in runs for error in run.errors]
    if not errors:
        return "No call has failed."
    counts: Counter[tuple[str, str, str]] = Counter()
    latest_message = {}
    for error in sorted(errors, key=lambda error: error.last_at):
        key = (error.cell.model, error.kind, str(error.status or ""))
        counts[key] += error.count
        latest_message[key] = error.message[:_MAX_MESSAGE_LENGTH]
    rows = [[*key, latest_message[key], f"{count:,}"] for key, count in counts.most_common()]
    header = ["model", "error", "HTTP", "latest message", "count"]
    return "\n" + table_text(header, rows, name_columns=4)
