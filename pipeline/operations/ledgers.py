"""The spend and the failures of two stores together. A sweep that both hold counts once."""

from msgspec.structs import replace

from storage.layout import CellKey
from storage.runs import RunRecord
from storage.schema import Catalog, Settlement
from storage.spend import total_spend


def joined_runs(ours: list[RunRecord], theirs: list[RunRecord]) -> list[RunRecord]:
    runs = {run.id: run for run in ours}
    for run in theirs:
        runs[run.id] = _joined(runs[run.id], run) if run.id in runs else run
    return sorted(runs.values(), key=lambda run: run.started_at)


def _joined(own: RunRecord, other: RunRecord) -> RunRecord:
    """The later record, with what only the earlier has because it was dropped from that store."""
    later, earlier = (own, other) if own.updated_at >= other.updated_at else (other, own)
    asked = {failed.asked for failed in later.failed}
    erring: set[CellKey] = {error.cell for error in later.errors}
    return replace(
        later,
        failed=[*later.failed, *(one for one in earlier.failed if one.asked not in asked)],
        errors=[*later.errors, *(one for one in earlier.errors if one.cell not in erring)],
        abandoned=list(dict([*earlier.abandoned, *later.abandoned]).items()),
    )


def joined_settlement(
    catalog: Catalog, other: Settlement | None, runs: list[RunRecord]
) -> Settlement | None:
    if (own := catalog.settlement) is None or other is None:
        return own or other
    first, second = set(own.runs), set(other.runs)
    if first <= second or second <= first:
        return max(own, other, key=lambda one: (len(one.runs), one.billed_usd))
    # Both bills hold the sweeps that the stores share. Those cost at least what was confirmed.
    shared = [run for run in runs if run.id in first & second]
    twice = total_spend(shared, replace(catalog, settlement=None)).confirmed
    return Settlement(own.billed_usd + other.billed_usd - twice, sorted(first | second))
