"""Decides when a cell has been sampled to the precision asked for, or more samples would not help.

A cell is one model, scenario and variant. The precision is the half-width of its score's interval.
"""

from collections.abc import Iterator, Sequence

from pipeline.analysis.labels.judgements import JUDGED_COLUMNS
from pipeline.analysis.labels.labelling import SAMPLE_COLUMNS
from pipeline.analysis.planning.advice import TOKEN_COLUMNS, Advisor
from pipeline.analysis.results import CellResult
from pipeline.analysis.scoring import ScoredCell, StoreScorer
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.study.reconcile.view import StoreView
from storage.catalog import CellRecord
from storage.reader import Store

NEEDS_PROMPTS = "more samples would not reach the precision"


def reasons_to_stop(
    store: Store, records: Sequence[CellRecord], precision: float
) -> Iterator[tuple[CellRecord, str | None]]:
    """Score these cells, and yield each with its reason to stop, or with None if it should go on."""
    columns = [*SAMPLE_COLUMNS, *JUDGED_COLUMNS, *TOKEN_COLUMNS]
    view = StoreView.of(store, columns, dictionary_encoded=True)
    scorer = StoreScorer(view, store.runs(), records)
    advisor = Advisor(view, [])
    for record in records:
        yield record, _reason_to_stop(_deciding_result(scorer.score(record)), precision, advisor)


def _deciding_result(cell: ScoredCell) -> CellResult:
    """Return the result whose precision counts, which is usually that of the samples.

    Where there are too many answers for their counts to bound the score, the sampled KL divergence
    has no upper bound (`kl_high`). A score from token probabilities then decides, if it too improves
    with more draws, is reliable, and is for the same temperature and thinking setting.
    """
    sampled = cell.from_samples
    if isinstance(sampled.score, Comparison) and sampled.score.kl_high is None:
        for result in cell.from_probabilities:
            can_stand_in = result.condition == sampled.condition and not result.score.left_out
            if can_stand_in and result.scored_by.has_sampling_error:
                return result
    return sampled


def _reason_to_stop(result: CellResult, precision: float, advisor: Advisor) -> str | None:
    """Return why a cell needs no more samples, or None if more would bring it nearer the precision."""
    score = result.score
    if not score.has_score():
        return "a role has no usable reply"
    if score.is_precise(precision):
        return f"reached the precision of {precision:g}"
    variation = result.evidence.prompt_variation  # set if wordings or items give most of the error
    if variation is not None:
        shortage = variation.shortage(score.half_width_wanted(precision))
        return f"{NEEDS_PROMPTS}: {advisor.on_cell(result, shortage)}"
    return None
