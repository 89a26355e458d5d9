"""Combines two stores' records of spend and failures, so that a run that both hold counts once.

A run is one sweep or one batch. Two stores hold the same run when one was copied from the other.
A settlement records what the provider billed for a set of runs. A cell is one model, scenario and
variant. A run records failures in three ways: `failed` attempts by prompt, `errors` by cell, and
the calls of each cell that were `abandoned` in flight.
"""

from msgspec.structs import replace

from storage.catalog import Catalog, Settlement
from storage.runs import RunRecord, total_spend


def merge_runs(existing: list[RunRecord], incoming: list[RunRecord]) -> list[RunRecord]:
    """Return one record for each run in either list, in the order in which they started."""
    runs = {run.id: run for run in existing}
    for run in incoming:
        runs[run.id] = _merge_copies(runs[run.id], run) if run.id in runs else run
    return sorted(runs.values(), key=lambda run: run.started_at)


def _merge_copies(existing: RunRecord, incoming: RunRecord) -> RunRecord:
    """Return the newer of two records of one run, with the failures that only the older one has.

    The newer record lacks failures if their prompts were dropped from its store.
    """
    if existing.updated_at >= incoming.updated_at:
        newer, older = existing, incoming
    else:
        newer, older = incoming, existing
    prompts_with_failures = {failed.prompt_key for failed in newer.failed}
    cells_with_errors = {error.cell for error in newer.errors}
    older_failures = [
        failed for failed in older.failed if failed.prompt_key not in prompts_with_failures
    ]
    older_errors = [error for error in older.errors if error.cell not in cells_with_errors]
    abandoned_by_cell = dict(older.abandoned) | dict(newer.abandoned)
    return replace(
        newer,
        failed=[*newer.failed, *older_failures],
        errors=[*newer.errors, *older_errors],
        abandoned=list(abandoned_by_cell.items()),
    )


def merge_settlements(
    catalog: Catalog, incoming: Settlement | None, runs: list[RunRecord]
) -> Settlement | None:
    """Combine the catalog's settlement with the incoming settlement. `runs` are both stores' runs.

    If one covers all the other's runs, it is returned. Otherwise the bills are added, less the
    confirmed cost of the runs that they share. Those may have cost more, so the total errs high.
    """
    existing = catalog.settlement
    if existing is None or incoming is None:
        return existing or incoming
    existing_ids, incoming_ids = set(existing.runs), set(incoming.runs)
    one_covers_the_other = existing_ids <= incoming_ids or incoming_ids <= existing_ids
    if one_covers_the_other:
        return max(existing, incoming, key=lambda bill: (len(bill.runs), bill.billed_usd))
    # Both bills include the shared runs. Those cost at least the tokens that their replies reported.
    shared_ids = existing_ids & incoming_ids
    shared_runs = [run for run in runs if run.id in shared_ids]
    counted_twice_usd = total_spend(shared_runs, replace(catalog, settlement=None)).confirmed
    billed_usd = existing.billed_usd + incoming.billed_usd - counted_twice_usd
    return Settlement(billed_usd, sorted(existing_ids | incoming_ids))
