"""Errors that all of a cell's prompts share, so that no number of prompts averages them away.

One is the bias of a payoff from fewer replies than players. Another is the sampling error of a
reference's file of answers, with which every prompt is compared.
"""

from pipeline.analysis.scores.interface import PromptResults


def add_shared_variance(prompts: PromptResults, measure: str, variance: float) -> None:
    """Add to each prompt's estimate of a measure, so that their mean has this much more variance.

    Effects between cells treat the prompts' errors as independent, and so divide by their number.
    """
    measured = [prompt.evidence.measures for prompt in prompts.values()]
    measured = [estimates for estimates in measured if measure in estimates]
    for estimates in measured:
        second_order = estimates[measure].second_order + len(measured) * variance
        estimates[measure] = estimates[measure]._replace(second_order=second_order)
