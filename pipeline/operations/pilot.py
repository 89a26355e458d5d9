"""A pilot draws a few live samples of each model, to measure its cost, speed and unread replies.

The samples go to a separate store inside the study's store, so the study's prompts can still be
edited afterwards. What they cost counts against the study's budget.

A cell is one model, scenario and variant. A prompt group is the prompts of one item and wording in
a cell. A sweep may list a prompt's options in several orders, called rotations. A pilot uses only
the first, so its groups have one prompt for each role. "Live" means not through a batch API.
A label is the answer that is read from a reply, and an unread reply has none.

A plain pilot spreads its samples over as many prompts as it can. One for `plan --detect` must show
how answers vary, so it draws several for each prompt, and asks every variant the same prompts.
"""

import math
import random
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import chain, groupby, zip_longest
from typing import NamedTuple

import msgspec

from pipeline.analysis.labels.judgements import read_verdicts
from pipeline.analysis.labels.labelling import SAMPLE_COLUMNS
from pipeline.analysis.labels.table import make_labels
from pipeline.backends.model_entry import HostedModel, Model
from pipeline.errors import InputError, store_faults_as
from pipeline.events import Listener, Notice, Stop
from pipeline.report.forecast import judge_row_name
from pipeline.report.unread import unread_lines
from pipeline.study.plan.cell import Cell
from pipeline.study.plan.planner import Plan
from pipeline.study.reconcile.phases import reconcile
from pipeline.study.reconcile.view import StoreView
from pipeline.text import usd
from storage import layout
from storage.layout import CellKey
from storage.prompts import Prompt, by_group_id
from storage.reader import Store
from storage.runs import total_spend
from storage.writer import Writer

MAX_PILOT_SAMPLES = 10_000
WORDINGS_FOR_POWER = 8  # the most that a pilot for power uses
_SAMPLES_FOR_POWER = 16  # for each role of a prompt; with fewer, the noise is overstated
# The most items that it uses, if the scenario has several wordings, and if it has one.
_ITEMS_IN_EACH_WORDING = 4
_ITEMS_IN_ONE_WORDING = 16

# For each model, how many replies had each reason for having no label. None counts labelled ones.
ReasonCounts = dict[str, Counter[str | None]]


class PilotSummary(NamedTuple):
    """What a pilot shows about the reading of its replies."""

    reasons: ReasonCounts
    unread_lines: list[str]  # on the forms that could not be read, if those are many


class _Candidate(NamedTuple):
    """A prompt group that the pilot may sample."""

    cell: Cell
    prompts: list[Prompt]


@store_faults_as(InputError)
def run_pilot(
    plan: Plan, store: Store, emit: Listener, stop: Stop, *, samples: int, for_power: bool = False
) -> PilotSummary:
    """Draw about `samples` samples of each model, and count them by why they have no label."""
    from pipeline.operations.sweep import run_sweep  # slow to import, and a plan alone needs none

    if not (isinstance(samples, int) and 1 <= samples <= MAX_PILOT_SAMPLES):
        raise InputError(f"--pilot: give a count from 1 to {MAX_PILOT_SAMPLES:,}")
    if not plan.cells:
        raise InputError(
            "--pilot: the study has no models to sample. To try its judges on a few replies, sweep "
            "it with a small --budget."
        )
    # The study's store is locked, so that no sweep spends the same budget meanwhile.
    with Writer(store) as writer:
        # This fits the plan into the store in memory, and refuses a name with changed settings.
        reconciled = reconcile(plan, store)
        spent_usd = total_spend(store.runs(), reconciled.catalog).charged
        # The study's `store.runs()` includes the spend of the stores in this folder.
        pilot_store = store.within(f"{layout.PILOTS}/{writer.run_id}")
        pilot_plan = _pilot_plan(reconciled.plan, samples, spent_usd, for_power)
        budget_usd = reconciled.plan.study.budget_usd
        if budget_usd is not None and spent_usd:
            left = usd(max(0.0, budget_usd - spent_usd))
            emit(
                Notice(
                    f"Earlier runs left {left} of the budget of {usd(budget_usd)} for this pilot."
                )
            )
        run_sweep(pilot_plan, pilot_store, emit, stop)
    return _summarise(pilot_store, plan)


def samples_to_cover(plan: Plan) -> int:
    """Return the samples with which a pilot for power asks all that it can, up to its limit."""
    prompts: Counter[str] = Counter()
    for cell in plan.cells:
        scenario = plan.source.scenarios_with_all_wordings[cell.key.scenario]
        wordings = min(1 + len(scenario.wordings), WORDINGS_FOR_POWER)
        first = cell.base_prompts[0].wording
        groups = _groups_for_power(cell, has_wordings=wordings > 1)
        prompts[cell.key.model] += wordings * sum(
            len(group) for group in groups if group[0].wording == first
        )
    return min(_SAMPLES_FOR_POWER * max(prompts.values(), default=1), MAX_PILOT_SAMPLES)


def _summarise(pilot_store: Store, plan: Plan) -> PilotSummary:
    """Label the pilot's replies, and say how many of them cannot be read, and why."""
    view = StoreView.of(pilot_store, SAMPLE_COLUMNS)
    counts: ReasonCounts = defaultdict(Counter)
    by_role: dict[tuple[CellKey, str], Counter[str | None]] = defaultdict(Counter)
    labels = make_labels(view, view.catalog.cells, {})
    for record in view.catalog.cells:
        for rows in labels.read_cell(record.key, ["role", "reason"]):
            for role, reason in rows["role", "reason"].iter_rows():
                by_role[record.key, role][reason] += 1
                counts[record.key.model][reason] += 1
    for judge in view.catalog.judges:
        for verdicts in (
            () if judge.is_reader else read_verdicts(pilot_store.files, judge, ("model",))
        ):
            for model, reason in verdicts["model", "reason"].iter_rows():
                counts[judge_row_name(judge.name, model)][reason] += 1

    planned = sum(
        cell.samples / prompt.rotations for cell in plan.cells for prompt in cell.base_prompts
    )
    drawn = sum(of_role.total() for of_role in by_role.values())
    return PilotSummary(counts, unread_lines(view, labels, by_role, scale=planned / max(1, drawn)))


def _pilot_plan(plan: Plan, samples: int, spent_usd: float, for_power: bool) -> Plan:
    """Return a plan of about `samples` samples for each model, within the remaining budget."""
    # `groupby` relies on the plan's having each model's cells next to each other.
    cells_by_model = [list(cells) for _, cells in groupby(plan.cells, lambda cell: cell.key.model)]
    if for_power:
        candidates_by_model = [_paired_candidates(cells) for cells in cells_by_model]
    else:
        candidates_by_model = [_shuffled_candidates(cells, samples) for cells in cells_by_model]
    # All prompts get the same number of samples. For power, reaching every model's prompts comes
    # before giving every model all its samples.
    prompt_counts = [_count_prompts(candidates) for candidates in candidates_by_model]
    if for_power:
        samples_per_prompt = max(math.ceil(samples / max(prompt_counts)), _SAMPLES_FOR_POWER)
    else:
        samples_per_prompt = math.ceil(samples / min(prompt_counts))
    cells = []
    for candidates in candidates_by_model:
        cells += _choose_cells(candidates, samples=samples, samples_per_prompt=samples_per_prompt)
    if for_power:  # A finding may rest on exact scores or on likelihoods, which cost nothing.
        cells = [_with_scores(cell) for cell in cells]

    # The pilot's store starts with no spend, so its budget is what the study's store has left.
    budget_left_usd = plan.source.budget_option  # It is infinite after `--budget none`.
    if plan.study.budget_usd is not None:
        budget_left_usd = max(0.0, plan.study.budget_usd - spent_usd)
    study = plan.study.model_copy(
        update={"samples": samples_per_prompt, "precision": None, "budget_usd": None}
    )
    source = replace(
        plan.source,
        study=study,
        written=study,
        # Any value but None will do. None would bring on the checks for a study's default store.
        out="the pilot's",
        budget_option=budget_left_usd,
    )
    judge_cells = [replace(cell, model=_unbatched(cell.model)) for cell in plan.judge_cells]
    return Plan(source, cells, skipped=[], judge_cells=judge_cells)


def _unbatched(model: Model) -> Model:
    return model.model_copy(update={"batch": False}) if isinstance(model, HostedModel) else model


def _count_prompts(candidates: list[_Candidate]) -> int:
    return sum(len(candidate.prompts) for candidate in candidates)


def _shuffled_candidates(cells: list[Cell], max_per_cell: int) -> list[_Candidate]:
    """Return one model's prompt groups, ordered so that the first few are an even selection.

    The variants take turns, and so do the cells of each variant. The order is the same every time.
    """
    rng = random.Random(0)
    by_variant: dict[str, list[list[_Candidate]]] = defaultdict(list)
    for cell in rng.sample(cells, len(cells)):
        unrotated = (prompt for prompt in cell.base_prompts if prompt.rotation == 0)
        groups = list(by_group_id(unrotated).values())
        picked = rng.sample(groups, min(max_per_cell, len(groups)))
        by_variant[cell.key.variant].append([_Candidate(cell, prompts) for prompts in picked])
    return _interleave([_interleave(by_cell) for by_cell in by_variant.values()])


def _paired_candidates(cells: list[Cell]) -> list[_Candidate]:
    """Return one model's prompt groups, ordered so that the first few can be paired.

    Every cell is asked its first prompt, then its second, and so on.
    """
    by_cell = []
    for cell in cells:
        has_wordings = len({prompt.wording for prompt in cell.base_prompts}) > 1
        by_cell.append([_Candidate(cell, group) for group in _groups_for_power(cell, has_wordings)])
    return _interleave(by_cell)


def _groups_for_power(cell: Cell, has_wordings: bool) -> list[list[Prompt]]:
    """Return the prompt groups of a cell's first few items."""
    unrotated = [prompt for prompt in cell.base_prompts if prompt.rotation == 0]
    most_items = _ITEMS_IN_EACH_WORDING if has_wordings else _ITEMS_IN_ONE_WORDING
    items = list(dict.fromkeys(prompt.item for prompt in unrotated))[:most_items]
    return list(by_group_id(prompt for prompt in unrotated if prompt.item in items).values())


def _with_scores(cell: Cell) -> Cell:
    """Return a pilot's cell with the method that scores it in the study, if there is one."""
    variant = cell.variant.model_copy(update={"trajectory": None})  # no finding rests on those
    scored = replace(cell, variant=variant, is_scored=True, lines=None)
    return scored if scored.method else cell


def _interleave(lists: list[list[_Candidate]]) -> list[_Candidate]:
    """Return the first entry of each list, then the second of each, and so on."""
    padded = chain.from_iterable(zip_longest(*lists))
    return [candidate for candidate in padded if candidate is not None]


def _choose_cells(
    candidates: list[_Candidate], *, samples: int, samples_per_prompt: int
) -> list[Cell]:
    """Take prompt groups in order until they give `samples` samples, and return their cells."""
    cells: dict[CellKey, Cell] = {}
    prompts: dict[CellKey, list[Prompt]] = defaultdict(list)
    planned_samples = 0
    for cell, group in candidates:
        if planned_samples >= samples:
            break
        cells[cell.key] = cell
        prompts[cell.key] += [msgspec.structs.replace(prompt, rotations=1) for prompt in group]
        planned_samples += samples_per_prompt * len(group)
    return [_pilot_cell(cell, prompts[key], samples_per_prompt) for key, cell in cells.items()]


def _pilot_cell(cell: Cell, prompts: list[Prompt], samples_per_prompt: int) -> Cell:
    """Return the cell with only these prompts, to be sampled live with no other scoring method."""
    model = _unbatched(cell.model)
    # `run_sweep` knows a pilot by `is_scored=False`, and then gives no forecast of its cost.
    return replace(
        cell, model=model, base_prompts=prompts, is_scored=False, samples=samples_per_prompt
    )
