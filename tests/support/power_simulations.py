"""Simulations that set the power which `plan --detect` predicts against how often findings say yes.

A population gives each wording a distribution for the Actor, and another distribution. The
Mentalizer mixes the two: at a weight of 0.45 under `default`, and of 0.3 under the variant `better`,
times a log-normal factor for each wording. Replies are drawn from those, and go through the real
scorers, effects and findings. Tests run a few trials, and benchmarks/power.py runs many.
"""

import json
import math
import zlib
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
import polars as pl
from scipy.special import expit, rel_entr

from pipeline.analysis.cell_measures import measures_of_cell
from pipeline.analysis.contrasts import pair_cells
from pipeline.analysis.effects import compute_effects
from pipeline.analysis.estimates import EstimateTable
from pipeline.analysis.findings import finding_rows
from pipeline.analysis.labels.counts import CellCounts, PromptCounts
from pipeline.analysis.planning.contrasts import PowerPlanner, Source
from pipeline.analysis.planning.costs import CostGrid, Holding
from pipeline.analysis.planning.variance import STORE
from pipeline.analysis.score_rows import PromptResult
from pipeline.analysis.scores.exact import ExactMethod
from pipeline.analysis.scores.interface import CellData, pool_prompts
from pipeline.analysis.scores.likelihood import LikelihoodMethod, score_completions
from pipeline.analysis.scores.sampled import SampledMethod, score_replies
from pipeline.analysis.scores.scorers import scorer_for
from pipeline.analysis.scores.stated import StatedMethod
from pipeline.analysis.sizes import SAMPLES
from pipeline.analysis.statistics.divergence import DEFAULT_SMOOTHING
from pipeline.analysis.statistics.power import Size
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from storage.catalog import Catalog
from storage.prompts import PromptGroupKey

BETTER = "better"
_WEIGHT_SIGMA = 0.3  # of the logarithm of a prompt's factor on the weight
_PROMPTS_FOR_TRUTH = 100_000
_STATED_CONCENTRATION = 50  # of one reply's percentages around the Mentalizer's true shares
_PAYOFFS = {"0": {"0": 3, "1": 0}, "1": {"0": 5, "1": 1}}  # the cooperative move is "0"


@dataclass(frozen=True)
class Setting:
    """A population of prompts, and the study that samples it."""

    name: str
    labels: int = 5
    concentration: float = 0.7
    answer: str = "choice"  # what the study file says, which decides the defaults
    method: str = "sampled"
    is_game: bool = False
    better_weight: float = 0.3
    fixed_share: float = 0.0  # of the wordings, at which both roles always give one answer
    items: int = 1
    models: int = 1  # they all answer alike
    scenarios: int = 1
    idle_variants: int = 0  # they change nothing, but make the family of tests larger

    def __str__(self):
        return self.name

    def draw_shares(self, wordings, items, rng):
        """Return shares by variant (`default`, then `better`), wording, item, role and label."""
        shape = (wordings, items)
        if self.is_game:
            # A wording moves both variants' log-odds together, and each a little on its own.
            log_odds = rng.normal(0, 1, shape) + rng.normal(0, 0.4, (2, *shape))
            cooperates = expit(log_odds + np.reshape([-0.25, 0.25], (2, 1, 1)))
            return np.stack([cooperates, 1 - cooperates], -1)[..., None, :]
        # Where there are items, they decide the answers, and the wordings only change the weight.
        varied = (1, items) if self.items > 1 else shape
        actor, other = rng.dirichlet(np.full(self.labels, self.concentration), (2, *varied))
        is_fixed = rng.random(varied) < self.fixed_share
        actor[is_fixed] = other[is_fixed] = np.eye(self.labels)[0]
        factors = rng.lognormal(0, _WEIGHT_SIGMA, (*shape, 1))
        weights = np.minimum(1, np.multiply.outer([0.45, self.better_weight], factors))
        mentalizer = (1 - weights) * actor + weights * other
        return np.stack(np.broadcast_arrays(actor, mentalizer), axis=-2)


FIVE_OPTIONS = Setting("5 options")
FORTY_LABELS = Setting("40 labels", 40, 0.15, answer="text")
SIXTY_FOUR_LABELS = Setting("64 labels", 64, 0.6, answer="secret")
GAME = Setting("a game", 2, is_game=True)
EXACT = Setting("exact", method="exact")


def generator(*settings):
    """Return a random generator whose seed depends on these settings alone."""
    return np.random.default_rng(zlib.crc32(repr(settings).encode()))


@cache
def true_effect(setting):
    """Return how much better the variant is, over all prompts of the population."""
    shape = (1, _PROMPTS_FOR_TRUTH) if setting.items > 1 else (_PROMPTS_FOR_TRUTH, 1)
    shares = setting.draw_shares(*shape, generator("truth"))
    if setting.is_game:
        worse, better = shares[..., 0].mean(axis=(1, 2, 3))
    elif setting.method in ("exact", "likelihood"):
        worse, better = -rel_entr(shares[..., 0, :], shares[..., 1, :]).sum(-1).mean(axis=(1, 2))
    else:
        hits = np.sum(shares[..., 0, :] * shares[..., 1, :], axis=(1, 2, 3))
        worse, better = 2 * hits / np.sum(shares**2, axis=(1, 2, 3, 4))
    return float(better - worse)


@cache
def _plan(setting, size):
    """Return the cells and the catalog of a real study of this size. Nothing of it is ever run."""
    is_sampled = setting.method in ("sampled", "stated")
    model = {"backend": "openai" if is_sampled else "transformers", "model": "org/m"}
    scenario = {"answer": setting.answer, "actor": "Pick {n}.", "answer_prefix": "Answer:"}
    scenario["wordings"] = [{"actor": f"Pick {{n}}, take {n}."} for n in range(1, size.wordings)]
    scenario["items"] = [{"id": str(n), "n": n} for n in range(setting.items)]
    if setting.answer == "choice":
        scenario["options"] = [str(label) for label in range(setting.labels)]
    if setting.is_game:
        scenario |= {"payoffs": _PAYOFFS, "better": "higher"}
    else:
        scenario["mentalizer"] = "Guess: {actor_prompt}"
    names = ["default", BETTER, *(f"idle{n}" for n in range(setting.idle_variants))]
    study = {
        "samples": size.draws if is_sampled else 0,
        "lines": max(size.draws, 1),
        "models": [model | {"name": f"m{n}"} for n in range(setting.models)],
        "scenarios": [scenario | {"name": f"s{n}"} for n in range(setting.scenarios)],
        "variants": [
            {"name": name, "system": name, "stated": setting.method == "stated"} for name in names
        ],
    }
    plan = make_plan(load_study(study, "unused"))
    scenarios = {scenario.name: scenario.record for scenario in plan.study.scenarios}
    return plan.cells, Catalog(name="", created="", scenarios=scenarios)


@cache
def _scorer(setting):
    """Return one scorer for all trials, since a game's remembers its costly payoff intervals."""
    _, catalog = _plan(setting, Size(1, 1))
    return scorer_for(catalog.scenarios["s0"], DEFAULT_SMOOTHING)


def draw_results(setting, size, rng, stored=Size()):  # noqa: B008
    """Return every cell's result. The first `stored` wordings have at least that size's draws."""
    cells, catalog = _plan(setting, size)
    shares = {
        name: setting.draw_shares(size.wordings, setting.items, rng) for name in catalog.scenarios
    }
    results = []
    for cell in cells:
        by_prompt = {}
        for wording, item in product(range(size.wordings), range(setting.items)):
            draws = max(size.draws, stored.draws if wording < stored.wordings else 0)
            roles = shares[cell.key.scenario][int(cell.key.variant == BETTER), wording, item]
            by_prompt[PromptGroupKey(str(item), wording)] = roles, draws
        results.append(_score(setting, cell.record(), _scorer(setting), by_prompt, rng))
    return results


def _score(setting, record, scorer, by_prompt, rng):
    """Draw what the setting's method needs for each prompt, and return the real scorer's result."""
    labels = [str(label) for label in range(setting.labels)]
    counts = []
    if setting.method in ("sampled", "stated"):
        counts = [
            _draw_replies(key, labels, roles, draws, setting.method == "stated", rng)
            for key, (roles, draws) in by_prompt.items()
        ]
    measures = measures_of_cell(record, scorer.scenario, [], scorer.measures, scorer.main_measure)
    cell = CellData(
        record=record,
        scorer=scorer,
        measures=measures,
        prompts=[],
        counts=CellCounts(counts),
        corrections={},
    )
    if setting.method == "sampled":
        return score_replies(cell, SampledMethod.properties)
    if setting.method == "stated":
        return StatedMethod(store=None).score(cell)

    prompts, lines = {}, []
    for key, (roles, draws) in by_prompt.items():
        if setting.method == "exact":
            prompts[key] = PromptResult(*scorer.score_probabilities(labels, roles, 1.0))
        else:  # each completion is one token, whose own log-ratio stands for its divergence
            log_p, log_q = np.log(roles[:, rng.choice(len(labels), draws, p=roles[0])])
            prompts[key] = PromptResult(*score_completions(log_p - log_q, log_p, log_q))
            lines += [(*key, 1, kl) for kl in (log_p - log_q).tolist()]
    if setting.method == "exact":
        return pool_prompts(cell, ExactMethod.properties, prompts)
    result = pool_prompts(cell, LikelihoodMethod.properties, prompts)
    columns = ["item", "wording", "count", "kl"]
    result.method_tables["lines"] = pl.DataFrame(lines, columns, orient="row")
    return result


def _draw_replies(key, labels, roles, draws, is_stated, rng):
    prompt = PromptCounts(key, None, 1, is_retired=False, is_wanted=True)
    counts = np.zeros((2, 1, len(labels) + is_stated * draws), np.int64)
    counts[: len(roles), 0, : len(labels)] = rng.multinomial(draws, roles)
    if is_stated:  # each of the Mentalizer's replies is a label of its own
        stated = rng.dirichlet(_STATED_CONCENTRATION * roles[1] + 1e-3, draws).tolist()
        counts[1, 0] = [0] * len(labels) + [1] * draws
        labels = labels + [json.dumps(dict(zip(labels, reply, strict=True))) for reply in stated]
    prompt.counts, prompt.labels = counts, pl.Series(labels)
    prompt.replies.update(dict.fromkeys(("actor", "mentalizer")[: len(roles)], draws))
    return prompt


def simulated_power(setting, size, trials, stored=Size()):  # noqa: B008
    """Return how often the finding says that `better` is ahead of `default`."""
    rng, found = generator("power", setting, size, stored), 0
    _, catalog = _plan(setting, size)
    for _ in range(trials):
        results = draw_results(setting, size, rng, stored)
        estimates = EstimateTable(results)
        effects = compute_effects(estimates, pair_cells(results, []), {})
        rows = finding_rows(estimates, effects, catalog, advise=lambda finding, effect: None)
        found += [row["verdict"] for row in rows if row["first"] == BETTER] == ["yes"]
    return found / trials


def predicted_power(setting, size, sources=()):
    """Return the power that the planner gives a study of this size, from these sources."""
    cells, catalog = _plan(setting, size)
    holdings = [Holding(cell.key, SAMPLES, (SAMPLES,), size, 1, ()) for cell in cells]
    grid = CostGrid(holdings, dict.fromkeys(catalog.scenarios, size.wordings))
    plans = PowerPlanner(cells, catalog, sources).plan(true_effect(setting), grid, math.inf)
    (plan,) = [plan for plan in plans if plan.contrast.first == BETTER]
    return plan.planned.power


def predictions(setting, size, seen, count, source=STORE, has_both_sides=True):
    """Return the predictions from each of so many stores, or pilots, whose size is `seen`."""
    rng, powers = generator("predictions", setting, seen), []
    for _ in range(count):
        results = draw_results(setting, seen, rng)
        if not has_both_sides:
            results = [result for result in results if result.key.variant == "default"]
        powers.append(predicted_power(setting, size, [Source(source, results)]))
    return np.array(powers)
