"""Completing the prompts that show an earlier reply.

In some experiments the Mentalizer is shown what the Actor said. Its sample i (the child) is then
made from the Actor's sample i (the parent). The child's prompt has slots for the parent's whole
reply, or for its label: the answer that was read from it. A label can change later, as when the
user corrects it. A child that was shown the old label is then stale.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.reading.answers import read_replies
from pipeline.reading.corrections import Corrections
from pipeline.reading.reasoning import answer_part
from pipeline.study.model_reader import NOT_YET_READ, CellReader
from storage.catalog import CellRecord, Reading
from storage.journal import identity
from storage.prompts import Message, Prompt
from storage.samples import Samples
from storage.schema import PARENT_LABEL

# The samples that a ParentReader is given must have been opened for these columns.
PARENT_COLUMNS = ["text", "status", PARENT_LABEL]
NO_LABEL = ""  # the label of a reply from which no answer could be read
_NO_REPLY = "(no reply)"  # shown for an empty reply, since providers refuse an empty turn
_SAMPLE_KEY = ["prompt", "index"]
_LABEL_SCHEMA = {"prompt": pl.Int32, "index": pl.Int64, "label": pl.String}

# Takes children's prompt numbers and sample indices, and returns a mask of those that are wanted.
ChildFilter = Callable[[np.ndarray, np.ndarray], np.ndarray]


class ShownParent(NamedTuple):
    """What a child is shown of its parent. A part that the child's prompt does not use is empty."""

    reply: str
    label: str | None  # NO_LABEL if the reply has none; None if the prompt shows no label


class ParentReader:
    """Reads the parents of one cell's children, and labels them as an analysis would now.

    The cell must have at least one prompt with a parent.
    """

    def __init__(
        self,
        samples: Samples,
        record: CellRecord,
        prompts: list[Prompt],
        reading: Reading,
        corrections: Corrections,
        model_reader: CellReader | None = None,
    ) -> None:
        self._model_reader = model_reader
        self._samples = samples
        self._cell = record.key
        self._prefill = record.settings.prefill
        self._reading = reading.for_role("actor")
        self._corrections = corrections

        # Both of these are by the number of the child's prompt.
        self.children = {prompt.number: prompt for prompt in prompts if prompt.parent_role}
        prompts_by_key = {prompt.key: prompt for prompt in prompts}
        self.parent_prompts = {
            number: prompts_by_key[child.parent_key]
            for number, child in self.children.items()
            if child.parent_key
        }
        self.child_role = next(iter(self.children.values())).role
        self._numbers_showing_a_label = [
            number for number, child in self.children.items() if child.shows_a_label
        ]
        links = [(child.parent_prompt, number) for number, child in self.children.items()]
        self._links = pl.DataFrame(links, {"parent": pl.Int32, "prompt": pl.Int32}, orient="row")

    def read(self, wanted: ChildFilter | None = None) -> Iterator[pl.DataFrame]:
        """Yield parents' `text`, `status` and `label`, under their child's `prompt` and `index`."""
        for part in self._samples.parts(self._cell):
            if part.role == self.child_role:
                continue
            # Look at the keys alone first, so that no text is read from a part that is not needed.
            is_needed = any(len(self._key_by_child(rows, wanted)) for rows in part.read([]))
            if is_needed:
                for rows in part.read(["text", "status"]):
                    yield self._with_labels(self._key_by_child(rows, wanted))

    def as_shown(self, number: int, text: str, label: str | None) -> ShownParent:
        """Return what the child prompt of this number shows of a parent with this text and label.

        The reply is left out where only the label is shown. Children whose messages are the same
        then compare equal, and can be drawn together.
        """
        # A reply with no label is always needed, since `fill_slots` shows it in the label's place.
        has_reply_slot = any(slot.part == "reply" for slot in self.children[number].slots)
        if not has_reply_slot and label != NO_LABEL:
            return ShownParent("", label)
        # The stored text lacks the pre-filled start. `answer_part` leaves out any reasoning.
        reply = answer_part(self._prefill + text).strip()
        return ShownParent(reply or _NO_REPLY, label)

    def stored_children(self) -> pl.DataFrame:
        """Return a row for each child in the store.

        It has the child's `prompt` and `index`, the `parent_label` that the child was shown, and
        the `label` that its parent has now. The labels are null if the prompt shows none.
        """
        children = [pl.DataFrame(schema=_LABEL_SCHEMA).rename({"label": PARENT_LABEL})]
        shown_label = pl.col(PARENT_LABEL).cast(pl.String)
        for rows in self._samples.read_role(self._cell, self.child_role, [PARENT_LABEL]):
            children.append(pl.DataFrame(rows).select(*_SAMPLE_KEY, shown_label))
        labels_now = [pl.DataFrame(schema=_LABEL_SCHEMA)]
        if self._numbers_showing_a_label:
            labels_now += (parents.select(list(_LABEL_SCHEMA)) for parents in self.read())
        return pl.concat(children).join(pl.concat(labels_now), _SAMPLE_KEY, how="left")

    def child_sample_ids(self) -> np.ndarray:
        """Return the `sample_ids` of the children whose parent is stored, drawn yet or not."""
        ids = [np.zeros(0, np.int64)]
        for part in self._samples.parts(self._cell):
            if part.role != self.child_role:
                ids += (sample_ids(self._key_by_child(rows)) for rows in part.read([]))
        return np.concatenate(ids)

    def _key_by_child(self, parents: pa.Table, wanted: ChildFilter | None = None) -> pl.DataFrame:
        """Return the parents' rows with their child's number as `prompt`, if it is wanted."""
        rows = pl.DataFrame(parents).rename({"prompt": "parent"}).join(self._links, "parent")
        if wanted is None:
            return rows
        return rows.filter(wanted(rows["prompt"].to_numpy(), rows["index"].to_numpy()))

    def _with_labels(self, parents: pl.DataFrame) -> pl.DataFrame:
        """Add each parent's `label`, reading equal replies once.

        The label is null if the child shows none, or if the study's `reader` has yet to give it.
        """
        parents = parents.select(*_SAMPLE_KEY, pl.col("text", "status").cast(pl.String))
        reply_key = ["prompt", "text", "status"]
        needs_a_label = pl.col("prompt").is_in(self._numbers_showing_a_label)
        replies = parents.filter(needs_a_label).select(reply_key).unique()
        texts, statuses = replies["text"].to_list(), replies["status"].to_list()
        prompts = [self.parent_prompts[number] for number in replies["prompt"]]
        outcomes = read_replies(
            texts,
            statuses,
            self._reading,
            self._prefill,
            corrections=self._corrections.outcomes,
            options=[prompt.options for prompt in prompts],
        )
        if self._model_reader is not None:
            numbers = [prompt.number for prompt in prompts]
            outcomes = self._model_reader.relabel("actor", numbers, texts, statuses, outcomes)
        shown = [
            None if outcome == NOT_YET_READ else outcome.label or NO_LABEL for outcome in outcomes
        ]
        labels = pl.Series("label", shown, pl.String)
        return parents.join(replies.with_columns(labels), reply_key, how="left").sort("index")


def is_stale_child() -> pl.Expr:
    """Return a test for the rows of `stored_children` whose parent's label has changed since.

    The labels are null for a child that shows none, and such a child is never stale.
    """
    return (pl.col(PARENT_LABEL) != pl.col("label")).fill_null(False)


def sample_ids(samples: pl.DataFrame) -> np.ndarray:
    """Return an integer for each row that combines its `prompt` and its `index`."""
    return identity(samples["prompt"].to_numpy(), samples["index"].to_numpy())


def fill_slots(prompt: Prompt, parent: ShownParent) -> list[Message]:
    """Return the child's messages. A reply that has no label is shown whole in the label's place."""
    text_by_part = {"reply": parent.reply, "answer": parent.label or parent.reply}
    messages = [dict(message) for message in prompt.messages]
    for slot in reversed(prompt.slots):  # from the end, so that the earlier offsets stay right
        text = messages[slot.message]["content"]
        before, after = text[: slot.start], text[slot.start + len(slot.placeholder) :]
        messages[slot.message]["content"] = before + text_by_part[slot.part] + after
    return messages
