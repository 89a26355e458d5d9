"""How far a cell's unlabelled attempts could move each measure that a finding can rest on.

An unlabelled attempt is a reply or a failed call whose answer is not known. A refusal hides no
answer, and does not count. A cell is one model, scenario and variant. The Actor answers a prompt, and
the Mentalizer guesses that answer.
"""

import math
from collections.abc import Sequence

from pipeline.analysis.measures import HIT_RATE, KL_EXCESS, MATCH_RATE, OVERLAP, PAYOFF, Measure
from pipeline.analysis.results import CellResult
from pipeline.analysis.score_rows import GameScore
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.hidden import Margins, guess_margins
from pipeline.analysis.verdict import MOST_UNLABELLED


def unlabelled_margins(
    cell: CellResult, measure: Measure, compared: Sequence[CellResult]
) -> Margins:
    """Return how much lower and higher the cell's value could be. `compared` includes the cell."""
    answers = cell.answers_behind(measure)
    if answers is not None:
        sides = [other.answers_behind(measure) for other in compared]
        return answers.margins(measure, [side for side in sides if side is not None])

    hidden = _hidden_share(cell, "actor"), _hidden_share(cell, "mentalizer")
    if isinstance(cell.score, GameScore) and measure.name == PAYOFF:
        # A play's payoff is in doubt if any of its players' moves is.
        margin = (1 - (1 - hidden[0]) ** cell.score.players) * cell.score.payoff_span
        return Margins(margin, margin)
    # The worst case for a pair of roles is so far from any likely one that a few unread replies
    # would undo most findings. So it is allowed for from the share at which a cell is flagged.
    if isinstance(cell.score, Comparison) and max(hidden) >= MOST_UNLABELLED:
        return _comparison_margins(cell.score, measure, hidden)
    return Margins()


def _hidden_share(cell: CellResult, role: str) -> float:
    answers = cell.answers.get((role, None))
    return 0.0 if answers is None else answers.hidden_share


def _comparison_margins(
    score: Comparison, measure: Measure, hidden: tuple[float, float]
) -> Margins:
    """Return the margins of a measure that sets the Actor against a Mentalizer or a reference."""
    actor_hidden, other_hidden = hidden
    hidden_pairs = 1 - (1 - actor_hidden) * (1 - other_hidden)
    if measure.name == MATCH_RATE.name and score.match_rate is not None:
        return Margins(hidden_pairs * score.match_rate, hidden_pairs * (1 - score.match_rate))
    if measure.name == KL_EXCESS.name and score.kl is not None:
        # No answer adds more to a smoothed KL than one that the other role never gives.
        most_per_answer = math.log((score.universe_size or 1) / (score.smoothing or 1))
        return Margins(score.kl, hidden_pairs * most_per_answer)
    if measure.name not in (HIT_RATE.name, OVERLAP.name) or score.hit_rate is None:
        return Margins()

    of_actor = 1.0 if score.self_agreement is None else score.self_agreement
    # The distance is the sum of the two self-agreements, less twice the hit rate.
    of_other = 1.0 if score.distance is None else score.distance + 2 * score.hit_rate - of_actor
    of_hit_rate, of_overlap = guess_margins(score.hit_rate, (of_actor, of_other), hidden)
    return of_hit_rate if measure.name == HIT_RATE.name else of_overlap
