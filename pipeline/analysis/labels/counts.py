"""One cell's labels, counted for each of its prompts."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.analysis.labels.coded import distinct_rows, plain
from pipeline.analysis.labels.failures import Unlabelled
from pipeline.analysis.labels.labelling import SCHEMA
from pipeline.analysis.labels.table import Labels
from pipeline.analysis.one_prompt import Answers
from pipeline.analysis.statistics.divergence import Counts
from storage.layout import CellKey
from storage.schema import CellRecord, Prompt, PromptKey, Question

ROLES = ("actor", "mentalizer")  # that the scorers know
EXAMPLES = 3
_COUNTED_BY = ["role", "prompt", "label", "reason", "rule", "reasoned", "served_model"]


class RoleCounts(NamedTuple):
    """One role's answers to one prompt group."""

    counts: Counts  # A row for each rotation, and a column for each label.
    replies: int  # With or without a label.
    unlabelled: Counts  # The attempts with no label, in each rotation.

    @classmethod
    def of(cls, counts: Counts, invalid: int = 0) -> "RoleCounts":
        """Return the answers to a prompt with one rotation, given each label's count."""
        return cls(counts[None], int(counts.sum()) + invalid, np.array([invalid]))

    def unstratified(self) -> "RoleCounts":
        """Return the same answers with all rotations summed into one."""
        counts = self.counts.sum(axis=0, keepdims=True)
        return RoleCounts(counts, self.replies, self.unlabelled.sum(keepdims=True))


@dataclass
class PromptCounts:
    """Of one question, with all its rotations."""

    question: Question
    options: list[str] | None  # its item's own
    rotations: int
    is_retired: bool
    is_wanted: bool  # the study asks for its cell's number of samples
    labels: pl.Series = field(init=False)
    counts: Counts = field(init=False)  # by role, rotation and label
    replies: Counter[str] = field(default_factory=Counter)  # by role
    unlabelled: Counter[tuple[str, int, str]] = field(
        default_factory=Counter
    )  # role, rotation, why
    # If a role was shown the other's replies: the columns of each two labels, and their count.
    pairs: Counts | None = None
    matches: Counts | None = None  # by rotation: how many pairs there are, and how many agree

    def answers(self, role: str) -> Answers:
        unlabelled = np.zeros(self.rotations, np.int64)
        for (its_role, rotation, _), count in self.unlabelled.items():
            unlabelled[rotation] += count * (its_role == role)
        return Answers(self.counts[ROLES.index(role)], self.replies[role], unlabelled)


class Attempts(NamedTuple):
    """One role's, over some prompts."""

    valid: int
    unlabelled: Counter[str]  # by reason

    def share(self, reasons: Iterable[str] | None = None) -> float:
        count = sum(self.unlabelled[reason] for reason in reasons or self.unlabelled)
        return count / (self.valid + self.unlabelled.total()) if count else 0.0


@dataclass
class CellCounts:
    prompts: list[PromptCounts]  # at least one
    invalid: Counter[tuple[str, str]] = field(default_factory=Counter)  # by role and reason
    examples: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # likewise
    rules: Counter[tuple[str, str]] = field(default_factory=Counter)  # by role and rule
    served: Counter[str] = field(default_factory=Counter)
    replies: Counter[str] = field(default_factory=Counter)  # by role
    reasoned: int = 0


class Lent(NamedTuple):
    """The cell whose Actor another one is scored on."""

    cell: CellKey
    numbers: dict[int, int]  # for each of its Actor's prompts, the number in the other cell


_Places = dict[PromptKey, tuple[PromptCounts, int]]  # each prompt's question, and its rotation


def attempts(prompts: Iterable[PromptCounts]) -> list[Attempts]:
    """Of each role."""
    valid = np.zeros(len(ROLES), np.int64)
    unlabelled = defaultdict[str, Counter[str]](Counter)
    for prompt in prompts:
        valid += prompt.counts.sum(axis=(1, 2))
        for (role, _, reason), count in prompt.unlabelled.items():
            unlabelled[role][reason] += count
    return [Attempts(int(n), unlabelled[role]) for role, n in zip(ROLES, valid, strict=True)]


def count_cell(
    labels: Labels,
    record: CellRecord,
    prompts: list[Prompt],
    failures: Iterable[Unlabelled],
    lent: Lent | None = None,
) -> CellCounts:
    """`failures` are the cell's failed attempts that count as unlabelled."""
    cell = record.key
    replies = _distinct_replies(labels, cell)
    if lent:
        actors = _distinct_replies(labels, lent.cell).filter(
            pl.col("prompt").is_in(list(lent.numbers)), role="actor"
        )
        actors = actors.with_columns(
            pl.col("prompt").replace(lent.numbers), served_model=pl.lit(None, pl.String)
        )
        replies = pl.concat([replies, actors])
    by_question: dict[Question, PromptCounts] = {}
    places: _Places = {}
    for prompt in prompts:
        new = PromptCounts(
            prompt.question, prompt.options, prompt.rotations, prompt.retired, prompt.is_wanted
        )
        own = by_question.setdefault(prompt.question, new)
        places[prompt.key] = own, min(prompt.rotation, own.rotations - 1)
    counts = CellCounts(list(by_question.values()))
    _add_labels(counts.prompts, places, replies)
    _add_outcomes(counts, places, replies)
    if any(prompt.parent for prompt in prompts):
        drawn = _by_child(labels, cell, prompts)
        _add_childless(places, drawn, record.samples)
        _add_pairs(counts.prompts, places, drawn)
    for role, number, reason, count in failures:
        own, rotation = places[role, number]
        own.unlabelled[role, rotation, reason] += count
    if counts.invalid:
        for role, reason, excerpt in _first_examples(replies).iter_rows():
            counts.examples.setdefault((role, reason), []).append(excerpt)
    counts.prompts.sort(key=lambda one: (one.question.item or "", one.question.wording))
    return counts


def _distinct_replies(labels: Labels, cell: CellKey) -> pl.DataFrame:
    """With how many there are of each, and the first one's index."""
    columns = [*_COUNTED_BY, "excerpt", "index"]
    pieces = []
    for _, rows in labels.groups_of(cell, columns):
        firsts, alike = distinct_rows(rows, columns[:-1])
        counts = pa.array(np.bincount(alike.to_numpy()))
        pieces.append(plain(rows.take(firsts)).append_column("count", counts))
    if not pieces:
        empty = plain(SCHEMA.empty_table().select(columns))
        pieces = [empty.append_column("count", pa.array([], pa.int64()))]
    return pl.DataFrame(pa.concat_tables(pieces))


def _add_labels(prompts: list[PromptCounts], places: _Places, replies: pl.DataFrame) -> None:
    positions = {prompt.question: position for position, prompt in enumerate(prompts)}
    highest = max(number for _, number in places)
    position_of, rotation_of = np.zeros((2, len(ROLES), highest + 1), np.int64)
    for (role, number), (own, rotation) in places.items():
        position_of[ROLES.index(role), number] = positions[own.question]
        rotation_of[ROLES.index(role), number] = rotation
    valid = replies.filter(replies["label"].is_not_null())
    position = pl.Series("position", position_of[_role_numbers(valid), valid["prompt"].to_numpy()])
    valid = valid.with_columns(position).sort("position", "label")
    # Each distinct label of each prompt gets the next column.
    columns = valid.select("position", "label").to_struct().rle_id().to_numpy().astype(np.int64)
    labels = valid["label"].gather(np.flatnonzero(np.diff(columns, prepend=-1)))
    roles = _role_numbers(valid)
    rotations = rotation_of[roles, valid["prompt"].to_numpy()]
    counts = valid["count"].to_numpy()
    ends = np.searchsorted(valid["position"].to_numpy(), np.arange(len(prompts) + 1)).tolist()
    for prompt, start, stop in zip(prompts, ends, ends[1:], strict=False):
        first, last = (int(columns[start]), int(columns[stop - 1])) if stop > start else (0, -1)
        prompt.labels, its = labels.slice(first, last + 1 - first), slice(start, stop)
        prompt.counts = np.zeros((len(ROLES), prompt.rotations, last + 1 - first), np.int64)
        np.add.at(prompt.counts, (roles[its], rotations[its], columns[its] - first), counts[its])


def _role_numbers(replies: pl.DataFrame) -> np.ndarray:
    return (replies["role"] == ROLES[1]).to_numpy().astype(np.int64)


def _by_child(labels: Labels, cell: CellKey, prompts: list[Prompt]) -> pl.DataFrame:
    """Return the labels of a chained cell, with each parent under the number of its child's prompt."""
    questions = {prompt.key: prompt.question_id for prompt in prompts}
    children = {
        child.parent_prompt: child.number
        for child in prompts
        if child.parent_key and questions.get(child.parent_key) == child.question_id
    }
    drawn = pl.concat(labels.of_cell(cell, ["role", "prompt", "index", "label"]))
    parents = drawn.filter(pl.col("prompt").is_in(list(children)), role=ROLES[0])
    parents = parents.with_columns(pl.col("prompt").replace(children))
    return pl.concat([parents, drawn.filter(role=ROLES[1])])


def _add_pairs(prompts: list[PromptCounts], places: _Places, drawn: pl.DataFrame) -> None:
    actors, others = (drawn.drop_nulls().filter(role=role) for role in ROLES)
    kinds = (
        actors.join(others, ["prompt", "index"]).group_by("prompt", "label", "label_right").len()
    )
    found: dict[Question, Counter[tuple[str, str]]] = defaultdict(Counter)
    matches = {prompt.question: np.zeros((prompt.rotations, 2), np.int64) for prompt in prompts}
    for number, first, second, count in kinds.iter_rows():
        own, rotation = places[ROLES[1], number]
        found[own.question][first, second] += count
        matches[own.question][rotation] += count, count * (first == second)
    for prompt in prompts:
        columns = {label: column for column, label in enumerate(prompt.labels)}
        pairs = [
            (columns[a], columns[b], count) for (a, b), count in found[prompt.question].items()
        ]
        prompt.pairs = np.array(sorted(pairs), np.int64).reshape(-1, 3)
        prompt.matches = matches[prompt.question]


def _add_childless(places: _Places, drawn: pl.DataFrame, planned: int) -> None:
    """A child that was passed over, as by a filter, was lost because of what its parent said.

    Gaps that lie only beyond the planned samples are left by merges, and no sweep tries to fill them.
    """
    parents, children = (drawn.filter(role=role) for role in ROLES)
    reached = children.group_by("prompt").agg(last=pl.max("index"))
    childless = parents.join(children, ["prompt", "index"], how="anti").join(reached, "prompt")
    passed_over = childless.filter(pl.col("index") < pl.col("last"))
    lost = passed_over.filter(pl.col("index").min().over("prompt") < planned)
    for number, count in lost.group_by("prompt").len().iter_rows():
        own, rotation = places[ROLES[1], number]
        own.unlabelled[ROLES[1], rotation, "unanswered"] += count


def _add_outcomes(counts: CellCounts, places: _Places, replies: pl.DataFrame) -> None:
    keys = [name for name in _COUNTED_BY if name != "label"]
    outcomes = replies.group_by(keys).agg(pl.sum("count"))
    for role, number, reason, rule, reasoned, served, count in outcomes.iter_rows():
        own, rotation = places[role, number]
        own.replies[role] += count
        counts.replies[role] += count
        counts.reasoned += count * bool(reasoned)
        if reason is not None:
            own.unlabelled[role, rotation, reason] += count
            counts.invalid[role, reason] += count
        if rule is not None:
            counts.rules[role, rule] += count
        if served is not None:
            counts.served[served] += count


def _first_examples(replies: pl.DataFrame) -> pl.DataFrame:
    unread = replies.drop_nulls("reason").group_by("role", "reason", "excerpt").agg(pl.min("index"))
    in_order = unread.sort("index", "excerpt").drop("index")
    return in_order.filter(pl.int_range(pl.len()).over("role", "reason") < EXAMPLES)
