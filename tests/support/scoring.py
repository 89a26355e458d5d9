"""Scores counts that a test or a simulation has drawn, with the real scorer."""

import numpy as np

from pipeline.analysis.labels.counts import RoleCounts
from pipeline.analysis.scores.guess_samples import score_samples
from pipeline.analysis.scores.prompt_samples import PromptSamples


def role_counts(counts):
    """Return a role's answers, given its counts by label, or by rotation and label."""
    if isinstance(counts, RoleCounts):
        return counts
    counts = np.atleast_2d(counts)
    return RoleCounts(counts, int(counts.sum()), np.zeros(len(counts), np.int64))


def score_prompt(actor, mentalizer, seed=0, **fields):
    """Return the row and the evidence of a cell with one prompt. `fields` are of `PromptSamples`."""
    samples = PromptSamples(role_counts(actor), role_counts(mentalizer), **fields)
    (scored,) = score_samples([samples], seed=seed).prompts
    return scored
