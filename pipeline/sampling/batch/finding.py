"""Finding a batch that was asked for, when the answer never reached the store."""

import tempfile
from collections.abc import Container
from typing import NamedTuple

import msgspec

from pipeline.backends.batch.client import Client
from pipeline.backends.batch.protocol import DAY_S, BatchApi, Remote
from storage.schema import Batch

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
        if not remote.is_over:
            search = Search(is_unsure=True)
        elif await _has_nonce(client, api, remote, batch.nonce):
            return Search(remote)
        else:
            batch.not_ours.append(remote.id)
    return search


async def _has_nonce(client: Client, api: BatchApi, remote: Remote, nonce: str) -> bool:
    with tempfile.TemporaryFile() as file:
        await api.download(client, remote, file)
        file.seek(0)
        return api.result(msgspec.json.decode(file.readline())).id.startswith(nonce)
