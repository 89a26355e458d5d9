"""Values as people read them."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from storage.spend import Spend

_CONTROL = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Spell out escape codes and direction overrides."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds >= 3 * 86_400:
        return f"{seconds / 86_400:.0f} days"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def usd(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or amount == 0 else f"${amount:.4f}"


def spend_text(spend: "Spend") -> str:
    text = f"{usd(spend.confirmed)} confirmed, {usd(spend.unconfirmed)} unconfirmed"
    if spend.in_batches:
        text += f", {usd(spend.in_batches)} reserved for running batches"
    if spend.unpriced_tokens:
        text += f", and {spend.unpriced_tokens:,} tokens for which no sweep has given a `price`"
    return text
