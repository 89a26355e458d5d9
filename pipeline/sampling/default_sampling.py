"""Making a top-up send the same default sampling fields as the stored samples were drawn with.

Those are the fields, such as `top_p`, that we send although the study does not set them. They depend
on the release, on the kind of server that we take an address to be, and on what that server refused.
If they changed between sweeps, one cell would mix two distributions. A new cell follows the others
of its model and thinking switch, with which it will be compared.

A top-up is a sweep that adds samples to a store. A cell is one model, scenario and variant. Its
"thinking switch" is the request fields that turn a model's reasoning on or off. A router is a
service that passes each call on to one of several hosts. The host is stored among the default
fields.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.protocol import PINNED_HOST_KEY
from pipeline.backends.providers.registry import NEUTRAL_FIELD_NAMES
from pipeline.sampling.queue import make_query
from pipeline.study.reconcile.phases import Reconciled
from storage.catalog import CellRecord


def keep_default_sampling(endpoints: Mapping[str, Endpoint], reconciled: Reconciled) -> list[str]:
    """Set each endpoint to its stored fields. Return a notice for each that this changes."""
    notices = []
    for name, endpoint in endpoints.items():
        sampled_records = [
            record
            for record in reconciled.catalog.cells
            if record.key.model == name and record.key in reconciled.cells_with_results
        ]
        changed = _restore_endpoint(endpoint, sampled_records)
        if changed:
            notices.append(
                f"{name} keeps the sampling fields that its stored samples were drawn with, though "
                f"a new store would differ in {', '.join(sorted(changed))}. For those, give it a "
                "new `name`."
            )
    return notices


def _restore_endpoint(endpoint: Endpoint, records: list[CellRecord]) -> set[str]:
    """Hold the endpoint to the fields of these cells, and return the names of those that change."""
    records_by_switch = defaultdict(list)
    for record in records:
        if record.default_sampling is not None:
            # The thinking switch is a part of a query's `extra`.
            switch = repr(make_query(record.settings, messages=[]).extra)
            records_by_switch[switch].append(record)
    changed: set[str] = set()
    for switch_records in records_by_switch.values():
        changed |= _restore_fields(endpoint, switch_records)
    # A router stays with the host of its stored samples, or with none if they named none.
    if records_by_switch and endpoint.awaits_host:
        endpoint.awaits_host = False
        if not endpoint.host:
            changed.add(PINNED_HOST_KEY)
    return changed


def _restore_fields(endpoint: Endpoint, records: list[CellRecord]) -> set[str]:
    """Restore the fields of cells with one thinking switch. Return the names of those that change.

    This also sets the endpoint's host, and adds the endpoint's notes to the cells' records.
    """
    queries = [make_query(record.settings, messages=[]) for record in records]
    stored_fields: dict[str, Any] = {}
    for record in records:
        stored_fields |= record.default_sampling or {}
    endpoint.host = stored_fields.pop(PINNED_HOST_KEY, endpoint.host)
    # Where the study set a field in every cell, the store cannot say what its default was.
    unknown = {
        name for name in NEUTRAL_FIELD_NAMES if all(query.has_setting(name) for query in queries)
    }
    # The endpoint keeps its default fields by thinking switch, so any of the queries finds them.
    changed = endpoint.neutral_fields(queries[0]).match_stored(stored_fields, unknown)
    for record, query in zip(records, queries, strict=True):
        for note in endpoint.notes(query):
            if note not in record.notes:
                record.notes = [*record.notes, note]
    return changed
