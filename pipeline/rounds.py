"""One sweep from start to end: take the store, then draw, read and draw again."""

import time

from pipeline import __version__
from pipeline.errors import InputError, SweepError, store_faults_as
from pipeline.events import Listener, Notice, Stop
from pipeline.sampling.preflight import checked_endpoints, old_prices
from pipeline.sampling.recorder import Recorder
from pipeline.sampling.sampler import Sampler
from pipeline.study.catalog import catalog_for
from pipeline.study.plan import Plan, describe_skipped
from storage.reader import Store
from storage.schema import CellRecord, Prompts, RunRecord
from storage.writer import Writer

FIRST_LOOK = 100


def run_sweep(plan: Plan, location: str, emit: Listener, stop: Stop) -> bool:
    """True if every sample is stored. Once `stop` is requested, it winds up and returns."""
    endpoints = checked_endpoints(plan)
    with store_faults_as(InputError), Writer(store := Store(location)) as writer:
        catalog, prompts = catalog_for(plan, store)
        for line in (
            f"Study {plan.study.name}: results go to {store.files.location}",
            *describe_skipped(plan.skipped),
            *old_prices(plan),
        ):
            emit(Notice(line))
        recorder = Recorder(writer, catalog, RunRecord(writer.run_id, __version__, time.time()))
        with Sampler(plan, recorder, prompts, endpoints, emit, stop) as sampler:
            if plan.study.precision is None:
                complete = not sampler.draw({cell.key for cell in plan.cells})
            else:
                complete = _draw_to_precision(plan, sampler, recorder, emit, stop)
            complete = complete and not sampler.unscored
            cause = "interrupted" if stop.requested else "stopped short"
            sampler.end("finished" if complete else cause)
    return complete


def _draw_to_precision(
    plan: Plan, sampler: Sampler, recorder: Recorder, emit: Listener, stop: Stop
) -> bool:
    """Draw to 100, score, and double for the cells that need it. True if all came to a stop."""
    from pipeline.analysis.stopping import NEEDS_PROMPTS, reasons_to_stop

    precision, most, store = plan.study.precision, plan.study.samples, recorder.writer.store
    assert precision is not None
    going = [recorder.records[cell.key] for cell in plan.cells]
    _resume_looks(going, sampler.prompts, store, most)
    complete = True
    while going:
        largest = max(record.samples for record in going)
        emit(Notice(f"Drawing to at most {largest:,} samples a role in {len(going)} cells"))
        short = sampler.draw({record.key for record in going})
        if stop.requested:
            return False
        complete = complete and not short
        going = [r for r in going if r.key not in short and r.key in recorder.records]
        with store_faults_as(SweepError):
            for record, reason in reasons_to_stop(store, recorder.catalog, going, precision):
                if reason is None and record.samples >= most:
                    reason = f"reached the most samples allowed ({most:,})"
                record.stopped = reason
                if reason is not None and reason.startswith(NEEDS_PROMPTS):
                    emit(Notice(f"{record.key}: {reason}"))
            recorder.writer.save_catalog(recorder.catalog)
        going = [record for record in going if record.stopped is None]
        for record in going:
            record.samples = min(2 * record.samples, most)
    return complete


def _resume_looks(records: list[CellRecord], prompts: Prompts, store: Store, most: int) -> None:
    """A resumed cell finishes the round that it was in, so it stops where it would have."""
    samples = store.samples()
    for record in records:
        stored = samples.stored(record.key, prompts[record.key]).values()
        highest, look = max((runs[-1].stop for runs in stored), default=0), FIRST_LOOK
        while look < highest:
            look *= 2
        record.samples = min(look, most)
