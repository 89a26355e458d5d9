"""One sweep from start to end: take the store, then draw, read and draw again."""

import time
from collections import Counter
from dataclasses import replace

from pipeline import __version__
from pipeline.errors import InputError, SweepError, store_faults_as
from pipeline.events import Listener, Notice, Stop
from pipeline.report.forecast import cost_lines
from pipeline.sampling.estimate import estimates
from pipeline.sampling.measures import Measures
from pipeline.sampling.preflight import checked_endpoints, old_prices
from pipeline.sampling.queue import plan_minus_store
from pipeline.sampling.recorder import Recorder
from pipeline.sampling.sampler import Sampler
from pipeline.study.catalog import catalog_for
from pipeline.study.plan import Plan, describe_skipped
from pipeline.text import counted
from storage.layout import CellKey
from storage.orphans import set_orphans_aside
from storage.reader import Store
from storage.runs import RunRecord, held_in_batches, open_batches
from storage.schema import Catalog, CellRecord, Prompts
from storage.spend import total_spend
from storage.writer import Writer

FIRST_LOOK = 100


def run_sweep(plan: Plan, store: Store, emit: Listener, stop: Stop, wait: bool = True) -> bool:
    """True if every sample is stored. Once `stop` is requested, it winds up and returns.

    Unless it is to `wait`, it leaves batches running.
    """
    endpoints = checked_endpoints(plan)
    with store_faults_as(InputError), Writer(store) as writer:
        catalog, prompts = catalog_for(plan, store)
        if any(cell.is_chained for cell in plan.cells):
            set_orphans_aside(writer)
        for line in (
            f"Study {plan.study.name}: results go to {store.files.location}",
            *describe_skipped(plan.skipped),
            *_not_in_stored_study(plan),
            *old_prices(plan),
            *_other_batches(plan, store),
            *_expected_cost(plan, store, catalog, prompts),
        ):
            emit(Notice(line))
        recorder = Recorder(writer, catalog, RunRecord(writer.run_id, __version__, time.time()))
        with Sampler(plan, recorder, prompts, endpoints, emit, stop) as sampler:
            if plan.study.precision is None:
                complete = not sampler.draw({cell.key for cell in plan.cells}, wait)
            else:
                complete = _draw_to_precision(plan, sampler, recorder, emit, stop, wait)
            complete = complete and not sampler.unscored
            cause = "interrupted" if stop.requested else "stopped short"
            sampler.end("finished" if complete else cause)
    return complete


def cancel_batches(plan: Plan, store: Store, emit: Listener, stop: Stop) -> bool:
    """Those of the plan's models. What they had finished is collected. True if none is left."""
    with store_faults_as(InputError):
        store.catalog()  # refuses what is no store, before a lock is made in it
        catalog_for(plan, store)  # refuses a model that is no longer the batches' own
        for line in _other_batches(plan, store):
            emit(Notice(line))
        names = {batch.model for _, batch in open_batches(store.runs())}
        if not (cells := [cell for cell in plan.cells if cell.key.model in names]):
            emit(Notice(f"No batch of these models is running for {store.files.location}."))
            return True
        endpoints = checked_endpoints(plan := replace(plan, cells=cells))
        with Writer(store) as writer:
            run = RunRecord(writer.run_id, __version__, time.time())
            recorder = Recorder(writer, store.catalog(), run)
            with Sampler(plan, recorder, store.prompts(), endpoints, emit, stop) as sampler:
                emit(
                    Notice("Cancelling. That may take ten minutes, and what was finished is kept.")
                )
                none_left = sampler.cancel_batches()
                if none_left:
                    recorder.add_reason("Its batches were cancelled.")
                sampler.end("stopped short")
    return none_left


def _not_in_stored_study(plan: Plan) -> list[str]:
    """As when a store of an earlier release was merged in."""
    stored = plan.source.stored.questions.keys() if plan.source.stored else set()
    return [
        f"The store's study lacks {len(lacking):,} of its cells, such as {min(lacking)}. To extend "
        "those, sweep their study's file."
        for lacking in [stored - plan.study.cell_keys()]
        if lacking
    ]


def _other_batches(plan: Plan, store: Store) -> list[str]:
    running = {batch.model for _, batch in open_batches(store.runs())}
    return [
        f"{name} has running batches, which only a sweep or a `cancel` with that model can reach."
        for name in sorted(running - {cell.key.model for cell in plan.cells})
    ]


def _expected_cost(plan: Plan, store: Store, catalog: Catalog, prompts: Prompts) -> list[str]:
    if not (
        cells := [cell for cell in plan.cells if cell.key.model in plan.prices and cell.is_scored]
    ):
        return []
    records, runs = {record.key: record for record in catalog.cells}, store.runs()
    tasks = plan_minus_store(
        cells, records, prompts, store.samples(), held=held_in_batches(runs)
    ).tasks
    found = estimates(plan, tasks, Measures(store, cells))
    return list(cost_lines(found, plan.study.budget_usd, total_spend(runs, catalog)))


def _draw_to_precision(
    plan: Plan, sampler: Sampler, recorder: Recorder, emit: Listener, stop: Stop, wait: bool
) -> bool:
    """Draw to 100, score, and double for the cells that need it. True if all came to a stop."""
    from pipeline.analysis.stopping import NEEDS_PROMPTS, reasons_to_stop

    precision, store = plan.study.precision, recorder.writer.store
    assert precision is not None
    going = [recorder.records[cell.key] for cell in plan.cells]
    _resume_looks(going, sampler.prompts, store)
    complete = True
    while going:
        largest = max(record.samples for record in going)
        emit(
            Notice(
                f"Drawing to at most {largest:,} samples a role in {counted(len(going), 'cell')}"
            )
        )
        short = sampler.draw({record.key for record in going}, wait)
        if stop.requested:
            return False
        complete = complete and not short
        going = [r for r in going if r.key not in short and r.key in recorder.records]
        with store_faults_as(SweepError):
            for record, reason in reasons_to_stop(store, recorder.catalog, going, precision):
                if reason is None and record.samples >= record.most_samples:
                    reason = f"reached the most samples allowed ({record.most_samples:,})"
                record.stopped = reason
                if reason is not None and reason.startswith(NEEDS_PROMPTS):
                    emit(Notice(f"{record.key}: {reason}"))
            _keep_targets_in_step(going, recorder.records)
            recorder.writer.save_catalog(recorder.catalog)
        going = [record for record in going if record.stopped is None]
        for record in going:
            record.samples = min(2 * record.samples, record.most_samples)
    return complete


def _keep_targets_in_step(going: list[CellRecord], records: dict[CellKey, CellRecord]) -> None:
    """A Mentalizer that is scored on another cell's Actor gains nothing by outrunning it."""
    drawn = {record.key for record in going}
    for record in (one for one in going if one.actor_from and one.stopped is None):
        lender = records.get(record.actor_from or record.key)
        if lender and lender.samples > record.samples:
            continue
        if lender and lender.key in drawn and lender.samples < lender.most_samples:
            lender.stopped = None
        else:
            record.stopped = (
                f"it has as many samples as its Actor; sweep it with {record.actor_from}"
            )


def _resume_looks(records: list[CellRecord], prompts: Prompts, store: Store) -> None:
    """A resumed cell finishes the round that it was in, so it stops where it would have."""
    samples, batched = store.samples(), Counter[tuple[str, ...]]()
    for asked, held in held_in_batches(store.runs()).items():
        batched[asked[:3]] = max(batched[asked[:3]], *(run[-1] + 1 for run in held))
    for record in records:
        stored = samples.stored(record.key, prompts[record.key]).values()
        highest, look = max((runs[-1].stop for runs in stored), default=0), FIRST_LOOK
        while look < max(highest, batched[record.key]):
            look *= 2
        record.samples = min(look, record.most_samples)
