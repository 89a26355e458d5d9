"""A top-up sends the same default sampling fields as the model's stored samples were drawn with.

Those fields depend on the kind of server that we take a model's address to be. If they changed with
`self_hosted`, `server` or `base_url`, one cell would mix two distributions.
"""

from collections.abc import Mapping
from typing import Any

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.servers import SERVERS
from pipeline.study.reconcile import Reconciled
from storage.schema import CellRecord

Fields = dict[str, list[Any]]  # the values to try in turn, by name

_EVER_SENT = {name for server in SERVERS.values() for name in server.neutral}


def keep_default_sampling(endpoints: Mapping[str, Endpoint], reconciled: Reconciled) -> list[str]:
    """Set each endpoint's fields, record them with its cells, and return a line for each change."""
    lines = []
    for name, endpoint in endpoints.items():
        records = [record for record in reconciled.catalog.cells if record.key.model == name]
        drawn = [record for record in records if record.key in reconciled.with_results]
        usual = endpoint.default_sampling
        endpoint.default_sampling = kept = _drawn_with(drawn, usual)
        for record in records:
            record.default_sampling = kept
        if changed := sorted(kept.keys() ^ usual.keys()):
            lines.append(
                f"{name} keeps the sampling fields that its stored samples were drawn with, though "
                f"a new store would differ in {', '.join(changed)}. For those, give it a new `name`."
            )
    return lines


def _drawn_with(records: list[CellRecord], usual: Fields) -> Fields:
    for record in records:
        if record.default_sampling is not None:
            return record.default_sampling
    # Before format 3, only each cell's last request shows them.
    fields: Fields = {}
    requests = [(record, body) for record in records for body in record.sent.values()]
    for record, body in requests:
        sent = dict(body)
        if "topP" in (gemini := body.get("generationConfig", {})):
            sent["top_p"] = gemini["topP"]
        for name in sorted(_EVER_SENT):
            if name in record.settings.sampling or name in record.settings.extra:
                fields |= {name: usual[name]} if name in usual else {}
            elif name in sent:
                fields[name] = usual.get(name, [sent[name]])
    return fields if requests else usual
