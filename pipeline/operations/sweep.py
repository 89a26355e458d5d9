"""Running a sweep: check the plan, lock the store, fit the plan into it, announce it, and draw.

The drawing itself is in `pipeline/sampling/sampler.py`. A plan lists the cells (model, scenario and
variant) and prompts to sample. To reconcile a plan is to match it to what the store already holds,
and to refuse a name whose settings have changed. A batch is open until its results are collected.
"""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from pipeline import __version__
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.errors import InputError, store_faults_as
from pipeline.events import Listener, Notice, Stop
from pipeline.report.forecast import change_lines, cost_lines, view_after
from pipeline.sampling.batch.scheduler import BatchExecutor, Until
from pipeline.sampling.copied_choices import ask_for_single_choices
from pipeline.sampling.cost_forecast import forecast_models, total_usd
from pipeline.sampling.default_sampling import keep_default_sampling
from pipeline.sampling.judge_forecast import forecast_judges
from pipeline.sampling.missing_work import plan_minus_store
from pipeline.sampling.preflight import (
    check_budget,
    check_prices,
    checked_endpoints,
    old_price_warnings,
)
from pipeline.sampling.recorder import Recorder
from pipeline.sampling.reply_history import ReplyHistory
from pipeline.sampling.sampler import Sampler
from pipeline.sampling.stale_children import refresh_children
from pipeline.sampling.state import SweepState
from pipeline.study.plan.planner import Plan
from pipeline.study.plan.skips import describe_skipped
from pipeline.study.plan.trajectory import describe_cells_without_trajectories
from pipeline.study.reconcile.phases import Reconciled, reconcile
from pipeline.study.reconcile.view import StoreView
from pipeline.text import counted
from storage.catalog import Catalog
from storage.layout import FORMAT_VERSION, SUPERSEDED
from storage.reader import Store
from storage.runs import RunRecord, held_in_batches, open_batches, total_spend
from storage.writer import Writer


def run_sweep(plan: Plan, store: Store, emit: Listener, stop: Stop, wait: bool = True) -> bool:
    """Draw what the store lacks of the plan, and return whether it then has everything.

    Once `stop` is requested, the sweep winds up and returns. Unless it is to `wait`, it leaves
    batches running at their providers.
    """
    is_complete, has_new_labels = _sweep_once(plan, store, emit, stop, wait)
    if has_new_labels and not stop.requested:
        emit(
            Notice(
                "The reader has changed labels that later prompts were shown, so checking those."
            )
        )
        is_complete, _ = _sweep_once(plan, store, emit, stop, wait)
    return is_complete


def _sweep_once(
    plan: Plan, store: Store, emit: Listener, stop: Stop, wait: bool
) -> tuple[bool, bool]:
    """Return whether the store is complete, and whether the reader may have outdated stored samples."""
    endpoints = checked_endpoints(plan)
    with store_faults_as(InputError):
        # A new store is planned before it is locked, so that a refusal leaves no folder behind.
        prepared = None if store.exists() else _prepare(plan, store, endpoints)
    with store_faults_as(InputError), Writer(store) as writer:
        if prepared is None or store.exists():  # Another sweep may have made it meanwhile.
            prepared = _prepare(plan, store, endpoints)
        reconciled, notices = prepared
        for notice in notices:
            emit(Notice(notice))
        # A child is a sample whose prompt quotes an earlier reply or its label. This moves out the
        # children whose quote is out of date, and brings back any whose quote is right again.
        revived = refresh_children(writer, reconciled)
        if revived:
            emit(Notice(f"Brought back {counted(revived, 'sample')} from {SUPERSEDED}/."))

        state = SweepState(
            plan=reconciled.plan,
            recorder=_start_recorder(writer, reconciled.catalog),
            prompts=reconciled.prompts,
            endpoints=endpoints,
            emit=emit,
            stop=stop,
            save_study=partial(reconciled.save, writer),
        )
        with Sampler(state, wait_for_batches=wait) as sampler:
            is_complete = sampler.run()
            if is_complete:
                state.end("finished")
            else:
                state.end("interrupted" if stop.requested else "stopped short")
    has_reader = any(cell.judge.is_reader for cell in plan.judge_cells)
    had_children = any(
        prompt.shows_a_label
        for cell in reconciled.cells_with_results
        for prompt in reconciled.prompts.get(cell, [])
    )
    return is_complete, has_reader and had_children and state.recorder.run.judged > 0


def cancel_batches(plan: Plan, store: Store, emit: Listener, stop: Stop) -> bool:
    """Cancel the open batches of the plan's models, and collect what they had finished.

    Return whether none of them is left open.
    """
    with store_faults_as(InputError):
        store.require()  # This comes before a lock is made in the folder.
        # This raises if a model's name now has other settings than when its batches were sent.
        reconcile(plan, store)
        for notice in _describe_unreachable_batches(plan, store):
            emit(Notice(notice))
        models = _models_with_open_batches(store)
        plan = replace(
            plan,
            cells=[cell for cell in plan.cells if cell.key.model in models],
            judge_cells=[cell for cell in plan.judge_cells if cell.key.model in models],
        )
        if not plan.cells and not plan.judge_cells:
            emit(Notice(f"No batch of these models is running for {store.files.location}."))
            return True
        endpoints = checked_endpoints(plan)
        with Writer(store) as writer:
            writer.upgrade()  # A store of an earlier format is migrated before it is written to.
            recorder = _start_recorder(writer, store.catalog())
            state = SweepState(plan, recorder, store.prompts(), endpoints, emit, stop)
            emit(Notice("Cancelling. That may take ten minutes, and what was finished is kept."))
            # With no cells it submits nothing, and only cancels and collects the open batches.
            BatchExecutor(state).run(cells=[], until=Until.CANCELLED)
            none_is_left = not state.has_open_batches()
            if none_is_left:
                recorder.add_stop_reason("Its batches were cancelled.")
            state.end("stopped short")
    return none_is_left


def _start_recorder(writer: Writer, catalog: Catalog) -> Recorder:
    """Return a recorder for a new run that starts now."""
    return Recorder(writer, catalog, RunRecord(writer.run_id, __version__, time.time()))


def _prepare(
    plan: Plan, store: Store, endpoints: Mapping[str, Endpoint]
) -> tuple[Reconciled, list[str]]:
    """Fit the plan into the store, and set `endpoints`, in place, to draw as earlier sweeps did.

    Return the reconciled plan, and the notices to give before the first call. Nothing is written.
    """
    reconciled = reconcile(plan, store)
    plan = reconciled.plan
    check_prices(plan)
    # This is the store as it will be once the plan has been recorded in it.
    view = view_after(reconciled, store)
    notices = [f"Study {plan.study.name}: results go to {store.files.location}"]
    notices += describe_skipped(plan.skipped)
    notices += describe_cells_without_trajectories(plan.cells)
    notices += change_lines(reconciled, view)
    # These two change `endpoints`: to the stored samples' sampling fields, and to one reply a
    # call for a server that was found to return copies of one reply.
    notices += keep_default_sampling(endpoints, reconciled)
    notices += ask_for_single_choices(endpoints, reconciled.catalog.cells)
    notices += _describe_cells_outside_stored_study(plan)
    notices += old_price_warnings(plan)
    notices += _describe_unreachable_batches(plan, store)
    notices += _check_and_describe_cost(plan, view)
    if store.format() < FORMAT_VERSION:
        notices.append(f"Upgrading the store to format {FORMAT_VERSION}")
    return reconciled, notices


def _describe_cells_outside_stored_study(plan: Plan) -> list[str]:
    """If a store is swept by its own study, return a notice of any cells that this study lacks.

    The stored study can lack cells after a store of an earlier release was merged in, for example.
    """
    stored = plan.source.stored
    if not stored:
        return []
    outside = stored.prompts.keys() - plan.study.cell_keys()
    if not outside:
        return []
    return [
        f"The store's study lacks {len(outside):,} of its cells, such as {min(outside)}. To extend "
        "those, sweep their study's file."
    ]


def _models_with_open_batches(store: Store) -> set[str]:
    return {batch.model for _, batch in open_batches(store.runs())}


def _describe_unreachable_batches(plan: Plan, store: Store) -> list[str]:
    """Return a notice for each model that has open batches but is not in the plan."""
    planned_models = {model.name for model in plan.hosted_models}
    return [
        f"{name} has running batches, which only a sweep or a `cancel` with that model can reach."
        for name in sorted(_models_with_open_batches(store) - planned_models)
    ]


def _check_and_describe_cost(plan: Plan, view: StoreView) -> list[str]:
    """Return lines on what the priced models will cost.

    Raise InputError if the sweep may cost enough to need a budget, and has none.
    """
    cells = [cell for cell in plan.cells if cell.key.model in plan.prices]
    judge_cells = plan.priced_judge_cells
    if not cells and not judge_cells:
        return []
    records = {record.key: record for record in view.catalog.cells}
    runs = view.store.runs()
    # What is left to pay for is the plan, less the stored samples and those in open batches.
    counted_cells = plan.cells if judge_cells else cells  # a free reply may have a priced judge
    held = held_in_batches(runs)
    tasks = plan_minus_store(counted_cells, records, view.prompts, view.samples, held=held).tasks
    priced_tasks = [task for task in tasks if task.cell.key.model in plan.prices]
    forecasts = forecast_models(plan, priced_tasks, ReplyHistory(view.store, cells))
    forecasts += forecast_judges(plan, judge_cells, view, tasks)
    expected_usd, worst_usd = total_usd(forecasts)
    check_budget(plan, expected_usd, worst_usd)
    # A pilot is the small trial sweep of `mindread plan`, which prints a forecast of its own. Only
    # a pilot's cells have `is_scored` off.
    is_pilot = bool(counted_cells) and not any(cell.is_scored for cell in counted_cells)
    if is_pilot:
        return []
    return list(cost_lines(forecasts, plan, total_spend(runs, view.catalog)))
