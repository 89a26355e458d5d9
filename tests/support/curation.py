"""Helpers for tests that merge stores, or drop from them."""

from collections import Counter

from storage.layout import CellKey
from storage.runs import Account, RunRecord, total_spend
from storage.writer import Writer
from tests.support.stores import read_back

CELL = CellKey("m", "colour", "default")


def add_run(store, name, usd, failed=()):
    """Record a finished sweep that cost `usd` confirmed, and one more dollar unconfirmed."""
    with Writer(store) as writer:
        spend = {"m": Account(confirmed_usd=usd, unconfirmed_usd=1.0)}
        writer.save_run(RunRecord(name, "0", 1.0, 2.0, "finished", spend=spend, failed=[*failed]))


def spent(store):
    """Return the USD that count against the store's budget."""
    return total_spend(store.runs(), store.catalog()).charged


def reply_counts(store):
    """Count the store's replies by model, scenario, variant, role and text."""
    return Counter((*row[:4], row[-1]) for row in read_back(store))
