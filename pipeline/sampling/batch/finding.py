"""Finding a batch that was asked for, when the answer never reached the store."""

import tempfile
from collections.abc import Container
from typing import NamedTuple

import msgspec

from pipeline.backends.batch.client import Client
from pipeline.backends.batch.protocol import DAY_S, BatchApi, Remote
from pipeline.backends.failure import Failure
from pipeline.backends.hosted.body import ODD_SHAPE
from storage.runs import Batch

LOOKS_AT_SHORT_RESULTS = 3
_CLOCKS_DIFFER_S = DAY_S  # at the most, as on a laptop that is set to the wrong zone


class Search(NamedTuple):
    found: Remote | None = None
    is_unsure: bool = False  # one that is still running may be it


async def find(
    client: Client, api: BatchApi, batch: Batch, asked_at: float, others: Container[str]
) -> Search:
    """`others` are the ids of the store's other batches. Those ruled out are noted in `batch`."""
    search, since = Search(), asked_at - _CLOCKS_DIFFER_S
    async for remote in api.listed(client, since):
        if remote.nonce is not None:
            if remote.nonce == batch.nonce:
                return Search(remote)
            continue
        # With no name to go by, only its results can show that one of the right size is ours.
        is_alike = (
            remote.lines == batch.lines and abs(remote.created_at - asked_at) < _CLOCKS_DIFFER_S
        )
        if not is_alike or remote.id in others or remote.id in batch.not_ours:
            continue
        first_id = await _first_id(client, api, remote) if remote.is_over else None
        if first_id is not None and first_id.startswith(batch.nonce):
            return Search(remote)
        batch.short_looks += remote.is_over and first_id is None
        if first_id is not None or (remote.is_over and batch.short_looks >= LOOKS_AT_SHORT_RESULTS):
            batch.not_ours.append(remote.id)
        else:
            search = Search(is_unsure=True)
    return search


async def _first_id(client: Client, api: BatchApi, remote: Remote) -> str | None:
    """None if it has no results that can be read."""
    with tempfile.TemporaryFile() as file:
        try:
            await api.download(client, remote, file)
            file.seek(0)
            return api.result(msgspec.json.decode(file.readline())).id
        except ODD_SHAPE:
            return None
        except Failure as failure:
            if failure.status != 404:
                raise
            return None
