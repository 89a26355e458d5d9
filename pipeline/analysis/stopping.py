"""When a cell has been sampled to the precision asked for, or more samples would not help."""

from collections.abc import Iterator, Sequence

from pipeline.analysis.cells import CellResult
from pipeline.analysis.labels.labelling import COLUMNS
from pipeline.analysis.scoring import Scoring
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.divergence import DEFAULT_SMOOTHING
from pipeline.study.current import View
from storage.reader import Store
from storage.schema import CellRecord

NEEDS_PROMPTS = "more samples would not reach the precision"


def reasons_to_stop(
    store: Store, records: Sequence[CellRecord], precision: float
) -> Iterator[tuple[CellRecord, str | None]]:
    view = View.of(store, COLUMNS, coded=True)
    scoring = Scoring(view, store.runs(), records, DEFAULT_SMOOTHING, {})
    for record in records:
        result = (cell := scoring.score(record)).counted
        # Where counting cannot give a score, the lines decide.
        is_countable = not isinstance(result.score, Comparison) or result.score.kl_high is not None
        lines = cell.by_lines
        has_like_lines = lines and lines.condition == result.condition and not lines.score.left_out
        if lines and has_like_lines and not is_countable:
            result = lines
        yield record, reason_to_stop(result, precision)


def reason_to_stop(result: CellResult, precision: float) -> str | None:
    score, varying = result.score, result.evidence.prompts_vary
    if not score.has_score():
        return "a role has no valid answer"
    if score.is_precise(precision):
        return f"reached the precision of {precision:g}"
    if varying is not None:
        return f"{NEEDS_PROMPTS}: {varying.cure(score.half_width_wanted(precision))}"
    return None
