"""The sampled method: it scores a cell by counting the labels of its sampled replies.

A prompt is "left out" if most of a role's attempts have no label. It still gets a row of its own,
but stays out of its cell's mean while the cell has a better prompt.

A cell is one model, scenario and variant. The Actor answers a prompt, and the Mentalizer guesses
that answer. A "prompt" here is a prompt group: the prompts of one item and wording, which get one
score. A label is the answer that was read from a reply. An attempt is one call for a sample. In
rotation r, the list of options starts r places further on. A prompt is wanted if the study asks for
its samples, and retired if the study no longer lists it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pipeline.analysis.conditions import sampled_condition
from pipeline.analysis.labels.counts import CellCounts, RoleAttempts, count_attempts
from pipeline.analysis.results import CellResult, MethodProperties, PositionShare
from pipeline.analysis.score_rows import PromptResult, Score
from pipeline.analysis.scores.interface import (
    MOST_SERVED_MODELS_NAMED,
    CellData,
    ScoringMethod,
    pool_prompts,
)
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.trust import cell_exclusion, commonest_unlabelled_reason, prompt_exclusion
from pipeline.reading.options import merged_options
from pipeline.text import counted
from storage.catalog import ROLES, CellRecord

_POSITION_SHARE_WORTH_A_NOTE = 0.8


class SampledMethod(ScoringMethod):
    """Scores every cell, also one that has no replies yet."""

    properties = MethodProperties(
        name="sampled",
        description="by counting sampled answers",
        explanation="sampled, by counting answers",
        family="sampled",
        noise_rank=4,
        from_samples=True,
        has_sampling_error=True,
        has_distributions=True,
        has_counts=True,
    )

    def score(self, cell: CellData) -> CellResult:
        return score_replies(cell, self.properties)


def score_replies(cell: CellData, method: MethodProperties) -> CellResult:
    """Score a cell from its counted replies, and return that as the result of the given method.

    It also decides whether the whole cell is left out, and records the temperature and thinking
    behind its answers, how often each position in the options was chosen, and any notes.
    """
    cell = _without_unsampled_prompts(cell)
    record, counts = cell.record, cell.counts
    result = _score_and_pool_prompts(cell, method)
    cell_attempts = count_attempts(counts.prompts)
    _record_exclusion(result.score, cell_exclusion(cell_attempts), cell_attempts)
    # In a paired cell each guess was shown an Actor's reply. All of its prompts then have `pairs`.
    result.is_paired = counts.prompts[0].pairs is not None
    result.condition = sampled_condition(record, counts.reasoned, counts.replies.total())

    # If there is such a reason, `verdict.py` gives it with a verdict of `cannot tell`.
    missing_role = _explain_missing_role(record, counts)
    result.evidence.missing_role_reason = missing_role
    for prompt in result.prompts.values():
        prompt.evidence.missing_role_reason = missing_role

    if not record.is_stated:  # a Mentalizer that states percentages chooses no position
        result.positions = _position_shares(cell)
    for note in _cell_notes(record, counts, result.positions):
        result.score.add_note(note)
    return result


def _without_unsampled_prompts(cell: CellData) -> CellData:
    """Drop the prompts that have no replies and are not due any, unless there are no others.

    Such a prompt may have only exact scores, and must not count as missing here.
    """
    sampled = [prompt for prompt in cell.counts.prompts if prompt.replies or prompt.is_wanted]
    if not sampled:
        return cell
    return replace(cell, counts=replace(cell.counts, prompts=sampled))


def _score_and_pool_prompts(cell: CellData, method: MethodProperties) -> CellResult:
    """Score each of a cell's prompts, and take the mean over those that can be trusted."""
    prompts = cell.counts.prompts
    attempts_by_prompt = [count_attempts([prompt]) for prompt in prompts]
    exclusions = [prompt_exclusion(role_attempts) for role_attempts in attempts_by_prompt]
    has_trusted_prompt = False
    for prompt, exclusion in zip(prompts, exclusions, strict=True):
        if not exclusion and all(prompt.replies[role] for role in cell.record.roles):
            has_trusted_prompt = True

    is_in_mean = [not (exclusion and has_trusted_prompt) for exclusion in exclusions]
    scored, cell_tests = cell.scorer.score_counts(prompts, is_in_mean)
    results = {}
    for prompt, (score, evidence), role_attempts, exclusion in zip(
        prompts, scored, attempts_by_prompt, exclusions, strict=True
    ):
        _record_exclusion(score, exclusion, role_attempts)
        labels, weights = cell.scorer.distributions(prompt)
        results[prompt.group_key] = PromptResult(score, evidence, labels, weights)
    return pool_prompts(
        cell, method, results, cell_tests=cell_tests, drop_left_out=has_trusted_prompt
    )


def _record_exclusion(
    score: Score, reason: str | None, role_attempts: Sequence[RoleAttempts]
) -> None:
    """Write into a score why it is left out, and the commonest reason for having no label."""
    score.left_out = reason
    if isinstance(score, Comparison):
        score.unlabelled_cause = commonest_unlabelled_reason(role_attempts)


def _explain_missing_role(record: CellRecord, counts: CellCounts) -> str | None:
    """Say why a role has no replies, if sweeping this cell again would not give it any."""
    if record.actor_from and not counts.replies["actor"]:  # it predicts another cell's Actor
        return f"its Actor has no samples; sweep {record.actor_from}"
    if record.imports:
        for role in record.roles:
            if role not in record.imports:
                return f"no {role.capitalize()} was imported; import its replies too"
    return None


def _position_shares(cell: CellData) -> list[PositionShare]:
    """Count how often each role chose each position in the list of options.

    Only rotated prompts count: those that list their options once in each cyclic order.
    """
    chosen: Counter[tuple[str, int]] = Counter()  # by role and position
    for prompt in cell.counts.prompts:
        if prompt.rotations <= 1:
            continue
        label_by_option = merged_options(cell.scorer.scenario.for_item(prompt.options))
        if len(set(label_by_option.values())) != prompt.rotations:
            continue  # options were merged, so a label no longer has one position
        unrotated_index = {option: index for index, option in enumerate(label_by_option)}
        label_indices = [unrotated_index[label] for label in prompt.labels]
        for role, rotation, column in np.argwhere(prompt.counts).tolist():
            position = (label_indices[column] - rotation) % prompt.rotations + 1
            chosen[ROLES[role], position] += int(prompt.counts[role, rotation, column])

    totals = _totals_by_role(chosen)
    return [
        PositionShare(role, position, count, count / totals[role])
        for (role, position), count in sorted(chosen.items())
    ]


def _totals_by_role(counts: Counter[tuple[str, int]] | Counter[tuple[str, str]]) -> Counter[str]:
    """Add up counts whose keys begin with a role."""
    totals: Counter[str] = Counter()
    for (role, _), count in counts.items():
        totals[role] += count
    return totals


def _cell_notes(
    record: CellRecord, counts: CellCounts, positions: Sequence[PositionShare]
) -> Iterator[str]:
    """Yield the warnings about a cell's replies, for its `note` column."""
    yield from record.notes

    invalid = _totals_by_role(counts.invalid)
    if any(2 * invalid[role] > counts.replies[role] for role in ROLES):
        yield "most replies of a role are unusable"

    for prompt in counts.prompts:
        if prompt.is_wanted and any(prompt.replies[role] < record.samples for role in record.roles):
            yield f"fewer than the {record.samples:,} samples planned"
            break

    retired = [prompt for prompt in counts.prompts if prompt.is_retired]
    if retired:
        yield f"it counts {counted(len(retired), 'prompt')} that the study no longer lists"

    if record.thinking_off and counts.reasoned:
        yield f"{counts.reasoned:,} replies show reasoning although thinking is off"

    if len(counts.served) > 1:
        served = sorted(counts.served.items())[:MOST_SERVED_MODELS_NAMED]
        listing = ", ".join(f"{name} ({replies:,})" for name, replies in served)
        yield f"the served model changed: {listing}"

    for role, position, _, share in positions:
        if share >= _POSITION_SHARE_WORTH_A_NOTE:
            yield f"the {role} takes position {position} in {share:.0%} of answers"
