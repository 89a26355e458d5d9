"""`mindread plan --detect`: gathers what the store and its pilots show, and plans each contrast.

A contrast compares two models, scenarios or variants. A cell is one model, scenario and variant. A
pilot is a small trial sweep with a store of its own. A holding is one cell's samples, or its "lines"
(completions that are scored by their likelihood), with the price of one more. Nothing here writes
to the store or calls a model.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from pipeline.analysis.labels.judgements import JUDGED_COLUMNS
from pipeline.analysis.labels.labelling import SAMPLE_COLUMNS
from pipeline.analysis.labels.table import THREADS
from pipeline.analysis.measures import Scale
from pipeline.analysis.planning.contrasts import PowerPlanner, Source, wordings_and_items
from pipeline.analysis.planning.costs import CostGrid, Holding, tally_slots, written_wordings
from pipeline.analysis.planning.variance import PILOT, STORE, draws_in
from pipeline.analysis.results import CellResult
from pipeline.analysis.scoring import StoreScorer
from pipeline.analysis.sizes import LINES, SAMPLES
from pipeline.analysis.statistics.power import Size
from pipeline.errors import InputError
from pipeline.report.forecast import view_after
from pipeline.report.power import NOTHING_TO_DETECT, PowerPlan
from pipeline.sampling.cost_forecast import committed_usd, forecast_models, sample_prices
from pipeline.sampling.missing_work import plan_minus_store
from pipeline.sampling.queue import Task
from pipeline.sampling.reply_history import ReplyHistory
from pipeline.study.plan.cell import Cell
from pipeline.study.plan.planner import Plan
from pipeline.study.reconcile.phases import reconcile
from pipeline.study.reconcile.view import StoreView
from storage.catalog import CellRecord
from storage.layout import CellKey
from storage.prompts import Prompt, PromptGroupKey
from storage.reader import Store
from storage.runs import held_in_batches, total_spend

_COLUMNS = [*SAMPLE_COLUMNS, "reasoning", *JUDGED_COLUMNS]
_LARGEST_EFFECT = 1e15  # in the units of a numeric answer
_MOST_NATS = 100.0  # far beyond any divergence that a model gives


def parse_effect(given: object) -> float:
    """Return the difference that --detect gives, or raise InputError."""
    try:
        effect = float(str(given))
    except ValueError:
        effect = math.nan
    if not 0 < effect < _LARGEST_EFFECT:
        raise InputError(
            f"--detect: `{given!s:.40}` is not a difference to detect. Give a number above 0, such "
            "as 0.1, which is ten points of overlap or of a share, 0.1 nats, or 0.1 of a mean."
        )
    return effect


def check_before_pilot(plan: Plan, store: Store, effect: float) -> None:
    """Raise InputError if the plan has no finding, or one that cannot have this effect. It reads no sample."""
    reconciled = reconcile(plan, store)
    catalog = view_after(reconciled, store).catalog
    planner = PowerPlanner(plan.cells, catalog, [])
    _check_fits_measures(planner, effect)
    if not planner.measures:
        raise InputError(f"{NOTHING_TO_DETECT} For a pilot of the cost alone, leave out --detect.")


def plan_power(plan: Plan, store: Store, effect: float) -> PowerPlan:
    """Return the power of each of a plan's contrasts to detect this effect, at several sizes."""
    reconciled = reconcile(plan, store)
    plan = reconciled.plan
    view = view_after(reconciled, store)
    stored: list[CellResult] = []
    if store.exists():
        stored = _score(replace(view, whole_samples=store.samples(_COLUMNS, True)))
    sources = [Source(STORE, stored)]
    sources += [Source(PILOT, _score_pilot(pilot, view)) for pilot in store.pilots()]

    runs = store.runs()
    records = {record.key: record for record in view.catalog.cells}
    held = held_in_batches(runs)
    tasks = plan_minus_store(plan.cells, records, view.prompts, view.samples, held=held).tasks
    history = ReplyHistory(store, plan.cells)
    forecasts = forecast_models(plan, tasks, history)
    budget_left = math.inf
    if plan.study.budget_usd is not None:
        spent = committed_usd(forecasts, total_spend(runs, view.catalog))
        budget_left = max(0.0, plan.study.budget_usd - spent)

    prices = sample_prices(plan, tasks, history)
    usd = {key: price.usd for key, price in prices.items()}
    holdings = list(_holdings(plan.cells, view, tasks, stored, usd))
    written = written_wordings(reconciled.study, view.prompts)
    planner = PowerPlanner(plan.cells, view.catalog, sources)
    _check_fits_measures(planner, effect)
    return PowerPlan(
        effect=effect,
        contrasts=planner.plan(effect, CostGrid(holdings, written), budget_left),
        budget_left=budget_left,
        cells=len(plan.cells),
        is_price_guessed=any(price.is_guess for price in prices.values()),
    )


def _check_fits_measures(planner: PowerPlanner, effect: float) -> None:
    """Raise InputError if the effect is too large for a share or for nats that a finding rests on."""
    in_nats = any(measure.scale is Scale.NATS for measure in planner.measures)
    if in_nats and effect > _MOST_NATS:
        raise InputError(f"--detect: no model differs by {effect:g} nats; give less, such as 0.1.")
    shares = sorted(measure.name for measure in planner.measures if measure.is_share)
    if shares and effect >= 1:
        fix = f"for {effect:g} points, give {effect / 100:g}" if effect < 100 else "give less"
        if any(measure.is_in_answer_units for measure in planner.measures):
            fix = "plan the scenarios whose answers are numbers apart, with --scenarios"
        raise InputError(
            f"--detect: a finding here rests on `{shares[0]}`, which runs from 0 to 1; {fix}."
        )


def _score(view: StoreView, records: Sequence[CellRecord] | None = None) -> list[CellResult]:
    """Return the results that have a score, of these cells or else of all."""
    records = view.catalog.cells if records is None else records
    scorer = StoreScorer(view, view.store.runs(), records)
    with ThreadPoolExecutor(THREADS) as threads:
        cells = list(threads.map(scorer.score, records))
    results = [result for cell in cells for result in cell.reported_results]
    return [result for result in results if result.score.has_score() or result.score.left_out]


def _score_pilot(pilot: Store, study: StoreView) -> list[CellResult]:
    """Return a pilot's results, less those of cells that have been edited since."""
    view = StoreView.of(pilot, _COLUMNS, dictionary_encoded=True)
    settings = {record.key: record.settings for record in study.catalog.cells}
    unchanged = [
        record
        for record in view.catalog.cells
        if record.settings == settings.get(record.key)
        and _asks_the_same(view.prompts[record.key], study.prompts[record.key])
    ]
    return _score(view, unchanged)


def _asks_the_same(piloted: list[Prompt], planned: list[Prompt]) -> bool:
    """Return whether a pilot has some of a cell's prompts, and none that the cell now words otherwise."""
    messages = {
        (prompt.group_key, prompt.role): prompt.messages
        for prompt in planned
        if not prompt.rotation
    }
    shared = [prompt for prompt in piloted if (prompt.group_key, prompt.role) in messages]
    is_same = [prompt.messages == messages[prompt.group_key, prompt.role] for prompt in shared]
    return bool(is_same) and all(is_same)


def _holdings(
    cells: Sequence[Cell],
    view: StoreView,
    tasks: Sequence[Task],
    stored: Sequence[CellResult],
    usd: dict[CellKey, float],
) -> Iterator[Holding]:
    """Yield each cell's samples, counting those in running batches as drawn, and any lines."""
    in_batches = {task.prompt_key: task.in_batches for task in tasks}
    lines = {result.key: result.prompts for result in stored if result.method == "likelihood"}
    for cell in cells:
        record = cell.record()
        counts = view.samples.counts(cell.key)
        samples: Counter[tuple[PromptGroupKey, str]] = Counter()
        for prompt in view.prompts[cell.key]:
            if record.samples_role(prompt.role):
                batched = in_batches.get((*cell.key, *prompt.key), 0)
                samples[prompt.group_key, prompt.role] += counts[prompt.key] + batched
        wordings, items = wordings_and_items(cell)
        slots = [(key.wording, n) for (key, _), n in samples.items() if key.item in items]
        yield Holding(
            cell=cell.key,
            kind=SAMPLES,
            keys=(SAMPLES,),
            planned=Size(wordings, cell.samples),
            slots=len(items) * sum(map(record.samples_role, record.roles)),
            stored=tally_slots(slots),
            usd=usd.get(cell.key),
        )
        if cell.method == "likelihood":
            scored = lines.get(cell.key, {})
            yield Holding(
                cell=cell.key,
                kind=LINES,
                keys=(LINES,) if cell.lines else (LINES, SAMPLES),
                planned=Size(wordings, record.planned_completions),
                slots=len(items),
                stored=tally_slots(
                    (key.wording, draws_in(prompt.score)) for key, prompt in scored.items()
                ),
            )
