"""Random draws of both roles' shares, for many prompts at once.

The Actor answers a prompt, and the Mentalizer tries to predict it. Their shares of the labels, which
are the answers read from their replies, are p and q. A design holds one prompt's counts, and says
how they are drawn again. The prompts' labels lie end to end, so that all are scored together.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from pipeline.analysis.statistics.designs import Draws, IndependentDesign
from pipeline.analysis.statistics.divergence import (
    Floats,
    Smoothing,
    g_terms,
    goodness_of_fit_terms,
)
from pipeline.analysis.statistics.segments import Segments, batch_sizes


class JoinedDraws:
    """Several prompts' draws. `p` and `q` have a row for each draw, and a column for each label."""

    def __init__(
        self, designs: Sequence[IndependentDesign], draws: Draws, segments: Segments
    ) -> None:
        """`segments` says which columns of `draws` belong to which design."""
        self._designs = designs
        self._segments = segments
        self._multiplicity = draws.multiplicity
        self.p = draws.actor / segments.repeat(self.total(draws.actor))
        self.q = draws.mentalizer / segments.repeat(self.total(draws.mentalizer))

    @classmethod
    def of(cls, designs: Sequence[IndependentDesign], by_prompt: Sequence[Draws]) -> "JoinedDraws":
        """Join each design's own draws."""
        actors, mentalizers, multiplicities = zip(*by_prompt, strict=True)
        multiplicity = None
        if any(labels is not None for labels in multiplicities):
            multiplicity = np.hstack(
                [
                    np.ones_like(actor) if labels is None else labels
                    for actor, _, labels in by_prompt
                ]
            )
        joined = Draws(np.hstack(actors), np.hstack(mentalizers), multiplicity)
        return cls(designs, joined, Segments([actor.shape[1] for actor in actors]))

    @property
    def sizes(self) -> Floats:
        """The Actor's and the Mentalizer's sample size, as two rows with an entry for each column."""
        return self._segments.repeat(np.array([design.sizes for design in self._designs], float).T)

    def total(self, terms: Floats) -> Floats:
        """Add up a term for each label, by draw and prompt."""
        if self._multiplicity is not None:
            terms = terms * self._multiplicity
        return self._segments.sum(terms)

    def g(self) -> Floats:
        """Return the G statistic, by draw and prompt."""
        known_role = self._designs[0].known_role
        if known_role is None:
            return self.total(g_terms(self.p, self.q, *self.sizes))
        known, sampled = (self.p, self.q) if known_role == 0 else (self.q, self.p)
        return self.total(goodness_of_fit_terms(sampled, known, self.sizes[1 - known_role]))

    def kl(self, smoothing_weight: float) -> Floats:
        """Return the smoothed KL, by draw and prompt."""
        labels_seen = self._segments.repeat(
            np.array([design.label_count for design in self._designs])
        )
        return self.total(Smoothing.over(labels_seen, smoothing_weight).kl_terms(self.p, self.q))


def draw_null(
    designs: Sequence[IndependentDesign], draws: int, rng: Generator
) -> Iterator[JoinedDraws]:
    """Yield so many draws of each prompt as if its roles were alike, in batches that fit in memory."""
    for batch_size in batch_sizes(draws, sum(design.label_count for design in designs)):
        yield JoinedDraws.of(designs, [design.draw_null(batch_size, rng) for design in designs])


def draw_posterior(
    designs: Sequence[IndependentDesign], draws: int, rng: Generator, has_prior: bool
) -> Iterator[JoinedDraws]:
    """Yield so many draws of each prompt from its Dirichlet posterior, in batches that fit in memory."""
    by_prompt = [design.concentration(has_prior) for design in designs]
    segments = Segments([concentration.shape[1] for concentration in by_prompt])
    concentration = np.hstack(by_prompt)
    width = concentration.shape[1]
    for batch_size in batch_sizes(draws, width):
        # Normalised gamma draws are Dirichlet draws.
        weights = rng.standard_gamma(concentration[:, None], (2, batch_size, width))
        for design, start in zip(designs, segments.starts.tolist(), strict=True):
            design.add_joint_weights(weights[:, :, start : start + design.label_count], rng)
        yield JoinedDraws(designs, Draws(*weights), segments)
