"""Finding an orphan: a batch that we asked for, when the provider's answer never reached the store.

Every batch of ours has a random nonce, which is in its lines' ids. It is in the batch's name too,
at the providers whose batches can have one.
"""

import tempfile
from collections.abc import Container
from typing import NamedTuple

import msgspec

from pipeline.backends.failure import Failure
from pipeline.backends.hosted.body import MALFORMED_JSON_ERRORS
from pipeline.backends.hosted.http import BatchClient
from pipeline.backends.providers.batch_api import DAY_S, BatchApi, RemoteBatch
from storage.runs import Batch

# Results that lack lines are downloaded this many times before that is believed.
MOST_SHORT_DOWNLOADS = 3
# The most that our clock may differ from the provider's, as on a laptop set to the wrong zone.
_CLOCK_SKEW_S = DAY_S


class OrphanSearch(NamedTuple):
    """The result of one search of the provider's list of batches."""

    match: RemoteBatch | None = None  # our batch, if it was found
    is_unsure: bool = False  # some batch may be ours, but its results cannot be read yet


async def find_orphan(
    client: BatchClient, api: BatchApi, batch: Batch, submitted_at: float, known_ids: Container[str]
) -> OrphanSearch:
    """Search the provider's list for this batch. `known_ids` are those of the store's other batches.

    This changes `batch`, which the caller saves. It notes the batches that prove to be someone
    else's, so as not to read them again, and it counts the downloads that could not be read.
    """
    is_unsure = False
    async for remote in api.list_batches(client, submitted_at - _CLOCK_SKEW_S):
        if remote.nonce is not None:
            if remote.nonce == batch.nonce:
                return OrphanSearch(remote)
            continue
        # With no name to go by, a batch of the right size and age is known only by its results.
        is_alike = (
            remote.request_count == batch.lines
            and abs(remote.created_at - submitted_at) < _CLOCK_SKEW_S
        )
        if not is_alike or remote.id in known_ids or remote.id in batch.not_ours:
            continue
        if not remote.is_over:
            is_unsure = True
            continue
        first_id = await _first_line_id(client, api, remote)
        if first_id is None:
            batch.incomplete_downloads += 1
        elif first_id.startswith(batch.nonce):
            return OrphanSearch(remote)
        if first_id is None and batch.incomplete_downloads < MOST_SHORT_DOWNLOADS:
            is_unsure = True
        else:
            batch.not_ours.append(remote.id)
    return OrphanSearch(is_unsure=is_unsure)


async def _first_line_id(client: BatchClient, api: BatchApi, remote: RemoteBatch) -> str | None:
    """Return the id on the first line of a batch's results, or None if there is none to be read."""
    with tempfile.TemporaryFile() as file:
        try:
            await api.download(client, remote, file)
            file.seek(0)
            return api.parse_result(msgspec.json.decode(file.readline())).id
        except MALFORMED_JSON_ERRORS:
            return None
        except Failure as failure:
            if failure.status != 404:
                raise
            return None
