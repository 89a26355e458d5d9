"""What a store's sweeps have spent."""

from collections.abc import Iterable
from dataclasses import dataclass

from pipeline.study.model import Model
from pipeline.terminal import usd
from storage.schema import RunRecord


@dataclass(frozen=True)
class Totals:
    confirmed: float
    unconfirmed: float

    @property
    def charged(self) -> float:
        return self.confirmed + self.unconfirmed

    def __str__(self) -> str:
        return f"{usd(self.confirmed)} confirmed, {usd(self.unconfirmed)} unconfirmed"


def total_spend(runs: Iterable[RunRecord], models: Iterable[Model] = ()) -> Totals:
    """Tokens drawn before a model had a price count at the price that `models` gives it now."""
    prices = {model.name: model.price for model in models}
    confirmed = unconfirmed = 0.0
    for run in runs:
        for name, spend in run.spend.items():
            confirmed += spend.confirmed_usd
            unconfirmed += spend.unconfirmed_usd + spend.reserved_usd
            if price := prices.get(name):
                confirmed += price.usd(spend.unpriced_input_tokens, spend.unpriced_output_tokens)
    return Totals(confirmed, unconfirmed)
