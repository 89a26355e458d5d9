"""Working out the points of each stored reply's trajectory.

At a point, the reply is cut short and the model is made to answer. A sweep uses this to find the
points that it must score, and an analysis to find their scores. Both get the same `request` digest
for a point, so the store needs no link from a reply to its trajectory.

A cell is one model, scenario and variant. A chained prompt quotes an earlier reply, its parent.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import msgspec
import polars as pl
import pyarrow as pa
from msgspec.structs import replace

from pipeline.analysis.labels.chained_prompts import filled_messages
from pipeline.analysis.labels.encoding import decode_dictionaries
from pipeline.backends.protocol import ReplyStart
from pipeline.reading.cuts import AnswerFinder, cut_positions, whole_sentences
from pipeline.reading.options import listed_answers
from pipeline.study.reconcile.view import StoreView
from storage.catalog import CellRecord, TrajectoryRecord
from storage.prompts import Prompt

# The columns of the samples that a view must be opened for, if its trajectories are to be read.
TRAJECTORY_COLUMNS = ("status", "text", "reasoning", "created_at")


class Point(NamedTuple):
    """One place at which a reply is cut short."""

    request: int  # 63 bits of a digest of all that its probabilities depend on
    position: int  # how many characters are kept


@dataclass(frozen=True)
class TracedReply:
    """A stored reply, with the points of its trajectory."""

    prompt: Prompt  # with any parent filled in, and with its options
    index: int
    status: str
    whole: ReplyStart  # all that its last point keeps
    points: list[Point]  # evenly spaced, from its start to its end; neighbours may be the same

    @property
    def requests(self) -> set[int]:
        return {point.request for point in self.points}

    @property
    def start_digest(self) -> bytes:
        """A digest that is equal for replies whose first points give the model the same text."""
        sent = (self.prompt.number, self.prompt.messages, self.start_at(self.points[0]))
        return hashlib.sha256(msgspec.json.encode(sent, order="sorted")).digest()

    def start_at(self, point: Point) -> ReplyStart:
        """Return the part of the reply that comes before this point."""
        return _cut_at(self.whole, point.position)


def traced_roles(record: CellRecord) -> list[str]:
    """Return the roles whose replies get trajectories. One that states percentages has no option."""
    if record.trajectory is None:
        return []
    return [
        role
        for role in record.roles
        if record.samples_role(role) and not (record.is_stated and role == "mentalizer")
    ]


def traced_replies(view: StoreView, record: CellRecord) -> Iterator[TracedReply]:
    """Yield each of a cell's replies that is to have a trajectory, whether or not it is scored."""
    if record.trajectory is None:
        return
    scenario = view.catalog.scenarios[record.key.scenario]

    @cache
    def finder_for(*options: str) -> AnswerFinder:
        return AnswerFinder(scenario.for_item(list(options)))

    for role in traced_roles(record):
        for encoded in view.samples.read_role(record.key, role, TRAJECTORY_COLUMNS):
            replies = decode_dictionaries(encoded)
            prompts = _prompts_of(view, record, role, replies)
            rows = pl.DataFrame(replies).with_columns(pl.col("created_at").dt.epoch("us"))
            for prompt, row in zip(prompts, rows.iter_rows(named=True), strict=True):
                if prompt is not None:
                    finder = finder_for(*prompt.options or ())
                    yield _trace(record, record.trajectory, prompt, row, finder)


def _prompts_of(
    view: StoreView, record: CellRecord, role: str, replies: pa.Table
) -> list[Prompt | None]:
    """Return the prompt that each reply answers, or None for a chained one whose parent is gone."""
    scenario_options = list(listed_answers(view.catalog.scenarios[record.key.scenario]))
    by_number = {
        prompt.number: replace(prompt, options=prompt.options or scenario_options)
        for prompt in view.prompts[record.key]
        if prompt.role == role
    }
    templates = [by_number[number] for number in replies["prompt"].to_pylist()]
    prompts = [None if prompt.slots else prompt for prompt in templates]
    if not any(prompt.slots for prompt in templates):
        return prompts

    for row, messages in filled_messages(view, record, replies):
        prompts[row] = replace(templates[row], messages=messages)
    return prompts


def _trace(
    record: CellRecord,
    trajectory: TrajectoryRecord,
    prompt: Prompt,
    row: dict[str, Any],
    finder: AnswerFinder,
) -> TracedReply:
    """Return the points of the reply in this row of the samples."""
    whole = ReplyStart(row["reasoning"], "", trajectory.thinking_off)
    is_truncated = row["status"] == "truncated"
    if not whole.has_reasoning:
        whole = whole._replace(text=finder.text_before_answer(row["text"], is_truncated))
    elif is_truncated and not row["text"]:  # it was still reasoning
        whole = whole._replace(reasoning=whole_sentences(row["reasoning"]))

    # The time of the reply is part of the digest, since a model's folder may hold new weights by the
    # time that its replies are dropped and drawn again. The old scores must not be used for those.
    context = (record.settings, prompt.messages, prompt.options, trajectory.answer_prefix)
    context_digest = hashlib.sha256(
        msgspec.json.encode([context, row["created_at"]], order="sorted")
    )
    points = []
    for position in cut_positions(whole.last_part, trajectory.steps):
        digest = context_digest.copy()
        digest.update(msgspec.json.encode(_cut_at(whole, position), order="sorted"))
        points.append(Point(int.from_bytes(digest.digest()[:8]) >> 1, position))
    return TracedReply(prompt, row["index"], row["status"], whole, points)


def _cut_at(whole: ReplyStart, position: int) -> ReplyStart:
    """Return the first characters of the reply's reasoning or, if it has none, of its text."""
    kept = whole.last_part[:position]
    return whole._replace(reasoning=kept) if whole.has_reasoning else whole._replace(text=kept)
