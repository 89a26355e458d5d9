"""Corrections that match no reply. They change nothing, so the user must be told."""

from collections.abc import Mapping

from pipeline.analysis.labels.coded import coded
from pipeline.reading.corrections import Corrections, text_key
from storage import layout
from storage.samples import Samples
from storage.schema import Catalog

_MOST_LISTED = 10


def unmatched_notes(
    samples: Samples, catalog: Catalog, corrections: Mapping[str, Corrections]
) -> dict[str, str]:
    """A note for each scenario that has any."""
    unmatched = {scenario: dict(its.rows) for scenario, its in corrections.items()}
    for record in catalog.cells:
        rows = unmatched.get(record.key.scenario)
        for replies in samples.read(record.key, ["text"]) if rows else ():
            for text in coded(replies["text"]).dictionary.to_pylist():
                unmatched[record.key.scenario].pop(text_key(text), None)
                unmatched[record.key.scenario].pop(text_key(record.settings.prefill + text), None)
    return {scenario: _note(sorted(rows.values())) for scenario, rows in unmatched.items() if rows}


def _note(rows: list[int]) -> str:
    listed = ", ".join(map(str, rows[:_MOST_LISTED]))
    if len(rows) > _MOST_LISTED:
        listed += f" and {len(rows) - _MOST_LISTED:,} more"
    return (
        f"no reply matches row{'s' * (len(rows) > 1)} {listed} of {layout.CORRECTIONS}, "
        "where `text` must be the whole reply"
    )
