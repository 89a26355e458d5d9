"""What a store's sweeps have spent: the one total that the budget, `status` and the report use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from storage.schema import Price, RunRecord


@dataclass(frozen=True)
class Spend:
    """In USD. `unpriced_tokens` were drawn from models that have never been given a price."""

    confirmed: float
    unconfirmed: float
    unpriced_tokens: int

    @property
    def charged(self) -> float:
        return self.confirmed + self.unconfirmed


def total_spend(runs: Iterable[RunRecord], prices: Mapping[str, Price]) -> Spend:
    """Tokens drawn before a model had a price count at its price now."""
    confirmed = unconfirmed = 0.0
    unpriced = 0
    for run in runs:
        for model, account in run.spend.items():
            confirmed += account.confirmed_usd
            unconfirmed += account.unconfirmed_usd + account.reserved_usd
            tokens = (account.unpriced_input_tokens, account.unpriced_output_tokens)
            if model in prices:
                confirmed += prices[model].usd(*tokens)
            else:
                unpriced += sum(tokens)
    return Spend(confirmed, unconfirmed, unpriced)
