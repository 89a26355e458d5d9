"""`mindread status`: a store's progress, spend and errors."""

import time
from collections import Counter

from pipeline.analysis.spend import total_spend
from pipeline.terminal import duration, print_table, say
from storage.layout import CellKey
from storage.reader import Store
from storage.schema import ErrorRecord, RunRecord

# A running sweep writes its record every second.
_SILENT_S = 30


def print_status(store: Store) -> None:
    catalog, runs, samples = store.catalog(), store.runs(), store.samples([])
    rows, done, missing = [], 0, 0
    for record in catalog.cells:
        stored = [
            run for role in record.definition.prompts for run in samples.stored(record.key, role)
        ]
        planned = sum(len(range(run.start, min(run.stop, record.samples))) for run in stored)
        counts = (sum(map(len, stored)), record.samples * len(record.definition.prompts) - planned)
        rows.append([*record.key, *(f"{count:,}" for count in counts), record.stopped or ""])
        done, missing = done + counts[0], missing + counts[1]
    say(f"Study {catalog.name} in {store.files.location}\n")
    print_table([*CellKey._fields, "done", "missing", ""], rows, labels=3)
    say(f"\n{done:,} samples done, {missing:,} missing.")
    if runs:
        say(_last_sweep(max(runs, key=lambda run: run.started_at), missing))
    say(f"Spend: {total_spend(runs)}.")
    _print_errors([error for run in runs for error in run.errors])


def _last_sweep(run: RunRecord, missing: int) -> str:
    silent_s = time.time() - run.updated_at
    if run.state == "running" and silent_s < _SILENT_S:
        left = f", {duration(missing / run.samples_per_s)} left" if run.samples_per_s else ""
        return f"A sweep was running {duration(silent_s)} ago at {run.samples_per_s:,.1f} samples/s{left}."
    state = "went silent" if run.state == "running" else run.state
    rate = run.drawn / max(run.updated_at - run.started_at, 1e-3)
    return (
        f"The last sweep {state} {duration(silent_s)} ago, after {run.drawn:,} samples at "
        f"{rate:,.1f} samples/s."
    )


def _print_errors(errors: list[ErrorRecord]) -> None:
    counts: Counter[tuple[str, str, str]] = Counter()
    latest = {}
    for error in sorted(errors, key=lambda error: error.last_at):
        kind = (error.cell.model, error.kind, str(error.status or ""))
        counts[kind] += error.count
        latest[kind] = error.message[:100]
    if not counts:
        say("No errors.")
        return
    say()
    rows = ([*kind, latest[kind], f"{count:,}"] for kind, count in counts.most_common())
    print_table(["model", "error", "HTTP", "latest message", "count"], rows, labels=4)
