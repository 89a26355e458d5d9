"""Replacing a store's unconfirmed spend by what the provider's bill shows."""

import math

from pipeline.errors import InputError
from pipeline.text import usd
from storage.reader import Store
from storage.schema import Settlement
from storage.spend import Spend, total_spend
from storage.writer import Writer

_ROUNDING_USD = 0.01


def settle_store(store: Store, billed: float) -> tuple[Spend, Spend]:
    """`billed` is for all of its sweeps so far. Gives the spend before and after."""
    if not 0 <= billed < math.inf:
        raise InputError("--billed: give an amount in USD of 0 or more")
    store.require()  # before a lock is made in it
    with Writer(store) as writer:
        catalog, runs = store.catalog(), store.runs()
        before = total_spend(runs, catalog)
        # Not from an earlier settlement, which may be the mistake that is being put right.
        catalog.settlement = None
        if billed < (confirmed := total_spend(runs, catalog).confirmed) - _ROUNDING_USD:
            raise InputError(
                f"--billed: the replies in this store alone cost {usd(confirmed)}. Give the whole "
                "bill for all its sweeps, or that amount if you were charged less than the `price`."
            )
        catalog.settlement = Settlement(billed, [run.id for run in runs if not run.is_open_batch])
        writer.upgrade()
        writer.save_catalog(catalog)
    return before, total_spend(runs, catalog)
