"""A pilot: a few live samples of each model, to measure it by.

They go to a store of their own within the study's, so they fix no prompt. Their spend counts.
"""

import math
import random
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import chain, groupby, zip_longest

import msgspec
import polars as pl

from pipeline.backends.model_entry import HostedModel
from pipeline.errors import InputError, store_faults_as
from pipeline.events import Listener, Stop
from pipeline.operations.sweep import run_sweep
from pipeline.reading.answers import read_replies
from pipeline.study.plan import Cell, Plan
from pipeline.study.reconcile import reconcile
from storage import layout
from storage.reader import Store
from storage.schema import Prompt, by_question
from storage.spend import total_spend
from storage.writer import Writer

MOST_SAMPLES = 10_000


def run_pilot(plan: Plan, store: Store, samples: int, emit: Listener, stop: Stop) -> Store:
    """About so many samples for each model, spread over its variants, scenarios and prompts."""
    if not 1 <= samples <= MOST_SAMPLES:
        raise InputError(f"--pilot: give a count from 1 to {MOST_SAMPLES:,}")
    # The store is locked, so that no sweep spends the same budget meanwhile.
    with store_faults_as(InputError), Writer(store) as writer:
        reconciled = reconcile(plan, store)
        spent = total_spend(store.runs(), reconciled.catalog).charged
        pilot = store.within(f"{layout.PILOTS}/{writer.run_id}")
        run_sweep(_reduced(reconciled.plan, samples, spent), pilot, emit, stop)
    return pilot


def unreadable(pilot: Store) -> dict[str, Counter[str | None]]:
    """By model, how many of its replies had each reason for having no label, or None."""
    catalog = pilot.catalog()
    prompts = pilot.prompts()
    samples = pilot.samples(["text", "status"])
    reasons: dict[str, Counter[str | None]] = defaultdict(Counter)
    for record in catalog.cells:
        reading = catalog.scenarios[record.key.scenario]
        prefill = record.settings.prefill
        options = {prompt.key: prompt.options for prompt in prompts[record.key]}
        for rows in map(pl.DataFrame, filter(len, samples.read(record.key, ["text", "status"]))):
            replies = rows["text"].to_list(), rows["status"].to_list()
            outcomes = read_replies(
                *replies,
                reading.for_role(rows["role"][0], record.is_stated),
                prefill,
                options=[options[key] for key in rows["role", "prompt"].iter_rows()],
            )
            reasons[record.key.model].update(outcome.reason for outcome in outcomes)
    return reasons


def _reduced(plan: Plan, samples: int, spent: float) -> Plan:
    by_model = [list(cells) for _, cells in groupby(plan.cells, lambda cell: cell.key.model)]
    asked = [_in_turn(cells, samples) for cells in by_model]
    fewest = min(sum(len(prompts) for _, prompts in own) for own in asked)
    each = math.ceil(samples / fewest)
    cells: list[Cell] = []
    for own in asked:
        chosen: dict[int, tuple[Cell, list[Prompt]]] = {}
        for cell, prompts in own:
            if each * sum(len(taken) for _, taken in chosen.values()) < samples:
                taken = chosen.setdefault(id(cell), (cell, []))[1]
                taken += (msgspec.structs.replace(prompt, rotations=1) for prompt in prompts)
        cells += (_as_pilot(cell, taken, each) for cell, taken in chosen.values())
    budget = plan.study.budget_usd
    study = plan.study.model_copy(update={"samples": each, "precision": None, "budget_usd": None})
    source = replace(
        plan.source,
        study=study,
        written=study,
        out="the pilot's",
        budget_option=plan.source.budget_option if budget is None else max(0.0, budget - spent),
    )
    return Plan(source, cells, [])


def _in_turn(cells: list[Cell], most: int) -> list[tuple[Cell, list[Prompt]]]:
    """Questions, with each role's prompt: one from each variant in turn, and each cell in turn."""
    rng, by_variant = random.Random(0), defaultdict(list)
    for cell in rng.sample(cells, len(cells)):
        firsts = (prompt for prompt in cell.asked if prompt.rotation == 0)
        questions = list(by_question(firsts).values())
        picked = rng.sample(questions, min(most, len(questions)))
        by_variant[cell.key.variant].append([(cell, prompts) for prompts in picked])
    return _woven([_woven(own) for own in by_variant.values()])


def _woven(lists: list[list[tuple[Cell, list[Prompt]]]]) -> list[tuple[Cell, list[Prompt]]]:
    return [one for one in chain.from_iterable(zip_longest(*lists)) if one is not None]


def _as_pilot(cell: Cell, prompts: list[Prompt], samples: int) -> Cell:
    is_hosted = isinstance(cell.model, HostedModel)
    model = cell.model.model_copy(update={"batch": False}) if is_hosted else cell.model
    return replace(cell, model=model, asked=prompts, is_scored=False, samples=samples)
