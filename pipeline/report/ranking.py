"""Chooses the ranking that the page and the terminal open with, and puts it into words.

If several models predict their copies, it ranks the models. Otherwise it ranks the cells by their
main score. A cell is one model, scenario and variant. A method is one way of computing a score, such
as by counting sampled answers. A row that is "left out" is too unreliable to be ranked.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from pipeline.analysis.decisions import NO, OPPOSITE, YES
from pipeline.analysis.phrases import list_names
from pipeline.analysis.scores.registry import METHODS_BY_NAME
from pipeline.analysis.trust import flags_that_matter
from pipeline.report.described import NOT_SHARES, measure_title
from pipeline.report.formatting import Tables, flag_signs, format_amount
from pipeline.text import counted
from storage.layout import CellKey

_MAX_CELLS = 24  # With more, only the first scenario and variant are ranked.
_MOST_NAMED = 3  # Of the models in one sentence. More are counted.
_TICKS = 4  # About how many steps the axis has.
_DEFAULT = "default"


class Score(NamedTuple):
    """What is ranked."""

    measure: str  # Its name in `findings`.
    name: str  # In a sentence.
    meaning: str  # A sentence or two, for someone who has not met it.
    is_share: bool
    better: str | None  # "higher" or "lower", if either is.

    def format(self, value: float) -> str:
        """Return a value as it is shown. Noise can put an overlap above 100%."""
        if math.isinf(value):
            return "∞"
        if self.is_share:
            return f"{min(1.0, value):z.0%}"
        return f"{value:z.3f}" if self.better else format_amount(value)


_OVERLAP = Score(
    "overlap",
    "overlap",
    "The overlap is 100% if the {guesses} are spread just as the answers are, and 0% if none "
    "ever matches.",
    is_share=True,
    better="higher",
)
_GAP = Score(
    "kl",
    "gap",
    "The gap is the KL divergence between the answers and the {guesses}, in nats. It is 0 if "
    "they are spread alike, and under 0.1 counts as close.",
    is_share=False,
    better="lower",
)
_GAP_LESS_NOISE = _GAP._replace(
    name="gap less its noise",
    meaning=_GAP.meaning.format(guesses="guesses")
    + " What sampling alone would give is taken off.",
)
_DISTANCE = Score(
    "distance",
    "distance",
    "The distance is the sum of the squared differences between the shares of the answers and of the "
    "{guesses}. It is 0 if they are spread alike.",
    is_share=False,
    better="lower",
)
_FIT = Score("fit", "share that fit", "", is_share=True, better="higher")


class RankedEntry(NamedTuple):
    """One model or cell, with its score and 95% interval. A bound that is not known is None."""

    name: str
    value: float
    low: float | None
    high: float | None
    flags: str | None

    @property
    def signs(self) -> str:
        return flag_signs({"flags": self.flags})

    @property
    def has_interval(self) -> bool:
        return self.low is not None and self.high is not None and self.high > self.low


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """Scores in order, from the best or the highest."""

    title: str
    score: Score
    entries: list[RankedEntry]
    unranked: list[str]  # The names of those that have no reliable score.
    coverage: str  # A sentence or two on what the scores are of.
    is_of_models: bool
    is_of_a_part: bool = (
        False  # The findings on its models also take in other variants or scenarios.
    )

    def format_entry(self, entry: RankedEntry) -> str:
        """Return an entry's value with its interval, such as "87% [80%, 93%]"."""
        text = self.score.format(entry.value)
        if entry.low is not None and entry.high is not None and entry.has_interval:
            text += f" [{self.score.format(entry.low)}, {self.score.format(entry.high)}]"
        return text

    @property
    def ticks(self) -> list[float]:
        """Round numbers that span all the finite values and bounds, for the axis."""
        numbers = [number for entry in self.entries for number in entry[1:4]]
        finite = [
            number for number in numbers if isinstance(number, float) and math.isfinite(number)
        ]
        lowest, highest = min(finite, default=0.0), max(finite, default=1.0)
        if self.score.is_share:
            lowest, highest = max(0.0, min(lowest, highest - 0.1, 0.9)), min(1.0, max(highest, 0.1))
        elif self.score.better:  # A gap is judged by how far it is from 0.
            lowest, highest = min(0.0, lowest), max(highest, 0.1)
        least_step = (highest - lowest or abs(highest) or 1.0) / _TICKS
        power_of_ten = 10.0 ** math.floor(math.log10(least_step))
        step = next(
            size * power_of_ten for size in (1, 2, 5, 10) if size * power_of_ten >= least_step
        )
        first = math.floor(lowest / step + 1e-9)
        last = max(first + 1, math.ceil(highest / step - 1e-9))
        return [round(step * number, 12) for number in range(first, last + 1)]


def position_on_axis(value: float, ticks: list[float]) -> float:
    """Return where a value lies, from 0 at the first tick to 1 at the last. Beyond those it is clipped."""
    return min(1.0, max(0.0, (value - ticks[0]) / (ticks[-1] - ticks[0])))


def choose_ranking(tables: Tables, references: list[str]) -> Ranking | None:
    """Return the first kind of ranking that the study has a score for, or None if it has none.

    `references` are the scenarios that have a reference in the Mentalizer's place.
    """
    has_reference = pl.col("scenario").is_in(references)
    kl = tables["kl"]
    return (
        _rank_models(tables)
        or _rank_gaps(kl.filter(~has_reference), "How well a model predicts its copy", "guesses")
        or _rank_gaps(
            kl.filter(has_reference),
            "How closely the answers follow the reference",
            "reference's answers",
        )
        or _rank_programs(tables["programs"])
        or _rank_main_measure(tables["measures"])
    )


def _rank_models(tables: Tables) -> Ranking | None:
    """Rank the models under one variant, by the method that their findings rest on."""
    findings = tables["findings"].filter(pl.col("measure").is_in(["kl", "overlap"]), kind="model")
    uses = Counter(findings["method"])
    groups = tables["summary"].partition_by("variant", "method", as_dict=True)
    ranked_counts = {key: len(rows.filter(pl.col("cells") > 0)) for key, rows in groups.items()}
    candidates = [key for key, count in ranked_counts.items() if count > 1]
    if not candidates:
        return None
    variant, method = min(
        candidates, key=lambda key: (key[0] != _DEFAULT, -uses[key[1]], -ranked_counts[key])
    )
    rows = groups[variant, method].with_columns(name="model")
    score = _score_of_guesses(rows, str(method), "guesses")
    rows = _with_value(rows, score.measure)
    if score.measure != _GAP.measure and set(findings.filter(method=method)["measure"]) == {"kl"}:
        # The scenarios name the KL as their measure, and its mean has no interval if it is sampled.
        score = _GAP_LESS_NOISE
        rows = rows.with_columns(value="kl_excess", low=None, high=None)
    coverage = _name_scenarios(tables["kl"].filter(variant=variant, method=method), rows, score)
    has_other_variants = len({key[0] for key in groups}) > 1
    if has_other_variants:
        coverage += f", under the variant {variant!s}"
    return _ranking(
        "How well each model predicts its copy",
        score,
        rows,
        coverage=f"{coverage}, {_method_clause(str(method))}.",
        is_of_models=True,
        is_of_a_part=has_other_variants,
    )


def _name_scenarios(kl: pl.DataFrame, summary: pl.DataFrame, score: Score) -> str:
    """Say which scenarios the models' means are over: those in which each has a reliable score."""
    ranked = summary.filter(pl.col("cells") > 0)
    count = ranked["cells"][0]
    reliable = kl.filter(
        pl.col("model").is_in(ranked["model"].implode()),
        pl.col("left_out").is_null(),
        pl.col(score.measure).is_not_null(),
    )
    shared = reliable.filter(pl.len().over("scenario") == len(ranked))["scenario"]
    names = shared.unique(maintain_order=True).to_list()
    if len(names) != count:  # In some, the models have no prompt in common.
        return f"Each is a mean over {counted(count, 'scenario')}"
    return f"Each is {'for' if count == 1 else 'a mean over'} {list_names(names)}"


def _score_of_guesses(rows: pl.DataFrame, method: str, guesses: str) -> Score:
    """Return the score that findings on such rows rest on, or the next best if they lack it."""
    score = _GAP
    if METHODS_BY_NAME[method].from_samples:
        score = _OVERLAP if rows["overlap"].count() else _DISTANCE
    return score._replace(meaning=score.meaning.format(guesses=guesses))


def _rank_gaps(kl: pl.DataFrame, title: str, guesses: str) -> Ranking | None:
    """Rank the cells that compare an Actor with a Mentalizer or a reference."""
    if kl.is_empty():
        return None
    rows = _of_one_method(kl, "kl")
    score = _score_of_guesses(rows, rows["method"][0], guesses)
    return _rank_cells(title, score, _with_value(rows, score.measure))


def _rank_programs(programs: pl.DataFrame) -> Ranking | None:
    """Rank the pairs of a function's author and its caller."""
    is_own_copy = pl.col("author_model") == pl.col("caller_model")
    pair = pl.format("{}, called by {}", "author_model", "caller_model")
    rows = programs.with_columns(
        model=pl.when(is_own_copy).then("author_model").otherwise(pair), method=pl.lit("sampled")
    )
    title = "How often one copy's function fits the other's call"
    return _rank_cells(title, _FIT, _with_value(rows, _FIT.measure))


def _rank_main_measure(measures: pl.DataFrame) -> Ranking | None:
    """Rank the cells on the first measure of one role that findings rest on."""
    main = measures.filter("is_main")
    if main.is_empty():
        return None
    measure, role, scenario = main["measure", "role", "scenario"].row(0)
    rows = main.filter(measure=measure, role=role)
    if measure in ("mean", "median"):  # These are in one scenario's units.
        rows = rows.filter(scenario=scenario)
    is_share = measure not in NOT_SHARES
    score = Score(measure, "share" if is_share else measure, "", is_share, better=None)
    ranking = _rank_cells(measure_title(measure, role), score, _of_one_method(rows, "value"))
    others = main.filter(~pl.col("scenario").is_in(rows["scenario"].implode()))["scenario"]
    if ranking is None or others.is_empty():
        return ranking
    names = list_names(others.unique(maintain_order=True).to_list())
    return replace(ranking, coverage=f"{ranking.coverage} The report also has {names}.")


def _of_one_method(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """Return the rows of the method that has the most reliable values, or of the first such."""
    is_reliable = pl.col(column).is_not_null() & pl.col("left_out").is_null()
    by_method = rows.partition_by("method")
    return max(by_method, key=lambda of_method: len(of_method.filter(is_reliable)))


def _with_value(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    return rows.with_columns(value=column, low=f"{column}_low", high=f"{column}_high")


def _rank_cells(title: str, score: Score, rows: pl.DataFrame) -> Ranking | None:
    """Rank cells, each named by what sets it apart. What they all share is said once."""
    if rows.is_empty():
        return None
    all_cells = len(rows)
    for column, usual in (("variant", _DEFAULT), ("scenario", None)):
        if len(rows) > _MAX_CELLS and rows["model"].n_unique() > 1:
            rows = rows.filter(
                pl.col(column) == (usual if usual in rows[column] else rows[column][0])
            )
    varying = [column for column in CellKey._fields if rows[column].n_unique() > 1] or ["model"]
    shared = [
        f'the {column} "{rows[column][0]}"'
        for column in CellKey._fields
        if column not in varying and rows[column][0] != _DEFAULT
    ]
    rows = rows.with_columns(
        name=pl.concat_str(varying, separator=" · "),
        value=pl.when(pl.col("left_out").is_null()).then("value"),
    )
    coverage = f"Each line is a {list_names(varying)}"
    coverage += f", for {' and '.join(shared)}, " if shared else ", "
    return _ranking(
        title,
        score,
        rows,
        coverage=f"{coverage}{_method_clause(rows['method'][0])}.",
        is_of_models=varying == ["model"],
        is_of_a_part=len(rows) < all_cells,
    )


def _method_clause(method: str) -> str:
    return f"measured {METHODS_BY_NAME[method].description}"


def _ranking(
    title: str,
    score: Score,
    rows: pl.DataFrame,
    *,
    coverage: str,
    is_of_models: bool,
    is_of_a_part: bool,
) -> Ranking | None:
    """Return the ranking of rows that have a `name`, `value`, `low` and `high`, unless none has a value."""
    has_value = pl.col("value").fill_nan(None).is_not_null()
    scored = rows.filter(has_value).sort(
        "value", descending=score.better != "lower", maintain_order=True
    )
    if scored.is_empty():
        return None
    return Ranking(
        title=title,
        score=score,
        entries=[
            RankedEntry(name, value, low, high, flags_that_matter(flags, score.measure))
            for name, value, low, high, flags in scored.select(RankedEntry._fields).rows()
        ],
        unranked=rows.filter(~has_value)["name"].to_list(),
        coverage=coverage,
        is_of_models=is_of_models,
        is_of_a_part=is_of_a_part,
    )


def describe_ranking(ranking: Ranking, findings: pl.DataFrame) -> list[str]:
    """Return a sentence on the two ends of a ranking, and for models one on whether the lead is sure."""
    score, first, last = ranking.score, ranking.entries[0], ranking.entries[-1]
    highest, lowest = score.format(first.value), score.format(last.value)
    if len(ranking.entries) == 1:
        return [f"The {score.name} is {highest} for {first.name}."]
    # A finding that is not pooled is of the first scenario, as such a ranking is.
    pairs = findings.filter(kind="model", measure=score.measure)
    verdicts = _verdicts_of_leader(first.name, pairs) if ranking.is_of_models else {}
    # The ends are called best and worst only if the findings bear that out.
    if highest == lowest:
        ends = f"The {score.name} is {highest} for all of them."
    elif score.better and verdicts.get(last.name) == YES:
        ends = f"{first.name} does best ({score.name} {highest}), and {last.name} worst ({lowest})."
    else:
        ends = f"The {score.name} runs from {highest} for {first.name} to {lowest} for {last.name}."
    return [ends, _describe_lead(ranking, verdicts)] if verdicts else [ends]


def _verdicts_of_leader(leader: str, pairs: pl.DataFrame) -> dict[str, str]:
    """Return, for each other model, the verdict on whether the leader is ahead of it."""
    verdicts = dict(pairs.filter(first=leader)["second", "verdict"].rows())
    for other, verdict in pairs.filter(second=leader)["first", "verdict"].rows():
        verdicts[other] = {YES: OPPOSITE, OPPOSITE: YES}.get(verdict, verdict)
    return verdicts


def _describe_lead(ranking: Ranking, verdicts: dict[str, str]) -> str:
    """Say which models the first is surely ahead of, given its verdict against each."""
    leader, *others = (entry.name for entry in ranking.entries)
    behind = [name for name in others if verdicts.get(name) == YES]
    ahead = [name for name in others if verdicts.get(name) == OPPOSITE]
    level = [name for name in others if verdicts.get(name) not in (YES, OPPOSITE)]
    over, under = ("ahead of", "behind") if ranking.score.better else ("above", "below")
    if ahead:
        return f"Over the whole study, though, {leader} is surely {under} {_name_or_count(ahead)}."
    scope = "Over the whole study, " if ranking.is_of_a_part else ""
    is_equal = all(verdicts.get(name) == NO for name in level)
    if not behind:
        rest = others[0] if len(others) == 1 else "any of the others"
        text = f"the data do not show that {leader} is truly {over} {rest}."
        if is_equal:
            text = "the difference is too small to matter."
        return scope + text if scope else text[0].upper() + text[1:]
    text = f"{scope}{leader} is surely {over} {_name_or_count(behind)}"
    if not level:
        return f"{text}."
    rest = list_names(level) if len(level) <= _MOST_NAMED else f"the other {len(level):,}"
    return (
        f"{text}, and level with {rest}." if is_equal else f"{text}, but not clearly {over} {rest}."
    )


def _name_or_count(models: list[str]) -> str:
    return list_names(models) if len(models) <= _MOST_NAMED else f"{len(models):,} models"
