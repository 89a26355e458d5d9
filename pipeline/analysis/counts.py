"""One cell's replies, read and counted."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from pipeline.analysis.answers import read_answers
from pipeline.analysis.divergence import Counts
from storage.reader import Samples
from storage.schema import ROLES, SAMPLE, CellRecord, ScenarioRecord

COLUMNS = ("status", "text", "reasoned", "served_model")
EXAMPLES = 3
_EXAMPLE_LENGTH = 300
_DISTINCT_REPLIES_AT_ONCE = 100_000


@dataclass(frozen=True)
class CellCounts:
    labels: pl.DataFrame  # label, rotation, and a count for each role
    invalid: pl.DataFrame  # role, reason, count, examples
    served: pl.DataFrame  # served_model, count
    replies: dict[str, int]
    reasoned: int
    rotations: int

    def by_rotation(self) -> tuple[Counts, Counts]:
        """The Actor's and the Mentalizer's counts: a row a rotation, a column a label."""
        if self.rotations == 1:
            return self.labels["actor"].to_numpy()[None], self.labels["mentalizer"].to_numpy()[None]
        columns = self.labels["label"].rank("dense").to_numpy() - 1
        counts = np.zeros((2, self.rotations, self.labels["label"].n_unique()), np.int64)
        counts[:, self.labels["rotation"].to_numpy(), columns] = self.labels[ROLES].to_numpy().T
        return counts[0], counts[1]

    def totals(self) -> pl.DataFrame:
        if self.rotations == 1:
            return self.labels.drop("rotation")
        return self.labels.group_by("label").agg(pl.col(ROLES).sum())


def count_cell(samples: Samples, record: CellRecord, scenario: ScenarioRecord) -> CellCounts:
    count, first = pl.col("count").sum(), pl.col("index").min()
    parts, served = [], []
    for distinct in _distinct_replies(samples, record):
        read = read_answers(distinct, scenario, record.definition.prefill)
        example = pl.when(pl.col("label").is_null()).then(pl.col("text").str.head(_EXAMPLE_LENGTH))
        kept = ["role", "rotation", "status", "reasoned", "label", "reason", "count", "index"]
        parts.append(read.select(*kept, example=example))
        served.append(distinct.group_by("served_model").agg(count))
    replies = without_cut_off_thinking(pl.concat(parts), pl.col("count"))
    by_role = dict(replies.group_by("role").agg(count).rows())
    return CellCounts(
        labels=replies.filter(pl.col("label").is_not_null())
        .group_by("label", "rotation")
        .agg((pl.col("count") * (pl.col("role") == role)).sum().alias(role) for role in ROLES),
        invalid=replies.filter(pl.col("label").is_null())
        .group_by("role", "reason")
        .agg(count, examples=pl.col("example").bottom_k_by("index", EXAMPLES), index=first)
        .sort("role", "count", "reason", descending=[False, True, False])
        .drop("index"),
        served=pl.concat(served)
        .drop_nulls()
        .group_by("served_model")
        .agg(count)
        .sort("served_model"),
        replies={role: by_role.get(role, 0) for role in ROLES},
        reasoned=int(replies.filter("reasoned")["count"].sum()),
        rotations=record.rotations,
    )


def without_cut_off_thinking(replies: pl.DataFrame, weight: pl.Expr) -> pl.DataFrame:
    """A server may open the thinking block in the prompt, where we cannot see it.

    Then a reply cut off while thinking looks like plain text, and its drafts like answers. It is
    known by its company: the cell's finished replies reason, and it does not seem to.
    """
    finished, reasoned = pl.col("status") == "ok", pl.col("reasoned")
    cell_thinks = 2 * (weight * (finished & reasoned)).sum() > (weight * finished).sum()
    thinking = cell_thinks & (pl.col("status") == "truncated") & ~reasoned
    return replies.with_columns(
        label=pl.when(~thinking).then("label"),
        reason=pl.when(thinking).then(pl.lit("truncated")).otherwise("reason"),
    )


def _distinct_replies(samples: Samples, record: CellRecord) -> Iterator[pl.DataFrame]:
    """Most replies repeat, and each distinct one is read once. Always yields, if only no rows."""
    held = [_distinct(pl.DataFrame(SAMPLE.empty_table()), 1)]
    for block in samples.blocks(record.key):
        if sum(map(len, held)) >= _DISTINCT_REPLIES_AT_ONCE:
            yield pl.concat(held)
            held = []
        held.append(_distinct(pl.DataFrame(samples.read(block)), record.rotations))
    yield pl.concat(held)


def _distinct(replies: pl.DataFrame, rotations: int) -> pl.DataFrame:
    return replies.group_by("role", *COLUMNS, rotation=pl.col("index") % rotations).agg(
        pl.col("index").min(), count=pl.len().cast(pl.Int64)
    )
