"""Why a store lacks samples, and what would finish it, in the same words everywhere."""

import time
from collections.abc import Sequence

from storage.runs import RunRecord, last_sweep, open_batches

SILENT_S = 30  # a running sweep writes its record more often than this


def is_alive(run: RunRecord) -> bool:
    return run.state == "running" and time.time() - run.updated_at < SILENT_S


def why_unfinished(runs: Sequence[RunRecord]) -> list[str]:
    last = last_sweep(runs)
    reasons = list(last.reasons) if last else []
    if last and is_alive(last):
        return [*reasons, "A sweep is still running."]
    if batches := [batch for _, batch in open_batches(runs)]:
        reasons.append(
            f"{sum(batch.lines for batch in batches):,} samples are in {len(batches):,} "
            f"batch{'es' * (len(batches) > 1)} at the provider. To collect them, sweep "
            f"{', '.join(sorted({batch.model for batch in batches}))} again."
        )
    if last and last.state == "running":
        reasons.append("The last sweep was killed, or lost its store. Run it again to resume.")
    elif last and last.state == "interrupted" and not batches:
        reasons.append("The last sweep was interrupted. Run it again to resume.")
    elif last and last.state == "finished":
        reasons.append("The last sweep ran only part of the study. Run all of it to finish.")
    elif last and last.reasons:
        reasons.append("Once that is mended, run the sweep again. It draws only what is missing.")
    return reasons or ["Run the sweep to draw them."]
