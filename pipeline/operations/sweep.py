"""One sweep from start to end: take the store, then draw, read and draw again."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from pipeline import __version__
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.errors import InputError, SweepError, store_faults_as
from pipeline.events import Listener, Notice, Stop
from pipeline.report.forecast import change_lines, cost_lines, view_after
from pipeline.sampling.copied_choices import ask_for_single_choices
from pipeline.sampling.default_sampling import keep_default_sampling
from pipeline.sampling.estimate import estimates, total_usd
from pipeline.sampling.measures import Measures
from pipeline.sampling.preflight import check_budget, check_prices, checked_endpoints, old_prices
from pipeline.sampling.queue import plan_minus_store
from pipeline.sampling.recorder import Recorder
from pipeline.sampling.sampler import Sampler
from pipeline.sampling.stale_children import refresh_children
from pipeline.study.current import View
from pipeline.study.plan import Plan, describe_skipped
from pipeline.study.reconcile import Reconciled, reconcile
from pipeline.text import counted
from storage.layout import FORMAT_VERSION, SUPERSEDED, CellKey
from storage.reader import Store
from storage.runs import RunRecord, held_in_batches, open_batches
from storage.schema import CellRecord, Prompts
from storage.spend import total_spend
from storage.writer import Writer

FIRST_LOOK = 100


def run_sweep(plan: Plan, store: Store, emit: Listener, stop: Stop, wait: bool = True) -> bool:
    """True if every sample is stored. Once `stop` is requested, it winds up and returns.

    Unless it is to `wait`, it leaves batches running.
    """
    endpoints = checked_endpoints(plan)
    with store_faults_as(InputError):
        # A new store is planned first, so that a refusal leaves no folder behind.
        prepared = None if store.exists() else _prepare(plan, store, endpoints)
    with store_faults_as(InputError), Writer(store) as writer:
        if prepared is None or store.exists():
            prepared = _prepare(plan, store, endpoints)
        reconciled, notices = prepared
        for line in notices:
            emit(Notice(line))
        if revived := refresh_children(writer, reconciled):
            emit(Notice(f"Brought back {counted(revived, 'sample')} from {SUPERSEDED}/."))
        plan, run = reconciled.plan, RunRecord(writer.run_id, __version__, time.time())
        recorder = Recorder(writer, reconciled.catalog, run)
        save = partial(reconciled.save, writer)
        with Sampler(plan, recorder, reconciled.prompts, endpoints, emit, stop, save) as sampler:
            sampler.set_copies_aside()  # in case the last sweep was killed before it did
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
        store.require()  # before a lock is made in it
        reconcile(plan, store)  # refuses a model that is no longer the batches' own
        for line in _other_batches(plan, store):
            emit(Notice(line))
        names = {batch.model for _, batch in open_batches(store.runs())}
        if not (cells := [cell for cell in plan.cells if cell.key.model in names]):
            emit(Notice(f"No batch of these models is running for {store.files.location}."))
            return True
        endpoints = checked_endpoints(plan := replace(plan, cells=cells))
        with Writer(store) as writer:
            writer.upgrade()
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


def _prepare(
    plan: Plan, store: Store, endpoints: Mapping[str, Endpoint]
) -> tuple[Reconciled, list[str]]:
    """Fit the plan into the store, and return what the sweep is to say before its first call."""
    reconciled = reconcile(plan, store)
    check_prices(plan := reconciled.plan)
    view = view_after(reconciled, store)
    notices = [
        f"Study {plan.study.name}: results go to {store.files.location}",
        *describe_skipped(plan.skipped),
        *change_lines(reconciled, view),
        *keep_default_sampling(endpoints, reconciled),
        *ask_for_single_choices(endpoints, reconciled.catalog.cells),
        *_not_in_stored_study(plan),
        *old_prices(plan),
        *_other_batches(plan, store),
        *_checked_cost(plan, view),
    ]
    if store.format() < FORMAT_VERSION:
        notices.append(f"Upgrading the store to format {FORMAT_VERSION}")
    return reconciled, notices


def _not_in_stored_study(plan: Plan) -> list[str]:
    """As when a store of an earlier release was merged in."""
    stored = plan.source.stored.prompts.keys() if plan.source.stored else set()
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


def _checked_cost(plan: Plan, view: View) -> list[str]:
    """Say what the priced models will cost. Raises InputError if that is much, and not capped."""
    if not (cells := [cell for cell in plan.cells if cell.key.model in plan.prices]):
        return []
    records, runs = {record.key: record for record in view.catalog.cells}, view.store.runs()
    queue = plan_minus_store(cells, records, view.prompts, view.samples, held=held_in_batches(runs))
    found = estimates(plan, queue.tasks, Measures(view.store, cells))
    check_budget(plan, *total_usd(found))
    is_pilot = not any(cell.is_scored for cell in cells)
    return [] if is_pilot else list(cost_lines(found, plan, total_spend(runs, view.catalog)))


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
            for record, reason in reasons_to_stop(store, going, precision):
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
        wanted = [prompt for prompt in prompts[record.key] if prompt.is_wanted]
        stored = samples.stored(record.key, wanted).values()
        highest, look = max((runs[-1].stop for runs in stored), default=0), FIRST_LOOK
        while look < max(highest, batched[record.key]):
            look *= 2
        record.samples = min(look, record.most_samples)
