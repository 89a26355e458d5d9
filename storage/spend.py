"""What a store's sweeps have spent: the one total that the budget, `status` and the report use."""

from collections.abc import Iterable
from dataclasses import dataclass

from storage.runs import RunRecord
from storage.schema import Catalog, Settlement


@dataclass(frozen=True)
class Spend:
    """In USD. `unpriced_tokens` were drawn from models that have never been given a price."""

    confirmed: float
    unconfirmed: float
    unpriced_tokens: int
    in_batches: float = 0.0  # the worst case of those that are open

    @property
    def charged(self) -> float:
        return self.confirmed + self.unconfirmed + self.in_batches


def total_spend(runs: Iterable[RunRecord], catalog: Catalog) -> Spend:
    """Tokens drawn before a model had a price count at its price now."""
    prices, settlement = catalog.prices, catalog.settlement or Settlement(0.0, [])
    confirmed, unconfirmed, unpriced, in_batches = settlement.billed_usd, 0.0, 0, 0.0
    for run in (run for run in runs if run.id not in settlement.runs):
        if run.is_open_batch:
            in_batches += sum(account.reserved_usd for account in run.spend.values())
            continue
        for model, account in run.spend.items():
            confirmed += account.confirmed_usd
            unconfirmed += account.unconfirmed_usd + account.reserved_usd
            tokens = (account.unpriced_input_tokens, account.unpriced_output_tokens)
            if model in prices:
                confirmed += prices[model].usd(*tokens)
            else:
                unpriced += sum(tokens)
    return Spend(confirmed, unconfirmed, unpriced, in_batches)
