"""Why a store lacks samples and what would finish it, in the same words wherever it is shown.

A run is the record that one sweep or one batch leaves. A sweep's `reasons` are sentences on why it
stopped short. A batch is open until its results have been collected from the provider.
"""

import time
from collections import Counter
from collections.abc import Sequence

from storage.runs import RunRecord, last_sweep, open_batches

_MAX_SILENCE_S = 30  # A running sweep writes its record more often than this.


def is_still_running(run: RunRecord) -> bool:
    """Return whether a sweep is alive. A killed sweep's record says "running", but goes stale."""
    return run.state == "running" and time.time() - run.updated_at < _MAX_SILENCE_S


def explain_unfinished(runs: Sequence[RunRecord]) -> list[str]:
    """Return sentences on why samples are missing from a store with these runs, and what to do."""
    sweep = last_sweep(runs)
    sentences = list(sweep.reasons) if sweep else []
    if sweep and is_still_running(sweep):
        return [*sentences, "A sweep is still running."]

    batches = [batch for _, batch in open_batches(runs)]
    if batches:
        lines_by_noun: Counter[str] = Counter()
        for batch in batches:
            lines_by_noun[batch.line_noun] += batch.lines
        amounts = " and ".join(f"{lines:,} {noun}" for noun, lines in lines_by_noun.items())
        noun = "batch" if len(batches) == 1 else "batches"
        models = ", ".join(sorted({batch.model for batch in batches}))
        # A model that only judges call cannot be named in --models.
        what_to_sweep = "the study" if any(batch.is_for_judges for batch in batches) else models
        sentences.append(
            f"{amounts} are in {len(batches):,} {noun} at the provider. "
            f"To collect them, sweep {what_to_sweep} again."
        )
    advice = _advice_after(sweep, has_open_batches=bool(batches)) if sweep else None
    if advice:
        sentences.append(advice)
    return sentences or ["Run the sweep to draw them."]


def _advice_after(sweep: RunRecord, *, has_open_batches: bool) -> str | None:
    """Return what to do after a sweep that ended with samples missing, or None if nothing applies."""
    if sweep.state == "running":  # The caller has ruled out a sweep that is still alive.
        return "The last sweep was killed, or lost its store. Run it again to resume."
    if sweep.state == "interrupted" and not has_open_batches:
        return "The last sweep was interrupted. Run it again to resume."
    if sweep.state == "finished":
        return "The last sweep ran only part of the study. Run all of it to finish."
    if sweep.reasons:
        return "Once that is fixed, run the sweep again. It draws only what is missing."
    return None
