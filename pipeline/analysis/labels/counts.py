"""Counting one cell's labels, for each of its prompt groups.

A cell is one model, scenario and variant, and a label is the answer that was read from a reply. A
prompt group is the prompts of one item and wording: one for each role and rotation (order of the
options). It is the unit that gets a score. An unlabelled attempt is a reply with no label, or a
failed call that may have hidden an answer.

In a paired cell, the Mentalizer's sample i was shown the Actor's sample i. The Actor's prompt is
then called the parent, and the Mentalizer's the child.

A shared Actor is another cell's Actor, which this cell's Mentalizer predicts. A sample's `index` is
its position among the samples of its prompt.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.analysis.labels.encoding import decode_dictionaries, distinct_rows
from pipeline.analysis.labels.failures import UnlabelledAttempts
from pipeline.analysis.labels.labelling import LABELS_SCHEMA
from pipeline.analysis.labels.table import LabelsTable
from pipeline.analysis.statistics.divergence import Counts
from storage.catalog import ROLES, CellRecord
from storage.layout import CellKey
from storage.prompts import Prompt, PromptGroupKey, PromptKey

_ACTOR, _MENTALIZER = ROLES  # In the order of the first axis of every array of counts.
# A model that refuses has given its outcome. Any other attempt with no label may hide an answer.
REFUSALS = ("refused", "declined")
MAX_EXAMPLES = 3  # How many replies with no label are quoted, for each role and reason.


class RoleCounts(NamedTuple):
    """One role's answers to one prompt group."""

    counts: Counts  # A row for each rotation, and a column for each label.
    replies: int  # With or without a label.
    hidden: Counts  # In each rotation, the unlabelled attempts that may have hidden an answer.
    refusals: int = 0  # The other unlabelled attempts.

    @classmethod
    def of(cls, counts: Counts, invalid: int = 0) -> "RoleCounts":
        """Return the answers to a prompt with one rotation, given each label's count."""
        return cls(counts[None], int(counts.sum()) + invalid, np.array([invalid]))

    @property
    def unlabelled(self) -> int:
        """The number of attempts that have no label, for any reason."""
        return int(self.hidden.sum()) + self.refusals

    def unstratified(self) -> "RoleCounts":
        """Return the same answers with all rotations summed into one."""
        counts = self.counts.sum(axis=0, keepdims=True)
        return self._replace(counts=counts, hidden=self.hidden.sum(keepdims=True))


@dataclass
class PromptCounts:
    """The counts of one prompt group, for both roles and all rotations."""

    group_key: PromptGroupKey  # Its item and wording.
    options: list[str] | None  # Those of its item, if the item has options of its own.
    rotations: int
    is_retired: bool  # The study no longer lists it.
    is_wanted: bool  # The study asks for the cell's full number of samples of it.
    labels: pl.Series = field(init=False)  # Those that were seen, in sorted order.
    counts: Counts = field(init=False)  # Indexed by role, rotation and label.
    replies: Counter[str] = field(default_factory=Counter)  # By role.
    # By role, rotation and reason.
    unlabelled: Counter[tuple[str, int, str]] = field(default_factory=Counter)
    # In a paired cell, a row for each combination of labels that was seen: the position of the
    # Actor's in `labels`, that of the Mentalizer's, and the number of such pairs.
    pairs: Counts | None = None
    # In a paired cell, a row for each rotation: its number of pairs, and how many of them match.
    matches: Counts | None = None

    def answers(self, role: str) -> RoleCounts:
        """Return one role's part of these counts."""
        hidden, refusals = np.zeros(self.rotations, np.int64), 0
        for (attempt_role, rotation, reason), count in self.unlabelled.items():
            if attempt_role != role:
                continue
            if reason in REFUSALS:
                refusals += count
            else:
                hidden[rotation] += count
        return RoleCounts(self.counts[ROLES.index(role)], self.replies[role], hidden, refusals)


@dataclass
class CellCounts:
    """The counts of each of a cell's prompt groups, and totals over all of them."""

    prompts: list[PromptCounts]  # At least one.
    # The replies with no label, and excerpts of the first few, by role and reason.
    invalid: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    # The replies with a label, by role and by the rule that found it.
    rules: Counter[tuple[str, str]] = field(default_factory=Counter)
    served: Counter[str] = field(default_factory=Counter)  # Replies by the model that served them.
    replies: Counter[str] = field(default_factory=Counter)  # By role.
    reasoned: int = 0  # The replies that contain reasoning.


class RoleAttempts(NamedTuple):
    """How many of one role's attempts gave a label, and how many did not."""

    valid: int
    unlabelled: Counter[str]  # By reason.

    def unlabelled_share(self, reasons: Iterable[str] | None = None) -> float:
        """Return the share of all attempts that have no label, for these reasons or for any."""
        count = sum(self.unlabelled[reason] for reason in reasons or self.unlabelled)
        if count == 0:
            return 0.0
        return count / (self.valid + self.unlabelled.total())


class SharedActor(NamedTuple):
    """Another cell, whose Actor's replies this cell's Mentalizer is scored against."""

    cell: CellKey
    numbers: dict[int, int]  # From each Actor's prompt number in that cell to its number in this.


# For each prompt, by its role and number: the counts of its group, and its rotation.
_GroupByPrompt = dict[PromptKey, tuple[PromptCounts, int]]


def count_attempts(prompts: Iterable[PromptCounts]) -> list[RoleAttempts]:
    """Return each role's attempts over these prompt groups, in the order of `ROLES`."""
    valid = np.zeros(len(ROLES), np.int64)
    unlabelled: dict[str, Counter[str]] = defaultdict(Counter)
    for group in prompts:
        valid += group.counts.sum(axis=(1, 2))
        for (role, _, reason), count in group.unlabelled.items():
            unlabelled[role][reason] += count
    return [RoleAttempts(int(valid[axis]), unlabelled[role]) for axis, role in enumerate(ROLES)]


def count_cell(
    labels: LabelsTable,
    record: CellRecord,
    prompts: list[Prompt],
    failures: Iterable[UnlabelledAttempts],
    shared_actor: SharedActor | None = None,
) -> CellCounts:
    """Count a cell's labels. `failures` are its failed calls that count as unlabelled attempts.

    `prompts` are those that the analysis counts, which leaves out retired ones unless it was asked
    for all. `labels` must have the replies of no others.
    """
    replies = _distinct_replies(labels, record.key)
    if shared_actor:
        replies = pl.concat([replies, _shared_actor_replies(labels, shared_actor)])

    groups, group_by_prompt = _group_prompts(prompts)
    cell_counts = CellCounts(groups)
    _count_labels(groups, group_by_prompt, replies)
    _count_outcomes(cell_counts, group_by_prompt, replies)
    if any(prompt.parent_role for prompt in prompts):
        paired_labels = _paired_labels(labels, record.key, prompts)
        _count_skipped_children(group_by_prompt, paired_labels, record.samples)
        _count_pairs(groups, group_by_prompt, paired_labels)
    for role, number, reason, count in failures:
        group, rotation = group_by_prompt[role, number]
        group.unlabelled[role, rotation, reason] += count
    if cell_counts.invalid:
        for role, reason, excerpt in _first_invalid_examples(replies).iter_rows():
            cell_counts.examples.setdefault((role, reason), []).append(excerpt)
    groups.sort(key=lambda group: (group.group_key.item or "", group.group_key.wording))
    return cell_counts


def _group_prompts(prompts: list[Prompt]) -> tuple[list[PromptCounts], _GroupByPrompt]:
    """Return empty counts for each prompt group, and each prompt's group and rotation."""
    groups: dict[PromptGroupKey, PromptCounts] = {}
    group_by_prompt: _GroupByPrompt = {}
    for prompt in prompts:
        group_key = prompt.group_key
        group = groups.get(group_key)
        if group is None:
            # `labels` and `counts` stay unset until `_count_labels` fills them in.
            group = groups[group_key] = PromptCounts(
                group_key=group_key,
                options=prompt.options,
                rotations=prompt.rotations,
                is_retired=prompt.retired,
                is_wanted=prompt.is_wanted,
            )
        # A group has as many rotations as its first prompt says. A prompt whose rotation lies
        # beyond those is counted in the last.
        group_by_prompt[prompt.key] = group, min(prompt.rotation, group.rotations - 1)
    return list(groups.values()), group_by_prompt


def _distinct_replies(labels: LabelsTable, cell: CellKey) -> pl.DataFrame:
    """Return the cell's rows of the `labels` table, with equal rows collapsed to save memory.

    `count` says how many replies a row stands for, and `index` is that of the first. Rows are
    collapsed within each row group only, so equal ones can still recur.
    """
    compared = ["role", "prompt", "label", "reason", "rule", "reasoned", "served_model", "excerpt"]
    columns = [*compared, "index"]
    pieces = []
    for rows in labels.read_groups(cell, columns):
        first_rows, distinct_index = distinct_rows(rows, compared)
        counts = pa.array(np.bincount(distinct_index))
        pieces.append(decode_dictionaries(rows.take(first_rows)).append_column("count", counts))
    if not pieces:
        no_rows = decode_dictionaries(LABELS_SCHEMA.empty_table().select(columns))
        pieces.append(no_rows.append_column("count", pa.array([], pa.int64())))
    return pl.DataFrame(pa.concat_tables(pieces))


def _shared_actor_replies(labels: LabelsTable, shared_actor: SharedActor) -> pl.DataFrame:
    """Return the distinct replies of another cell's Actor, under this cell's prompt numbers."""
    is_shared_prompt = pl.col("prompt").is_in(list(shared_actor.numbers))
    replies = _distinct_replies(labels, shared_actor.cell).filter(is_shared_prompt, role=_ACTOR)
    return replies.with_columns(
        pl.col("prompt").replace(shared_actor.numbers),
        # `served_model` names the models that answered this cell's own calls, so it is cleared.
        served_model=pl.lit(None, pl.String),
    )


def _count_labels(
    groups: list[PromptCounts], group_by_prompt: _GroupByPrompt, replies: pl.DataFrame
) -> None:
    """Fill in each group's `labels` and `counts` from the cell's distinct replies.

    A cell can have thousands of groups, so all are counted at once and each group takes a slice.
    """
    # Lookup tables, by role and prompt number, of the group's position and of the rotation.
    position_by_group_key = {group.group_key: position for position, group in enumerate(groups)}
    highest_number = max(number for _, number in group_by_prompt)
    position_of, rotation_of = np.zeros((2, len(ROLES), highest_number + 1), np.int64)
    for (role, number), (group, rotation) in group_by_prompt.items():
        position_of[ROLES.index(role), number] = position_by_group_key[group.group_key]
        rotation_of[ROLES.index(role), number] = rotation

    valid = replies.drop_nulls("label") if replies["label"].has_nulls() else replies
    roles, numbers = _role_axis(valid), valid["prompt"].to_numpy()
    positions, rotations = position_of[roles, numbers], rotation_of[roles, numbers]

    # Each distinct label of each group gets an id. A group's are consecutive, and in sorted order.
    label_ranks = valid["label"].rank("dense").to_numpy()
    _, first_rows, label_ids = np.unique(
        positions * (len(valid) + 1) + label_ranks, return_index=True, return_inverse=True
    )
    label_by_id = valid["label"].gather(first_rows)
    label_counts = np.bincount(positions[first_rows], minlength=len(groups))
    first_ids = np.cumsum(label_counts) - label_counts

    # The groups' arrays lie one after another in `all_counts`.
    rotation_counts = np.array([group.rotations for group in groups])
    sizes = len(ROLES) * rotation_counts * label_counts
    starts = np.cumsum(sizes) - sizes
    rows_in_group = roles * rotation_counts[positions] + rotations
    columns_in_group = label_ids - first_ids[positions]
    entries = starts[positions] + rows_in_group * label_counts[positions] + columns_in_group
    all_counts = np.zeros(sizes.sum(), np.int64)
    np.add.at(all_counts, entries, valid["count"].to_numpy())

    for group, first_id, label_count, counts in zip(
        groups,
        first_ids.tolist(),
        label_counts.tolist(),
        np.split(all_counts, starts[1:]),
        strict=True,
    ):
        group.labels = label_by_id.slice(first_id, label_count)
        group.counts = counts.reshape(len(ROLES), group.rotations, label_count)


def _role_axis(replies: pl.DataFrame) -> Counts:
    """Return the position in `ROLES` of each reply's role: 0 for the Actor, 1 for the Mentalizer."""
    return (replies["role"] == _MENTALIZER).to_numpy().astype(np.int64)


def _count_outcomes(
    cell_counts: CellCounts, group_by_prompt: _GroupByPrompt, replies: pl.DataFrame
) -> None:
    """Count all that is not a label: the replies, their reasons, rules and serving models."""
    keys = ["role", "prompt", "reason", "rule", "reasoned", "served_model"]
    outcomes = replies.group_by(keys).agg(pl.sum("count"))
    for role, number, reason, rule, reasoned, served_model, count in outcomes.iter_rows():
        group, rotation = group_by_prompt[role, number]
        group.replies[role] += count
        cell_counts.replies[role] += count
        if reasoned:
            cell_counts.reasoned += count
        if reason is not None:
            group.unlabelled[role, rotation, reason] += count
            cell_counts.invalid[role, reason] += count
        if rule is not None:
            cell_counts.rules[role, rule] += count
        if served_model is not None:
            cell_counts.served[served_model] += count


def _first_invalid_examples(replies: pl.DataFrame) -> pl.DataFrame:
    """Return the role, reason and excerpt of the first few distinct replies for each role and reason."""
    invalid = replies.drop_nulls("reason")
    distinct = invalid.group_by("role", "reason", "excerpt").agg(pl.min("index"))
    earliest_first = distinct.sort("index", "excerpt").drop("index")
    rank = pl.int_range(pl.len()).over("role", "reason")
    return earliest_first.filter(rank < MAX_EXAMPLES)


def _paired_labels(labels: LabelsTable, cell: CellKey, prompts: list[Prompt]) -> pl.DataFrame:
    """Return the role, prompt, index and label of each reply in a paired cell.

    A parent's replies take the number of its child's prompt, so a pair shares `prompt` and `index`.
    """
    # `question_id` is the stored id of a prompt's group. A child is paired only with a parent
    # that has the same id.
    question_ids = {prompt.key: prompt.question_id for prompt in prompts}
    child_by_parent = {
        child.parent_prompt: child.number
        for child in prompts
        if child.parent_key and question_ids.get(child.parent_key) == child.question_id
    }
    replies = pl.concat(labels.read_cell(cell, ["role", "prompt", "index", "label"]))
    parents = replies.filter(pl.col("prompt").is_in(list(child_by_parent)), role=_ACTOR)
    parents = parents.with_columns(pl.col("prompt").replace(child_by_parent))
    return pl.concat([parents, replies.filter(role=_MENTALIZER)])


def _count_pairs(
    groups: list[PromptCounts], group_by_prompt: _GroupByPrompt, paired_labels: pl.DataFrame
) -> None:
    """Fill in each group's `pairs` and `matches`, from the pairs in which both replies have a label."""
    labelled = paired_labels.drop_nulls()
    pairs = labelled.filter(role=_ACTOR).join(
        labelled.filter(role=_MENTALIZER), ["prompt", "index"]
    )
    # Polars names the second table's column, the Mentalizer's label, `label_right`.
    combinations = pairs.group_by("prompt", "label", "label_right").len()

    pair_counts: dict[PromptGroupKey, Counter[tuple[str, str]]] = defaultdict(Counter)
    matches = {group.group_key: np.zeros((group.rotations, 2), np.int64) for group in groups}
    for number, actor_label, mentalizer_label, count in combinations.iter_rows():
        group, rotation = group_by_prompt[_MENTALIZER, number]
        pair_counts[group.group_key][actor_label, mentalizer_label] += count
        matching = count if actor_label == mentalizer_label else 0
        matches[group.group_key][rotation] += (count, matching)

    for group in groups:
        position = {label: column for column, label in enumerate(group.labels)}
        rows = [
            (position[actor_label], position[mentalizer_label], count)
            for (actor_label, mentalizer_label), count in pair_counts[group.group_key].items()
        ]
        group.pairs = np.array(sorted(rows), np.int64).reshape(-1, 3)
        group.matches = matches[group.group_key]


def _count_skipped_children(
    group_by_prompt: _GroupByPrompt, paired_labels: pl.DataFrame, planned_samples: int
) -> None:
    """Count an unlabelled attempt for each parent that has no child, though a later parent has one.

    Such a child may be missing because of what its parent said, as when a provider's filter blocks
    it, and that would bias the answers. A prompt whose gaps all lie beyond the planned samples is
    exempt: merging two stores leaves those, and no sweep tries to fill them.
    """
    parents = paired_labels.filter(role=_ACTOR)
    children = paired_labels.filter(role=_MENTALIZER)
    last_child = children.group_by("prompt").agg(last_child=pl.max("index"))
    childless = parents.join(children, ["prompt", "index"], how="anti").join(last_child, "prompt")
    gaps = childless.filter(pl.col("index") < pl.col("last_child"))
    skipped = gaps.filter(pl.col("index").min().over("prompt") < planned_samples)
    for number, count in skipped.group_by("prompt").len().iter_rows():
        group, rotation = group_by_prompt[_MENTALIZER, number]
        group.unlabelled[_MENTALIZER, rotation, "unanswered"] += count
