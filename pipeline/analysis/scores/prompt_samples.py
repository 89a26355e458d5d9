"""Both roles' sampled answers to one prompt, and the design by which they are tested.

The Actor answers a prompt, and the Mentalizer guesses that answer. A label is the answer that was
read from a reply. A rotation is one order in which the options were listed. A design holds the
counts that can be compared, and says how they are drawn again.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.analysis.labels.counts import RoleCounts
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.designs import (
    IndependentDesign,
    KnownDesign,
    PairedDesign,
    StatedDesign,
)
from pipeline.analysis.statistics.divergence import Counts, Floats, Shares


class PairedReplies(NamedTuple):
    """The pairs of a Mentalizer's reply and the Actor's reply that it was shown, where both have a label."""

    # A row for each combination of labels: the Actor's column, the Mentalizer's, and their number.
    combinations: Counts
    by_rotation: Counts  # A row for each rotation: its number of pairs, and how many of them match.


class StatedShares(NamedTuple):
    """The distributions that a Mentalizer stated. Its counts are the sum of them."""

    distributions: Shares  # A row for each distinct one, and a column for each label.
    replies: Counts  # How many replies stated each.


@dataclass
class PromptSamples:
    """One prompt's answers. Both roles' counts have the same columns, some of which may be unused."""

    actor: RoleCounts
    mentalizer: RoleCounts
    possible_labels: int | None = None  # How many labels there can be, if that is known.
    numbers: Floats | None = None  # Each label's value, if the answers are numbers.
    pairs: PairedReplies | None = None
    stated: StatedShares | None = None
    known_role: int | None = None  # The position of a role whose counts stand for known shares.

    def row_with_counts(self, smoothing_weight: float) -> Comparison:
        """Return a new row with only the columns that count replies, and the hit rate over them all."""
        actor, mentalizer = self.actor, self.mentalizer
        actor_totals, mentalizer_totals = actor.counts.sum(axis=0), mentalizer.counts.sum(axis=0)
        row = Comparison(
            n_actor=actor.replies,
            n_mentalizer=mentalizer.replies,
            valid_actor=int(actor_totals.sum()),
            # A Mentalizer that states percentages has fractional counts.
            valid_mentalizer=round(float(mentalizer_totals.sum())),
            distinct_actor=int(np.count_nonzero(actor_totals)),
            distinct_mentalizer=int(np.count_nonzero(mentalizer_totals)),
            unlabelled_actor=actor.unlabelled,
            unlabelled_mentalizer=mentalizer.unlabelled,
            smoothing=smoothing_weight,
        )
        row.single_answer = row.distinct_actor == 1
        if actor.replies and mentalizer.replies:
            hits = float(actor_totals @ mentalizer_totals)
            row.hit_rate_all = hits / (actor.replies * mentalizer.replies)
        return row

    def design(self) -> tuple[IndependentDesign, Counts] | None:
        """Return the prompt's design, and its hidden answers by role and rotation.

        Only rotations with an answer from both roles are kept. Return None if there is none.
        """
        actor, mentalizer = self.actor, self.mentalizer
        if self.pairs is not None:
            # A pair shares its rotation, so the roles cannot differ by their mix of rotations.
            actor, mentalizer = actor.unstratified(), mentalizer.unstratified()
        counts = np.array([actor.counts, mentalizer.counts])
        hidden = np.array([actor.hidden, mentalizer.hidden])
        is_answered = counts.any(axis=2)
        if not is_answered.all():
            by_both = is_answered.all(axis=0)
            if not by_both.any():
                return None
            counts, hidden = counts[:, by_both], hidden[:, by_both]

        columns = self._seen_labels_in_order(counts)
        counts = counts.take(columns, axis=2)
        all_labels_seen = len(columns) == self.possible_labels
        is_ordered = self.numbers is not None
        if self.known_role is not None:
            return KnownDesign(counts, self.known_role, all_labels_seen, is_ordered), hidden
        if self.stated is not None:
            distributions, replies = self.stated
            return StatedDesign(counts, distributions[:, columns], replies, all_labels_seen), hidden
        if self.pairs is not None:
            new_column = np.zeros(actor.counts.shape[1], np.int64)
            new_column[columns] = np.arange(len(columns))
            pairs = self.pairs.combinations.copy()
            pairs[:, :2] = new_column[pairs[:, :2]]
            return PairedDesign(counts, pairs, all_labels_seen, is_ordered), hidden
        return IndependentDesign(counts, all_labels_seen, is_ordered), hidden

    def _seen_labels_in_order(self, counts: Counts) -> Counts:
        """Return the columns of the labels that either role gave, sorted by value or else by count.

        The order does not depend on the labels' names, so the random draws do not either.
        """
        rows = counts.reshape(-1, counts.shape[2])
        order = (
            np.lexsort(rows) if self.numbers is None else np.argsort(self.numbers, kind="stable")
        )
        columns: Counts = order[rows.sum(axis=0)[order] > 0]
        return columns
