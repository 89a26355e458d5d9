"""The text and the table of `mindread plan --detect`: what each size of study could detect.

A contrast compares two models, scenarios or variants, and its finding is the verdict on it. A choice
is a number of wordings, and of samples or of "lines" (completions that are scored by their
likelihood). Its power is the chance that the finding would detect the effect.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from pipeline.analysis.measures import Scale
from pipeline.analysis.planning.choices import Choice, JointSize
from pipeline.analysis.planning.contrasts import ContrastPower
from pipeline.analysis.planning.costs import Cost, dollars, draws_key
from pipeline.analysis.planning.variance import DEFAULTS
from pipeline.analysis.scores.registry import METHODS_BY_NAME
from pipeline.analysis.sizes import LINES, SAMPLES
from pipeline.analysis.statistics.power import WANTED_POWER
from pipeline.report.terminal import table_text
from pipeline.text import counted, printable, usd
from storage.catalog import SHARE_OF, U_CURVE

CHOICES_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("kind", "first", "second", "claim", "method", "measure"), pl.String),
    **dict.fromkeys(("wordings", SAMPLES, LINES), pl.Int64),
    "power": pl.Float64,
    **dict.fromkeys(("planned", "recommended", "generalises", "needs_writing"), pl.Boolean),
    **dict.fromkeys(("usd", "usd_compared"), pl.Float64),
    **dict.fromkeys(("new_samples", "new_samples_compared", "new_lines"), pl.Int64),
    "rests_on": pl.String,
}

NOTHING_TO_DETECT = (
    "There is nothing to detect, as these cells have no contrast. Plan two models, a variant "
    "beside `default`, or two scenarios that `contrasts` lists."
)

_MOST_ROWS = 14  # without --detail
_MOST_UNGROUPED = 3  # pairs of models, where the study does not list them
_WORTH_RUNNING = 0.5  # with less power, a study is more likely than not to miss the effect
_HIGHEST_POWER_SHOWN = 0.99  # the model is not good enough to promise more


@dataclass(frozen=True)
class PowerPlan:
    """The power of each of a study's contrasts, at several sizes."""

    effect: float  # the difference to detect
    contrasts: list[ContrastPower]
    budget_left: float  # in USD; infinite if there is no budget
    cells: int  # that the costs cover
    is_price_guessed: bool  # the length of some priced model's replies is not known

    def table(self) -> pl.DataFrame:
        """Return a row for each choice of each contrast."""
        rows = [_table_row(plan, choice) for plan in self.contrasts for choice in plan.choices]
        return pl.DataFrame(rows, CHOICES_SCHEMA)

    def lines(self, detail: bool, pilot_samples: int) -> Iterator[str]:
        """Yield the text, given the samples of a pilot that would cover the study.

        Unless it is in `detail`, similar contrasts share a row.
        """
        if not self.contrasts:
            yield NOTHING_TO_DETECT
            return
        possible = [plan for plan in self.contrasts if not plan.problem]
        if possible:
            rows = [(_name(plan), plan) for plan in possible] if detail else _grouped(possible)
            shown = rows if detail else rows[:_MOST_ROWS]
            yield f"The chance of detecting {self._effect_text()}, by wordings x samples:\n"
            yield self._table_text(shown) + "\n"
            if len(rows) > len(shown):
                yield f"--detail lists {len(rows) - len(shown):,} more."
            yield from self._notes([plan for _, plan in shown], pilot_samples)
        yield from _problem_lines([plan for plan in self.contrasts if plan.problem], detail)
        joint = next((plan.joint for plan in possible if plan.joint), None)
        if joint is not None:
            yield self._joint_line(joint)

    def _joint_line(self, joint: JointSize) -> str:
        """Say which keys give every contrast that can have it the power wanted, and their cost."""
        served = sum(plan.joint is not None for plan in self.contrasts)
        which = "all"
        if served < len(self.contrasts):
            which = f"{served:,} of them"
        keys = " and ".join(f"`{key}: {value}`" for key, value in joint.keys.items())
        price = f"about {joint.cost}" if any(joint.cost) else "at no further cost"
        text = f"Cheapest for {which} at {WANTED_POWER:.0%}: {keys}, {price}"
        if joint.needs_writing:
            text += ", after writing more wordings"
        if joint.cost.usd > self.budget_left:
            text += " (over the budget)"
        return f"{text}."

    def _effect_text(self) -> str:
        scales = {plan.measure.scale for plan in self.contrasts}
        sizes = {
            Scale.SHARE: _amount(100 * self.effect, "point"),
            Scale.NATS: _amount(self.effect, "nat"),
            Scale.OTHER: f"{self.effect:g} in the measure's own units",
        }
        return "a difference of " + " or ".join(sizes[scale] for scale in sizes if scale in scales)

    def _table_text(self, rows: list[tuple[str, ContrastPower]]) -> str:
        # Where all rows rest on the same, a note says so, which keeps the table narrow.
        shows_sources = len({plan.rests_on for _, plan in rows}) > 1
        header = ["contrast", "measure", *["rests on"] * shows_sources, "as planned"]
        others = max(len(plan.alternatives) for _, plan in rows)
        header += ["other choices" if number == 0 else "" for number in range(others)]
        body = []
        for name, plan in rows:
            entries = [self._entry(plan, choice) for choice in plan.choices]
            body.append([name, _measure_text(plan), *[plan.rests_on] * shows_sources, *entries])
        text = table_text(header, body, name_columns=len(header))
        return "\n".join(line.rstrip() for line in text.splitlines())

    def _entry(self, plan: ContrastPower, choice: Choice) -> str:
        """Return one choice as text, such as "24x12 83% $3.20*"."""
        size = f"{choice.wordings}" if choice.draws is None else f"{choice.wordings}x{choice.draws}"
        signs = "+" * choice.needs_writing + "!" * (not choice.generalises)
        parts = [size + signs, _percent(choice.power)]
        if choice is not plan.planned:  # the forecast above has its cost
            parts.append(self._cost_text(plan, choice.cost))
        return " ".join(filter(None, parts)) + " *" * (choice is plan.recommended)

    def _cost_text(self, plan: ContrastPower, cost: Cost) -> str:
        if _draws_key(plan) == LINES:
            price = f"{self._price_text(cost)} and " if cost.usd else ""
            return f"{price}{cost.lines:,.0f} completions"
        if cost.usd:
            return self._price_text(cost)
        return f"({cost.samples:,.0f})" if cost.samples else ""

    def _price_text(self, cost: Cost) -> str:
        return dollars(cost.usd) + "?" * self.is_price_guessed

    def _notes(self, shown: list[ContrastPower], pilot_samples: int) -> Iterator[str]:
        """Yield what the signs in the table mean, and what its figures cover."""
        choices = [choice for plan in shown for choice in plan.choices]
        yield self._explain_mark(shown)
        yield from self._warn_of_low_power(shown)
        if any(not choice.generalises for choice in choices):
            yield (
                "! Too few prompts to count on generalising: the finding may speak for those alone."
            )
        short = [plan for plan in shown if any(choice.needs_writing for choice in plan.choices)]
        if short:
            counts = " or ".join(map(str, sorted({plan.written for plan in short})))
            yield f"+ More wordings must first be written: the scenarios compared have {counts}."

        keys = {_draws_key(plan) for plan in shown}
        if LINES in keys:
            yield "By likelihood, the second number is `lines`."
        if None in keys:
            yield "Exact scores need only wordings. Their cost is that of the study's other draws."
        unpriced = any(choice.cost.usd and choice.cost.unpriced_samples for choice in choices)
        yield (
            f"A size applies to the whole study, so a cost covers its {counted(self.cells, 'cell')}"
            f"{', except those of local and unpriced models' * unpriced}."
        )
        if any(choice.cost.samples and not choice.cost.usd for choice in choices):
            yield "With no price to pay, it is given in brackets as a number of samples."
        sources = {plan.rests_on for plan in shown}
        rough = sum(plan.is_rough for plan in shown)
        if rough:
            subject = (
                "This rests"
                if rough == len(shown)
                else f"{rough} of these rows rest{'s' * (rough == 1)}"
            )
            extent = "" if sources == {DEFAULTS} else " mostly"
            yield (
                f"{subject}{extent} on defaults, which are a rough guide. "
                f"`--pilot {pilot_samples}` measures the study's cells."
            )
        elif len(sources) == 1:
            yield f"This rests on the {sources.pop()}."
        left_out = max(plan.left_out for plan in shown)
        if left_out:
            yield f"Like the findings, a row leaves out up to {counted(left_out, 'unusable pair')} of cells."
        too_small = {
            plan.measure.effect_name for plan in self.contrasts if self.effect < plan.min_effect
        }
        if too_small:
            entries = ", ".join(f"{name}: {self.effect:g}" for name in sorted(map(str, too_small)))
            yield printable(
                "`min_effect` must be lowered, or a finding may call so small a difference `no`. "
                f"This assumes `min_effect: {{{entries}}}`."
            )

    def _warn_of_low_power(self, shown: list[ContrastPower]) -> Iterator[str]:
        """Yield a warning if the best that the budget buys would most likely miss the effect."""
        best = [(plan.recommended.power, plan) for plan in shown if plan.recommended]
        weak = [(power, plan) for power, plan in best if power < _WORTH_RUNNING]
        if not weak:
            return
        power, weakest = min(weak, key=lambda entry: entry[0])
        fix = f"No size reaches {WANTED_POWER:.0%}"
        if weakest.enough is not None:
            fix = f"{WANTED_POWER:.0%} would cost about {weakest.enough.cost}"
        others = f" (and {len(weak) - 1:,} more)" if len(weak) > 1 else ""
        yield printable(
            f"The budget buys only {_percent(power)} for {_name(weakest)}{others}, which is too low "
            f"to be worth running. {fix}."
        )

    def _explain_mark(self, shown: list[ContrastPower]) -> str:
        text = f"* The cheapest that reaches {WANTED_POWER:.0%}"
        if math.isfinite(self.budget_left):
            text += f", or else the best within the {usd(self.budget_left)} left of the budget"
            if any(plan.recommended is None for plan in shown):
                text += ". Where none is marked, that buys none"
        elif any(plan.recommended is None for plan in shown):
            text += ". Where none does, the contrast needs more items, scenarios or models"
        return f"{text}. Sizes that generalise come first."


def _amount(number: float, unit: str) -> str:
    text = f"{number:g}"
    return f"{text} {unit}" if text == "1" else f"{text} {unit}s"


def _percent(power: float) -> str:
    # Rounding down keeps a choice that falls short from reading as 80%.
    return f"{math.floor(100 * min(power, _HIGHEST_POWER_SHOWN) + 1e-9)}%"


def _draws_key(plan: ContrastPower) -> str | None:
    return draws_key(METHODS_BY_NAME[plan.method])


def _name(plan: ContrastPower) -> str:
    contrast = plan.contrast
    if contrast.kind == U_CURVE:
        variant = "" if contrast.second == "default" else f" under {contrast.second}"
        return f"U-curve in {contrast.first}{variant}"
    return f"{contrast.first} - {contrast.second}"


def _measure_text(plan: ContrastPower) -> str:
    """Return the measure, with its method unless that is plain sampling."""
    name = (plan.measure.effect_name or plan.measure.name).removeprefix(SHARE_OF)
    return name if plan.method == "sampled" else f"{name}, {plan.method}"


def _grouped(plans: list[ContrastPower]) -> list[tuple[str, ContrastPower]]:
    """Return the rows and their names. Many pairs of models are shown by the hardest of them."""
    rows = []
    pairs_of_models = defaultdict(list)
    for plan in plans:
        if plan.contrast.kind == "model" and not plan.is_listed:
            pairs_of_models[plan.method, plan.measure].append(plan)
        else:
            rows.append((_name(plan), plan))
    model_rows = []
    for group in pairs_of_models.values():
        if len(group) <= _MOST_UNGROUPED:
            model_rows += [(_name(plan), plan) for plan in group]
        else:
            model_rows.append((f"hardest of {len(group):,} model pairs", max(group, key=_hardness)))
    return model_rows + rows


def _hardness(plan: ContrastPower) -> tuple[float, ...]:
    """Return a key by which the contrast that asks most of a study sorts last."""
    if plan.recommended is None:
        return math.inf, -max(choice.power for choice in plan.choices)
    shortfall = max(0.0, WANTED_POWER - plan.recommended.power)
    return shortfall, *plan.recommended.cost, plan.recommended.wordings


def _problem_lines(plans: list[ContrastPower], detail: bool) -> Iterator[str]:
    """Yield why no size would give these contrasts a finding. Those with one reason share a line."""
    by_problem = defaultdict(list)
    for plan in plans:
        by_problem[plan.problem].append(_name(plan))
    for problem, names in by_problem.items():
        if len(names) > 1 and not detail:
            names = [f"{names[0]} and {len(names) - 1:,} more"]
        yield printable(f"No size would settle {', '.join(names)}: {problem}.")


def _table_row(plan: ContrastPower, choice: Choice) -> dict[str, Any]:
    contrast, key = plan.contrast, _draws_key(plan)
    return {
        **{name: getattr(contrast, name) for name in ("kind", "first", "second", "claim")},
        "method": plan.method,
        "measure": plan.measure.effect_name,
        "wordings": choice.wordings,
        SAMPLES: choice.draws if key == SAMPLES else None,
        LINES: choice.draws if key == LINES else None,
        "power": choice.power,
        "planned": choice is plan.planned,
        "recommended": choice is plan.recommended,
        "generalises": choice.generalises,
        "needs_writing": choice.needs_writing,
        "usd": choice.cost.usd,
        "usd_compared": choice.own_cost.usd,
        "new_samples": round(choice.cost.samples),
        "new_samples_compared": round(choice.own_cost.samples),
        "new_lines": round(choice.cost.lines),
        "rests_on": plan.rests_on,
    }
