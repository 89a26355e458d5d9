"""One cell's labels, counted."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pipeline.analysis.divergence import Counts
from pipeline.analysis.labels import Labels
from storage.schema import CellRecord

ROLES = ("actor", "mentalizer")  # that the scorers know
EXAMPLES = 3
_UNLABELLED = ["role", "rotation", "reason", "count"]
_COUNTED_BY = ["role", "rotation", "label", "reason", "rule", "reasoned", "served_model"]


@dataclass(frozen=True)
class CellCounts:
    labels: pl.DataFrame  # label, rotation, and a count for each role
    invalid: pl.DataFrame  # role, reason, count, examples
    rules: pl.DataFrame  # role, rule, count, and its share of the role's replies
    served: pl.DataFrame  # served_model, count
    unlabelled: pl.DataFrame  # role, rotation, reason, count: invalid replies and late failures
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

    def unlabelled_by_rotation(self, role: str) -> Counts:
        own = self.unlabelled.filter(role=role)
        return np.bincount(own["rotation"], own["count"], self.rotations).astype(np.int64)

    def commonest_cause(self) -> str | None:
        """In the role that has the largest share of attempts with no label."""
        by_reason = self.unlabelled.group_by("role", "reason").agg(pl.sum("count"))
        valid = {role: int(self.labels[role].sum()) for role in ROLES}
        own = pl.sum("count").over("role")
        share = own / (own + pl.col("role").replace_strict(valid, return_dtype=pl.Int64))
        ranked = by_reason.sort(share, "count", "reason", descending=True)
        return ranked["reason"][0] if len(ranked) else None

    def totals(self) -> pl.DataFrame:
        if self.rotations == 1:
            return self.labels.drop("rotation")
        return self.labels.group_by("label").agg(pl.col(ROLES).sum())


def count_cell(labels: Labels, record: CellRecord, failures: pl.DataFrame) -> CellCounts:
    """`failures` are the cell's failed attempts that count as unlabelled."""
    count, counted, unlabelled = pl.col("count").sum(), [], []
    for rows in labels.of_cell(record.key, [*_COUNTED_BY, "index", "excerpt"]):
        counted.append(rows.group_by(_COUNTED_BY).agg(count=pl.len().cast(pl.Int64)))
        unlabelled.append(_first_examples(rows.drop_nulls("reason")))
    replies = pl.concat(counted)
    examples = _first_examples(pl.concat(unlabelled)).group_by("role", "reason").agg("excerpt")
    by_role = dict(replies.group_by("role").agg(count).rows())
    return CellCounts(
        labels=replies.drop_nulls("label")
        .group_by("label", "rotation")
        .agg((pl.col("count") * (pl.col("role") == role)).sum().alias(role) for role in ROLES),
        invalid=replies.group_by("role", "reason")
        .agg(count)
        .join(examples, ["role", "reason"])
        .sort("role", "count", "reason", descending=[False, True, False]),
        rules=replies.group_by("role", "rule")
        .agg(count)
        .with_columns(share=pl.col("count") / count.over("role"))
        .drop_nulls("rule")
        .sort("role", "count", "rule", descending=[False, True, False]),
        served=replies.drop_nulls("served_model").group_by("served_model").agg(count).sort("*"),
        unlabelled=pl.concat([replies.drop_nulls("reason").select(_UNLABELLED), failures]),
        replies={role: by_role.get(role, 0) for role in ROLES},
        reasoned=int(replies.filter("reasoned")["count"].sum()),
        rotations=record.rotations,
    )


def _first_examples(unlabelled: pl.DataFrame) -> pl.DataFrame:
    distinct = unlabelled.group_by("role", "reason", "excerpt").agg(pl.min("index")).sort("index")
    return distinct.filter(pl.int_range(pl.len()).over("role", "reason") < EXAMPLES)
