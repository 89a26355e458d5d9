"""When a cell has been sampled to the precision asked for."""

from collections.abc import Iterator, Sequence

from pipeline.analysis.counts import count_cell
from pipeline.analysis.divergence import DEFAULT_SMOOTHING
from pipeline.analysis.failures import Failures
from pipeline.analysis.labels import COLUMNS, make_labels
from pipeline.analysis.permutation import FIRST_PERMUTATIONS
from pipeline.analysis.scorers import scorer_for
from pipeline.reading.corrections import load_corrections
from storage.reader import Store
from storage.schema import Catalog, CellRecord


def reasons_to_stop(
    store: Store, catalog: Catalog, records: Sequence[CellRecord], precision: float
) -> Iterator[tuple[CellRecord, str | None]]:
    corrections = load_corrections(store.files, catalog.scenarios)
    labels = make_labels(store, store.samples(COLUMNS), catalog, records, {}, corrections)
    failures = Failures(store.runs(), store.prompts())
    for record in records:
        scenario = catalog.scenarios[record.key.scenario]
        scorer = scorer_for(scenario, DEFAULT_SMOOTHING, FIRST_PERMUTATIONS)
        score = scorer.sampled(count_cell(labels, record, failures.unlabelled(record, labels)))
        if not score.has_score():
            yield record, "a role has no valid answer"
        elif score.is_precise(precision):
            yield record, f"reached the precision of {precision:g}"
        else:
            yield record, None
