"""Reading a stated distribution: a percentage for each option, in lines, a table, JSON or prose.

Its label is a JSON object of shares that add up to 1. An *entry* is an option with the amount that
the reply gives it. The option REST stands for all those that the reply does not name.
"""

import json
import re
from collections.abc import Iterator

from pipeline.reading.options import merged_options
from pipeline.reading.percent_entries import REST, EntryFinder, ParsedPercentages, PercentEntry
from pipeline.reading.result import EMPTY, NO_PERCENTAGES, TRUNCATED, WRONG_SUM, ReadResult
from pipeline.reading.rules.pattern import PatternMatches
from storage.catalog import Reading

LEAST_SUM, MOST_SUM = 80, 120  # in per cent; a sum within these is scaled to 100
_LAST_CHARACTERS = 40_000  # only so much of a reply's end, where it concludes, is read
# Amounts with no per cent sign that add up to less than this are shares of 1, and not of 100.
_SHARES_OF_ONE_BELOW = 2
# A sum of at least this many per cent leaves no room for an amount that was not understood.
_COMPLETE_SUM = 99
_SECOND_THOUGHT = re.compile(
    r"\b(?:final(?:ly)?|actually|wait|revis\w+|updat\w+|adjust\w*|instead|correct\w*)\b"
)


class PercentagesReader:
    """Reads the distribution that a reply concludes with."""

    def __init__(self, scenario: Reading) -> None:
        self._labels = merged_options(scenario)
        self._finder = EntryFinder(scenario)

    def read(
        self, text: str, is_truncated: bool = False, matches: PatternMatches | None = None
    ) -> ReadResult:
        """Label a reply. A scenario's pattern does not apply here, so `matches` is unused."""
        if is_truncated:  # its last list may be a draft, or lack lines
            return TRUNCATED
        if not text.strip():
            return EMPTY
        parsed = self._finder.find(text[-_LAST_CHARACTERS:])
        if all(entry.option == REST for entry in parsed.entries):
            return NO_PERCENTAGES
        entries = _final_distribution(parsed)
        shares = self._shares(entries, parsed)
        if shares is None:
            return WRONG_SUM
        rounded = {label: round(share, 6) for label, share in shares.items() if share}
        rule = "listed percentages" if entries[0].is_listed else "percentages in prose"
        return ReadResult(json.dumps(rounded, ensure_ascii=False), None, rule)

    def _shares(
        self, entries: list[PercentEntry], parsed: ParsedPercentages
    ) -> dict[str, float] | None:
        """Return each label's share, scaled to add up to 1, or None if the sum is implausible.

        `entries` are one distribution's, in reverse order. REST's amount goes to the options that
        are not named: to each in full if the reply says "each", and otherwise split evenly.
        """
        amounts = {entry.option: entry.amount for entry in entries if entry.option != REST}
        unnamed = [option for option in self._labels if option not in amounts]
        rest = next((entry for entry in entries if entry.option == REST), None)
        if rest is not None and amounts:
            for option in unnamed:
                amounts[option] = rest.amount if rest.is_each else rest.amount / len(unnamed)
        total = sum(amounts.values())
        are_shares_of_one = (
            all(entry.is_unitless for entry in entries) and total < _SHARES_OF_ONE_BELOW
        )
        percent = round(total * 100 if are_shares_of_one else total, 6)
        # An amount that was not understood must not pass for 0. It may be above the earliest entry,
        # by up to a line for each option that has no entry.
        first_line = entries[-1].line - len(unnamed)
        # `unpaired` has the options on lines where some amount found no option.
        has_unread_amount = any(
            line >= first_line and option not in amounts for line, option in parsed.unpaired
        )
        if not LEAST_SUM <= percent <= MOST_SUM or (has_unread_amount and percent < _COMPLETE_SUM):
            return None
        shares = dict.fromkeys(self._labels.values(), 0.0)
        for option, amount in amounts.items():
            shares[self._labels[option]] += amount / total
        return shares


def _final_distribution(parsed: ParsedPercentages) -> list[PercentEntry]:
    """Return the entries of the distribution that the reply means as its answer.

    They are in reverse order. The answer is the reply's last list. Percentages in prose after
    the list are only a comment, unless a word such as "actually" shows a change of mind.
    """
    distributions = list(_split_distributions(parsed.entries))
    last = distributions[0]  # they come last first
    lists = (entries for entries in distributions if entries[0].is_listed and len(entries) > 1)
    last_list = next(lists, last)
    following = " ".join(parsed.lines[last_list[0].line + 1 :])
    return last if _SECOND_THOUGHT.search(following) else last_list


def _split_distributions(entries: list[PercentEntry]) -> Iterator[list[PercentEntry]]:
    """Yield each distribution that a reply states, such as a draft and a final one.

    The reply is read backwards, so the last comes first, and its entries are in reverse order. A
    distribution is over once it adds up to the whole, or an option has a second amount, or a list
    gives way to prose.
    """
    current: dict[str, PercentEntry] = {}
    total = 0.0
    for entry in reversed(entries):
        if current:
            later = next(reversed(current.values()))  # the entry that follows this one in the reply
            is_adjacent = entry.line == later.line or (
                entry.is_listed and entry.line == later.line - 1
            )
            whole = 1 if later.is_unitless and total < _SHARES_OF_ONE_BELOW else 100
            is_complete = not is_adjacent and len(current) > 1 and round(total, 6) == whole
            has_other_amount = current.get(entry.option, entry).amount != entry.amount
            if is_complete or has_other_amount or entry.is_listed != later.is_listed:
                yield list(current.values())
                current = {}
                total = 0.0
        if entry.option not in current:
            total += entry.amount
            current[entry.option] = entry
    yield list(current.values())


def shares_in(label: str, options: list[str]) -> list[float]:
    """Return each option's share in a label.

    A label that the user gave as a correction is not JSON but one option, which has the whole share.
    """
    shares = {label: 1.0} if label in options else json.loads(label)
    total = sum(shares.values())
    return [shares.get(option, 0.0) / total for option in options]
