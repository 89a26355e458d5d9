"""The parents of prompts that are made from replies: sample i is made from its parent's sample i."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.reading.answers import read_replies
from pipeline.reading.corrections import Corrections
from pipeline.reading.reasoning import answer_part
from storage.journal import identity
from storage.samples import Samples
from storage.schema import PARENT_LABEL, CellRecord, Message, Prompt, Reading

COLUMNS = ["text", "status", PARENT_LABEL]  # that the samples must be readable for
NO_LABEL = ""
_NO_REPLY = "(no reply)"  # providers refuse an empty turn
_SAMPLE = ["prompt", "index"]
_LABELS = {"prompt": pl.Int32, "index": pl.Int64, "label": pl.String}

# Takes the numbers of children's prompts and their indices, and flags those that are wanted.
Wanted = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Parent(NamedTuple):
    """What a child is shown of its parent. A part that its prompt does not use is empty."""

    reply: str
    label: str | None  # NO_LABEL if the reply has none; None if the prompt shows no label


class Parents:
    """Reads the parents of one cell's children, and labels them as an analysis would now."""

    def __init__(
        self,
        samples: Samples,
        record: CellRecord,
        prompts: list[Prompt],
        reading: Reading,
        corrections: Corrections,
    ) -> None:
        self._samples, self._record, self._corrections = samples, record, corrections
        self._reading = reading.for_role("actor")
        self.children = {prompt.number: prompt for prompt in prompts if prompt.parent}
        self.child_role = next(iter(self.children.values())).role
        by_key = {prompt.key: prompt for prompt in prompts}
        self.parent_prompts = {  # by the number of their child
            number: by_key[child.parent_key]
            for number, child in self.children.items()
            if child.parent_key
        }
        links = [(child.parent_prompt, number) for number, child in self.children.items()]
        self._links = pl.DataFrame(links, {"parent": pl.Int32, "prompt": pl.Int32}, orient="row")

    def read(self, wanted: Wanted | None = None) -> Iterator[pl.DataFrame]:
        """Yield the `text` and `label` of parents, under their child's `prompt` and `index`."""
        for part in self._samples.parts(self._record.key):
            if part.role == self.child_role:
                continue
            if any(len(self._by_child(rows, wanted)) for rows in part.read([])):
                for rows in part.read(["text", "status"]):
                    yield self._labelled(self._by_child(rows, wanted))

    def as_shown(self, number: int, text: str, label: str | None) -> Parent:
        """Keep only what the child's prompt uses, so that children with one prompt share a task."""
        shows_reply = any(slot.part == "reply" for slot in self.children[number].slots)
        if not shows_reply and label != NO_LABEL:
            return Parent("", label)
        return Parent(answer_part(self._record.settings.prefill + text).strip() or _NO_REPLY, label)

    def stored_children(self) -> pl.DataFrame:
        """Return each child's `prompt`, `index` and `parent_label`, and its parent's `label` now."""
        pieces = [pl.DataFrame(schema=_LABELS).rename({"label": PARENT_LABEL})]
        for rows in self._samples.read_role(self._record.key, self.child_role, [PARENT_LABEL]):
            pieces.append(pl.DataFrame(rows).select(*_SAMPLE, pl.col(PARENT_LABEL).cast(pl.String)))
        labels = [pl.DataFrame(schema=_LABELS)]
        if any(child.shows_a_label for child in self.children.values()):
            labels += (parents.select(list(_LABELS)) for parents in self.read())
        return pl.concat(pieces).join(pl.concat(labels), _SAMPLE, how="left")

    def identities(self) -> np.ndarray:
        """Return the identity of every child that has a parent, whether it is drawn or not."""
        pieces = [np.zeros(0, np.int64)]
        for part in self._samples.parts(self._record.key):
            for rows in part.read([]) if part.role != self.child_role else []:
                pieces.append(identities_of(self._by_child(rows, None)))
        return np.concatenate(pieces)

    def _by_child(self, parents: pa.Table, wanted: Wanted | None) -> pl.DataFrame:
        rows = pl.DataFrame(parents).rename({"prompt": "parent"}).join(self._links, "parent")
        if wanted is None:
            return rows
        return rows.filter(wanted(rows["prompt"].to_numpy(), rows["index"].to_numpy()))

    def _labelled(self, parents: pl.DataFrame) -> pl.DataFrame:
        parents = parents.select(*_SAMPLE, pl.col("text", "status").cast(pl.String))
        showing = [number for number, child in self.children.items() if child.shows_a_label]
        keys = ["prompt", "text", "status"]
        distinct = parents.filter(pl.col("prompt").is_in(showing)).select(keys).unique()
        outcomes = read_replies(
            distinct["text"].to_list(),
            distinct["status"].to_list(),
            self._reading,
            self._record.settings.prefill,
            corrections=self._corrections.outcomes,
            options=[self.parent_prompts[number].options for number in distinct["prompt"]],
        )
        labels = pl.Series("label", [outcome.label or NO_LABEL for outcome in outcomes], pl.String)
        return parents.join(distinct.with_columns(labels), keys, how="left").sort("index")


def is_stale() -> pl.Expr:
    """Flag the `stored_children` that were shown another label than their parent has now."""
    return (pl.col(PARENT_LABEL) != pl.col("label")).fill_null(False)


def identities_of(samples: pl.DataFrame) -> np.ndarray:
    return identity(samples["prompt"].to_numpy(), samples["index"].to_numpy())


def filled(prompt: Prompt, parent: Parent) -> list[Message]:
    """Return the child's whole messages. A reply with no label is shown whole in a label's place."""
    parts = {"reply": parent.reply, "answer": parent.label or parent.reply}
    messages = [dict(message) for message in prompt.messages]
    for slot in reversed(prompt.slots):  # from the end, so that the others' places hold
        text = messages[slot.message]["content"]
        after = text[slot.start + len(slot.mark) :]
        messages[slot.message]["content"] = text[: slot.start] + parts[slot.part] + after
    return messages
