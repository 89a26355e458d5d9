"""When a cell has been sampled to the precision asked for, or more samples would not help."""

from collections.abc import Iterator, Sequence

from pipeline.analysis.cells import CellResult, sampled_result
from pipeline.analysis.comparison import Comparison
from pipeline.analysis.counts import count_cell
from pipeline.analysis.divergence import DEFAULT_SMOOTHING
from pipeline.analysis.failures import Failures
from pipeline.analysis.labelling import COLUMNS
from pipeline.analysis.labels import make_labels
from pipeline.analysis.likelihood import current_lines, likelihood_result, with_labels
from pipeline.analysis.scorers import scorer_for
from pipeline.reading.corrections import Corrections, load_corrections
from storage.layout import CellKey
from storage.lines import read_lines
from storage.reader import Store
from storage.schema import Catalog, CellRecord

NEEDS_PROMPTS = "more samples would not reach the precision"


def reasons_to_stop(
    store: Store, catalog: Catalog, records: Sequence[CellRecord], precision: float
) -> Iterator[tuple[CellRecord, str | None]]:
    prompts, failures = store.prompts(), Failures(store.runs())
    corrections = load_corrections(store.files, catalog.scenarios, prompts)
    labels = make_labels(
        store, store.samples(COLUMNS, coded=True), catalog, prompts, records, {}, corrections
    )
    lines = read_lines(store.files).partition_by(CellKey._fields, as_dict=True)
    for record in records:
        key, scorer = (
            record.key,
            scorer_for(catalog.scenarios[record.key.scenario], DEFAULT_SMOOTHING),
        )
        counts = count_cell(labels, key, prompts[key], failures.unlabelled(record, labels))
        result = sampled_result(record, scorer, counts)
        # Where counting cannot give a score, the lines decide.
        is_countable = not isinstance(result.score, Comparison) or result.score.kl_high is not None
        if (
            not is_countable
            and key in lines
            and len(own := current_lines(lines[key], prompts[key]))
        ):
            corrected = corrections.get(key.scenario, Corrections()).outcomes
            labelled = with_labels(own, scorer, record, None, corrected)
            if not (by_lines := likelihood_result(record, scorer, labelled, 0)).score.left_out:
                result = by_lines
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
