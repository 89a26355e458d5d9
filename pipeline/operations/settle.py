"""The settle operation, which replaces a store's recorded spend by what the provider billed.

Spend is confirmed if a reply reported its tokens. It is unconfirmed if a call may have been
charged but no reply came, and it then counts against the budget until it is settled. A run is one
sweep or one batch.
"""

import math
from dataclasses import dataclass

from pipeline.errors import InputError, store_faults_as
from pipeline.operations import Location
from pipeline.text import usd
from storage.catalog import Settlement
from storage.reader import Store
from storage.runs import Spend, total_spend
from storage.writer import Writer

_ROUNDING_USD = 0.01  # A bill is rounded to cents, so it may be this far under the confirmed spend.


@dataclass(frozen=True, kw_only=True)
class SettleOptions:
    """The options of `settle_store`."""

    store: Location
    billed_usd: float  # The bill for all the store's sweeps so far.


@dataclass(frozen=True)
class SpendChange:
    """A store's spend before and after a settlement."""

    before: Spend
    after: Spend


@store_faults_as(InputError)
def settle_store(options: SettleOptions) -> SpendChange:
    """Record the bill as the cost of every run so far, except batches that are still running.

    Raise InputError if the bill is less than the confirmed spend.
    """
    store = Store(options.store)
    if not 0 <= options.billed_usd < math.inf:
        raise InputError("--billed: give an amount in USD of 0 or more")
    store.require()  # This comes before a lock is made in the folder.
    with Writer(store) as writer:
        catalog = store.catalog()
        runs = store.runs()
        before = total_spend(runs, catalog)

        # An earlier settlement sets no lower limit, since it may be the mistake being corrected.
        catalog.settlement = None
        confirmed_usd = total_spend(runs, catalog).confirmed
        if options.billed_usd < confirmed_usd - _ROUNDING_USD:
            raise InputError(
                f"--billed: the replies in this store alone cost {usd(confirmed_usd)}. Give the "
                "whole bill for all its sweeps, or that amount if you were charged less than the "
                "`price`."
            )

        settled_runs = [run.id for run in runs if not run.is_open_batch]
        catalog.settlement = Settlement(options.billed_usd, settled_runs)
        writer.upgrade()  # A store of an earlier format is migrated before it is written to.
        writer.save_catalog(catalog)
    return SpendChange(before=before, after=total_spend(runs, catalog))
