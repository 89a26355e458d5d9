"""A top-up sends the same default sampling fields as the stored samples were drawn with.

Those fields depend on the release, on the kind of server that we take an address to be, and on what
that server refused. If they changed between sweeps, one cell would mix two distributions. A new
cell follows the others of its model and thinking switch, with which it will be compared.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pipeline.backends.hosted.endpoint import HOST, Endpoint
from pipeline.backends.hosted.servers import SERVERS
from pipeline.backends.protocol import Query, merged
from pipeline.study.reconcile import Reconciled
from storage.schema import CellRecord

_EVER_SENT = {name for server in SERVERS.values() for name in server.neutral}


def keep_default_sampling(endpoints: Mapping[str, Endpoint], reconciled: Reconciled) -> list[str]:
    """Set each endpoint's fields, and return a line for each that a new store would differ in."""
    lines = []
    for name, endpoint in endpoints.items():
        drawn = [
            record
            for record in reconciled.catalog.cells
            if record.key.model == name and record.key in reconciled.with_results
        ]
        if changed := sorted(_keep(endpoint, drawn)):
            lines.append(
                f"{name} keeps the sampling fields that its stored samples were drawn with, though "
                f"a new store would differ in {', '.join(changed)}. For those, give it a new `name`."
            )
    return lines


def _keep(endpoint: Endpoint, drawn: list[CellRecord]) -> set[str]:
    by_switch = defaultdict(list)
    for record in drawn:
        if record.default_sampling is not None:
            by_switch[repr(_query_of(record).extra)].append(record)
    changed: set[str] = set()
    for records in by_switch.values():
        queries = [_query_of(record) for record in records]
        fields: dict[str, Any] = {}
        for record in records:
            fields |= record.default_sampling or {}
        endpoint.host = fields.pop(HOST, endpoint.host)
        unknown = {name for name in _EVER_SENT if all(query.sets(name) for query in queries)}
        changed |= endpoint.neutral_fields(queries[0]).keep(fields, unknown)
        for record, query in zip(records, queries, strict=True):
            record.notes = list(dict.fromkeys([*record.notes, *endpoint.notes(query)]))
    if by_switch and endpoint.awaits_host:
        endpoint.awaits_host = False
        changed |= set() if endpoint.host else {HOST}
    return changed


def _query_of(record: CellRecord) -> Query:
    settings = record.settings
    return Query([], settings.prefill, settings.sampling, merged(settings.extra, settings.thinking))
