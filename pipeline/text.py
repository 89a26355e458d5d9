"""Formatting of counts, times, money and untrusted text for messages and reports."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from storage.runs import Spend

# This matches control characters other than the newline, overrides of the text's direction, lone
# surrogates and two non-characters.
_UNPRINTABLE = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_MINUTE_S = 60
_HOUR_S = 60 * _MINUTE_S
_DAY_S = 24 * _HOUR_S


def printable(text: str) -> str:
    """Return the text with each character that could control a terminal written as its escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0]).strip("'"), text)


def counted(number: int, noun: str) -> str:
    """Return a count with its noun, such as "1 cell" or "1,200 cells"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def duration(seconds: float) -> str:
    """Return a length of time in the unit that suits it, such as "45 s" or "2.5 h"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * _MINUTE_S:
        return f"{seconds / _MINUTE_S:.0f} min"
    if seconds < 3 * _DAY_S:
        return f"{seconds / _HOUR_S:.1f} h"
    return f"{seconds / _DAY_S:.0f} days"


def usd(amount: float) -> str:
    """Return an amount in dollars, with four decimals if it is under a dollar."""
    return f"${amount:,.2f}" if amount >= 1 or amount == 0 else f"${amount:.4f}"


def spend_text(spend: "Spend") -> str:
    """Return a store's spend as a phrase, such as "$1.20 confirmed, $0.00 unconfirmed".

    Spend is confirmed if a reply reported its tokens, and unconfirmed if a call may have been
    charged but no reply came.
    """
    text = f"{usd(spend.confirmed)} confirmed, {usd(spend.unconfirmed)} unconfirmed"
    if spend.in_batches:
        text += f", {usd(spend.in_batches)} reserved for running batches"
    if spend.unpriced_tokens:
        text += f", and {spend.unpriced_tokens:,} tokens for which no sweep has given a `price`"
    return text
