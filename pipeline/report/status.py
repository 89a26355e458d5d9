"""`mindread status`: a store's progress, spend and errors."""

import time
from collections import Counter

from pipeline.report.terminal import table_text
from pipeline.report.unfinished import is_alive, why_unfinished
from pipeline.study.current import View
from pipeline.text import duration, spend_text
from storage.layout import ASIDE, CellKey
from storage.lines import read_lines
from storage.reader import Store
from storage.runs import ErrorRecord, RunRecord, last_sweep, open_batches
from storage.spend import total_spend


def status_text(store: Store) -> str:
    view, runs = View.of(store), store.runs()
    catalog, prompts, samples = view.catalog, view.prompts, view.samples
    rows, done, missing = [], 0, 0
    for record in catalog.cells:
        stored = samples.stored(record.key, prompts[record.key])
        lacking = 0
        for prompt in prompts[record.key]:
            wanted = record.indices(prompt)
            lacking += len(wanted) - sum(
                len(range(run.start, min(run.stop, wanted.stop), run.step))
                for run in stored.get((prompt.role, prompt.number), [])
            )
        counts = (sum(len(run) for runs in stored.values() for run in runs), lacking)
        remark = f"imported from {record.source}" if record.source else record.stopped
        rows.append([*record.key, *(f"{count:,}" for count in counts), remark or ""])
        done, missing = done + counts[0], missing + counts[1]
    aside = store.replies_set_aside()
    text = [
        f"Study {catalog.name} in {store.files.location}\n",
        table_text([*CellKey._fields, "done", "missing", ""], rows, labels=3),
        f"\n{done:,} samples done, {missing:,} missing.",
        *view.describe_retired(),
        *view.describe_stale(),
        *([f"{aside:,} more are in {ASIDE}/, cut after an interruption."] if aside else []),
        *(
            [f"{lines:,} lines are scored by likelihood."]
            if (lines := len(read_lines(store.files, [])))
            else []
        ),
        *(
            ["Dropped, until `mindread restore`:", *drops]
            if (drops := describe_drops(store))
            else []
        ),
        *([_last_sweep(last, missing)] if (last := last_sweep(runs)) else []),
        *(why_unfinished(runs) if missing or (last and last.reasons) else []),
        *_batches(runs),
        f"Spend: {spend_text(total_spend(runs, catalog))}.",
        _errors([error for run in runs for error in run.errors]),
    ]
    return "\n".join(text)


def describe_drops(store: Store) -> list[str]:
    """Return one indented line for each drop that `mindread restore` could bring back."""
    lines = []
    for name, dropped in store.drops().items():
        cells = [str(record.key) for record in dropped.catalog().cells] or ["no cell"]
        others = f" and {len(cells) - 1:,} more" if len(cells) > 1 else ""
        lines.append(f"  {name}: {cells[0]}{others}")
    return lines


def _last_sweep(run: RunRecord, missing: int) -> str:
    silent_s = time.time() - run.updated_at
    if is_alive(run):
        left = f", {duration(missing / run.samples_per_s)} left" if run.samples_per_s else ""
        return f"A sweep was running {duration(silent_s)} ago at {run.samples_per_s:,.1f} samples/s{left}."
    state = "went silent" if run.state == "running" else run.state
    rate = (drawn := run.drawn + run.collected) / max(run.updated_at - run.started_at, 1e-3)
    return (
        f"The last sweep {state} {duration(silent_s)} ago, after {drawn:,} samples at "
        f"{rate:,.1f} samples/s."
    )


def _batches(runs: list[RunRecord]) -> list[str]:
    now = time.time()
    rows = [
        [
            batch.model,
            batch.id or "not yet confirmed",
            f"{batch.lines:,}",
            duration(now - run.started_at),
            f"in {duration(batch.ends_by - now)}" if batch.ends_by > now else "it is over",
            f"{time.strftime('%Y-%m-%d', time.gmtime(batch.results_until))}, "
            + (
                f"in {duration(batch.results_until - now)}" if batch.results_until > now else "past"
            ),
        ]
        for run, batch in open_batches(runs)
    ]
    header = ["model", "batch", "samples", "age", "ends at the latest", "results expire"]
    return [f"\n{table_text(header, rows, labels=2)}\n"] if rows else []


def _errors(errors: list[ErrorRecord]) -> str:
    counts: Counter[tuple[str, str, str]] = Counter()
    latest = {}
    for error in sorted(errors, key=lambda error: error.last_at):
        kind = (error.cell.model, error.kind, str(error.status or ""))
        counts[kind] += error.count
        latest[kind] = error.message[:100]
    if not counts:
        return "No call has failed."
    rows = ([*kind, latest[kind], f"{count:,}"] for kind, count in counts.most_common())
    return "\n" + table_text(["model", "error", "HTTP", "latest message", "count"], rows, labels=4)
