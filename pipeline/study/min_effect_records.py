"""How a store keeps `min_effect`, the smallest difference that matters in each measure.

A store has a listing for each study file that was swept into it, or given to an import. Each
listing keeps its file's values, with the time at which they were read, and the latest prevails.
The listing named UNCLAIMED has those that came from the study of another store, which has no file.
"""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from storage.catalog import UNCLAIMED, Listing, MinEffect


def listed_min_effect(listings: Mapping[str, Listing]) -> dict[str, float]:
    """Return the value of each measure that any study file sets: that of the file read last.

    An unclaimed value counts only if no file sets its measure, or has removed it.
    """
    file_records = [
        (measure, record)
        for name, listing in listings.items()
        if name != UNCLAIMED
        for measure, record in listing.min_effect.items()
    ]
    file_records.sort(key=lambda pair: pair[1].recorded_at)
    claimed = {measure for measure, _ in file_records}
    unclaimed_records = [
        (measure, record)
        for measure, record in listings.get(UNCLAIMED, Listing()).min_effect.items()
        if measure not in claimed
    ]
    return {
        measure: record.value
        for measure, record in [*unclaimed_records, *file_records]
        if record.value is not None
    }


def updated_min_effect(previous: Listing, values: Mapping[str, float]) -> dict[str, MinEffect]:
    """Return the records of a file that now sets these values, given its previous listing."""
    now = time.time()
    records = dict(previous.min_effect)
    for measure, record in previous.min_effect.items():
        if record.value is not None and measure not in values:
            records[measure] = MinEffect(None, now)
    return records | {measure: MinEffect(value, now) for measure, value in values.items()}


def merged_min_effect(first: Listing, second: Listing) -> dict[str, MinEffect]:
    """Return each measure's later record in two listings. In a tie it is the first listing's."""
    records = dict(first.min_effect)
    for measure, record in second.min_effect.items():
        if measure not in records or record.recorded_at > records[measure].recorded_at:
            records[measure] = record
    return records


def add_unclaimed_min_effect(listings: dict[str, Listing], values: Mapping[str, float]) -> None:
    """Add to the listings, in place, the values of a store's study for measures that have none."""
    in_use = listed_min_effect(listings)
    added = {
        measure: MinEffect(value) for measure, value in values.items() if measure not in in_use
    }
    if added:
        unclaimed = listings.get(UNCLAIMED, Listing())
        listings[UNCLAIMED] = replace(unclaimed, min_effect=unclaimed.min_effect | added)
