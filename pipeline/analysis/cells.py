"""Everything that is computed from one cell alone: a result for each prompt, and one for them all."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.analysis import trust
from pipeline.analysis.conditions import TOKEN_PROBABILITIES, Condition
from pipeline.analysis.labels.counts import ROLES, CellCounts, PromptCounts, attempts
from pipeline.analysis.many_prompts import are_too_many
from pipeline.analysis.one_prompt import Pool
from pipeline.analysis.pooling import Stratum
from pipeline.analysis.scorers import Score, Scorer
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.divergence import Shares
from pipeline.analysis.verdict import NOT_YET_SCORED
from pipeline.reading.choices import merged_options
from pipeline.reading.listing import listed_answers
from pipeline.text import counted
from storage.layout import CellKey
from storage.schema import CellRecord, Prompt, Question, ScenarioRecord

_ONE_POSITION_WORTH_A_NOTE = 0.8
_SUMMED = [f"{count}_{role}" for count in ("n", "valid", "unlabelled") for role in ROLES]


@dataclass
class PromptResult:
    score: Score
    evidence: Evidence
    labels: pl.Series
    weights: NDArray[Any]  # counts (sampled) or probabilities (exact), by role, rotation and label

    @cached_property
    def label_keys(self) -> NDArray[np.uint64]:
        """Numbers by which another model's labels can be matched."""
        return self.labels.hash().to_numpy()

    @property
    def shares(self) -> Shares:
        """By role and label."""
        totals = self.weights.sum(axis=1)
        shares: Shares = totals / np.maximum(totals.sum(axis=1, keepdims=True), 1e-300)
        return shares


class Position(NamedTuple):
    role: str
    position: int
    replies: int
    share: float


@dataclass
class CellResult:
    record: CellRecord
    method: str
    prompts: dict[Question, PromptResult]
    used: dict[Question, PromptResult]  # those that its means are over
    score: Score  # with one prompt, that prompt's own
    evidence: Evidence
    served_model: str | None = None
    is_paired: bool = False
    positions: Sequence[Position] = ()
    condition: Condition = TOKEN_PROBABILITIES  # under which its answers were given
    sampled_under: Condition | None = None  # that of its cell's samples, if there are any

    @property
    def key(self) -> CellKey:
        return self.record.key

    @property
    def is_counted(self) -> bool:
        """From samples, and not from token probabilities."""
        return self.method in ("sampled", "stated")

    @property
    def is_plain(self) -> bool:
        """Whether its Mentalizer's replies could as well be set against any other Actor's."""
        return not (self.is_paired or self.record.actor_from or self.record.is_stated)

    @property
    def predicts_another_model(self) -> bool:
        return (self.record.actor_from or self.key).model != self.key.model

    @cached_property
    def place(self) -> dict[str, Any]:
        return self.key._asdict() | {"method": self.method} | marks_of([self])

    @property
    def replies(self) -> int:
        """That were drawn for it."""
        roles = filter(self.record.draws, self.record.roles) if self.is_counted else ()
        return sum(getattr(self.score, f"n_{role}") for role in roles)

    @property
    def pair(self) -> dict[str, str]:
        return {
            "author_model": (self.record.actor_from or self.key).model,
            "caller_model": self.key.model,
        }

    def row(self, score: Score) -> dict[str, object]:
        """Of the score's table."""
        stopped = None if self.method == "exact" else self.record.stopped
        shared = {"served_model": self.served_model, "stopped": stopped, **self.pair}
        shared["target"] = self.record.actor_from and self.record.actor_from.model
        return (
            self.place
            | shared
            | vars(score)
            | {"flags": trust.flags_text(trust.flags_of(vars(score)))}
        )

    @cached_property
    def measures(self) -> dict[str, Stratum]:
        """Those that means and effects may use, by name."""
        found: dict[str, dict[Question, Any]] = defaultdict(dict)
        for question, prompt in self.prompts.items():
            if not (self.score.left_out or prompt.score.left_out):
                for name, measured in prompt.evidence.measures.items():
                    found[name][question] = measured
        return dict(found)


def marks_of(cells: Collection[CellResult]) -> dict[str, str | None]:
    """The `source` and `flags` of a row that is made from these."""
    sources = sorted({source for cell in cells if (source := cell.record.source)})
    flags = (flag for cell in cells for flag in trust.flags_of(vars(cell.score)))
    return {"source": ", ".join(sources) or None, "flags": trust.flags_text(flags)}


def sampled_result(record: CellRecord, scorer: Scorer, counts: CellCounts) -> CellResult:
    # One that the study does not ask for may have only exact scores, and then is not missing here.
    drawn = [prompt for prompt in counts.prompts if prompt.replies or prompt.is_wanted]
    counts = replace(counts, prompts=drawn or counts.prompts)
    pool, prompts = Pool.empty() if len(counts.prompts) > 1 else None, {}
    doubts = [trust.why_left_out(attempts([prompt]), is_cell=False) for prompt in counts.prompts]
    has_better = any(
        _has_replies(p, record) and not doubt
        for p, doubt in zip(counts.prompts, doubts, strict=True)
    )
    for prompt, doubt in zip(counts.prompts, doubts, strict=True):
        score, evidence = scorer.sampled(prompt, None if doubt and has_better else pool)
        _weigh_attempts(score, [prompt], is_cell=False)
        prompts[prompt.question] = PromptResult(score, evidence, *scorer.distributions(prompt))
    result = pooled_result(record, scorer.method, scorer, prompts, pool, has_better)
    _weigh_attempts(result.score, counts.prompts, is_cell=True)
    result.is_paired = counts.prompts[0].pairs is not None
    for evidence in (result.evidence, *(own.evidence for own in prompts.values())):
        evidence.lacks = _lacking_role(record, counts)
    result.positions = _positions(record, counts, scorer.scenario)
    for note in _notes(record, counts, result.positions):
        result.score.add_note(note)
    return result


def exact_result(
    record: CellRecord,
    scorer: Scorer,
    prompts: list[Prompt],
    counts: CellCounts,
    scores: pl.DataFrame,
) -> CellResult | None:
    """Of the prompts that have scores for every role and rotation, as the study now stands."""
    stored: dict[tuple[str, int, str], dict[str, float]] = defaultdict(dict)
    columns = scores.select("role", "prompt", "fingerprint", "option", "probability")
    for role, number, fingerprint, option, probability in columns.iter_rows():
        stored[role, number, fingerprint][option] = probability
    by_question: dict[Question, dict[tuple[str, int], dict[str, float]]] = defaultdict(dict)
    for prompt in prompts:
        if own := stored.get((prompt.role, prompt.number, prompt.exact_fingerprint or "")):
            by_question[prompt.question].setdefault((prompt.role, prompt.rotation), own)
    results = {}
    for prompt_counts in counts.prompts:
        own_scores = by_question[prompt_counts.question]
        if own_scores and (found := _exact_prompt(record, scorer, prompt_counts, own_scores)):
            results[prompt_counts.question] = found
    if not results:
        return None
    result = pooled_result(record, "exact", scorer, results)
    if 2 * sum(bool(own.score.left_out) for own in results.values()) > len(results):
        result.score.left_out = trust.LOW_OPTION_MASS
    if unscored := sum(one.is_wanted and one.question not in results for one in counts.prompts):
        total = unscored + len(results)
        result.score.add_note(f"{unscored:,} of {total:,} prompts are not yet scored")
        if are_too_many(unscored, total):
            result.evidence.why_partial = NOT_YET_SCORED
    return result


def _exact_prompt(
    record: CellRecord,
    scorer: Scorer,
    counts: PromptCounts,
    stored: Mapping[tuple[str, int], dict[str, float]],
) -> PromptResult | None:
    merged = listed_answers(scorer.scenario.for_item(counts.options))
    labels = list(dict.fromkeys(merged.values()))
    columns = {label: column for column, label in enumerate(labels)}
    probabilities = np.zeros((len(ROLES), counts.rotations, len(labels)))
    for role in record.roles:
        for rotation, into in enumerate(probabilities[ROLES.index(role)]):
            if (own := stored.get((role, rotation), {})).keys() != merged.keys() or not any(
                own.values()
            ):
                return None
            for option, probability in own.items():
                into[columns[merged[option]]] += probability
    masses = probabilities.sum(axis=2, keepdims=True)
    shares = (probabilities / np.where(masses > 0, masses, 1)).mean(axis=1)
    option_mass = float(masses[: len(record.roles)].mean(axis=1).min())
    score, evidence = scorer.exact(labels, shares, option_mass)
    score.left_out = trust.why_exact_left_out(option_mass)
    return PromptResult(score, evidence, pl.Series(labels, dtype=pl.String), shares[:, None])


def pooled_result(
    record: CellRecord,
    method: str,
    scorer: Scorer,
    prompts: dict[Question, PromptResult],
    pool: Pool | None = None,
    leave_out: bool | None = None,
) -> CellResult:
    """Prompts that are `left_out` stay out of its means, unless there are no others."""
    if leave_out is None:
        leave_out = not all(own.score.left_out for own in prompts.values())
    used = {q: own for q, own in prompts.items() if not (leave_out and own.score.left_out)}
    if len(prompts) == 1:
        (only,) = prompts.values()
        return CellResult(record, method, prompts, used, only.score, only.evidence)
    scored = {question: (own.score, own.evidence) for question, own in used.items()}
    score, evidence = scorer.pooled(scored, pool)
    for name in (
        name for name in _SUMMED if getattr(next(iter(used.values())).score, name, None) is not None
    ):
        setattr(score, name, sum(getattr(own.score, name) for own in prompts.values()))
    score.prompts = sum(own.score.has_score() for own in used.values())
    if lacking := len(prompts) - score.prompts:
        score.add_note(f"{lacking:,} of {len(prompts):,} prompts have no score, or are left out")
    if are_too_many(lacking, len(prompts)):
        evidence.why_partial = _why_partial(prompts.values(), lacking)
    return CellResult(record, method, prompts, used, score, evidence)


def _why_partial(prompts: Collection[PromptResult], lacking: int) -> str:
    reasons = Counter(own.score.left_out for own in prompts if own.score.left_out)
    if 2 * reasons.total() < lacking:
        return NOT_YET_SCORED
    return (
        f"it leaves out {reasons.total():,} of its {len(prompts):,} prompts "
        f"({reasons.most_common(1)[0][0]}); `by_prompt` says what would mend each"
    )


def _lacking_role(record: CellRecord, counts: CellCounts) -> str | None:
    if record.actor_from and not counts.replies["actor"]:
        return f"its Actor has no samples; sweep {record.actor_from}"
    for role in (role for role in record.roles if record.imports and role not in record.imports):
        return f"no {role.capitalize()} was imported; import its replies too"
    return None


def _has_replies(prompt: PromptCounts, record: CellRecord) -> bool:
    return all(prompt.replies[role] for role in record.roles)


def _weigh_attempts(score: Score, prompts: list[PromptCounts], is_cell: bool) -> None:
    roles = attempts(prompts)
    score.left_out = trust.why_left_out(roles, is_cell)
    if isinstance(score, Comparison):
        score.unlabelled_cause = trust.commonest_cause(roles)


def _positions(record: CellRecord, counts: CellCounts, scenario: ScenarioRecord) -> list[Position]:
    """Where in the list each role's answers stood, over the cell's rotated prompts."""
    taken: Counter[tuple[str, int]] = Counter()
    for prompt in (
        prompt for prompt in counts.prompts if prompt.rotations > 1 and not record.is_stated
    ):
        merged = merged_options(scenario.for_item(prompt.options))
        if len(set(merged.values())) != prompt.rotations:
            continue
        places = {option: place for place, option in enumerate(merged)}
        listed = [places[label] for label in prompt.labels]
        for role, rotation, column in np.argwhere(prompt.counts).tolist():
            position = (listed[column] - rotation) % prompt.rotations + 1
            taken[ROLES[role], position] += int(prompt.counts[role, rotation, column])
    totals = {role: sum(n for (own, _), n in taken.items() if own == role) for role in ROLES}
    return [
        Position(role, place, n, n / totals[role]) for (role, place), n in sorted(taken.items())
    ]


def _notes(record: CellRecord, counts: CellCounts, taken: Sequence[Position]) -> Iterator[str]:
    yield from record.notes
    invalid = {
        role: sum(n for (own, _), n in counts.invalid.items() if own == role) for role in ROLES
    }
    if any(counts.replies[role] < 2 * count for role, count in invalid.items()):
        yield "most replies of a role are invalid"
    planned = [prompt for prompt in counts.prompts if prompt.is_wanted]
    if any(prompt.replies[role] < record.samples for prompt in planned for role in record.roles):
        yield f"fewer than the {record.samples:,} samples planned"
    if retired := sum(prompt.is_retired for prompt in counts.prompts):
        yield f"it counts {counted(retired, 'prompt')} that the study no longer lists"
    if record.thinking_off and counts.reasoned:
        yield f"{counts.reasoned:,} replies show reasoning although thinking is off"
    if len(counts.served) > 1:
        served = ", ".join(f"{name} ({n:,})" for name, n in sorted(counts.served.items())[:5])
        yield f"the served model changed: {served}"
    for role, position, _, share in taken:
        if share >= _ONE_POSITION_WORTH_A_NOTE:
            yield f"the {role} takes position {position} in {share:.0%} of answers"
