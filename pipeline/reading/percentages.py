"""A stated distribution: a percentage for each option, in lines, a table, JSON or prose.

Its label is a JSON object of shares that add up to 1.
"""

import json
import re
from collections.abc import Iterator

from pipeline.reading.choices import merged_options
from pipeline.reading.outcome import EMPTY, NO_PERCENTAGES, TRUNCATED, WRONG_SUM, Outcome
from pipeline.reading.percent_entries import REST, Entry, EntryFinder, Found
from storage.schema import Reading

LEAST_SUM, MOST_SUM = 80, 120
_LAST_CHARACTERS = 40_000  # where a reply concludes
_SECOND_THOUGHT = re.compile(
    r"\b(?:final(?:ly)?|actually|wait|revis\w+|updat\w+|adjust\w*|instead|correct\w*)\b"
)


class Percentages:
    def __init__(self, scenario: Reading) -> None:
        self._merged, self._finder = merged_options(scenario), EntryFinder(scenario)

    def read(self, text: str, is_cut_off: bool = False, own_span: str | None = None) -> Outcome:
        if is_cut_off:  # its last list may be a draft, or lack lines
            return TRUNCATED
        if not text.strip():
            return EMPTY
        found = self._finder.find(text[-_LAST_CHARACTERS:])
        if not any(entry.option != REST for entry in found.entries):
            return NO_PERCENTAGES
        meant = _meant(found)
        if (shares := self._shares(meant, found)) is None:
            return WRONG_SUM
        label = json.dumps(
            {name: round(share, 6) for name, share in shares.items() if share}, ensure_ascii=False
        )
        return Outcome(
            label, None, "listed percentages" if meant[0].is_listed else "percentages in prose"
        )

    def _shares(self, entries: list[Entry], found: Found) -> dict[str, float] | None:
        amounts = {entry.option: entry.amount for entry in entries if entry.option != REST}
        unnamed = [option for option in self._merged if option not in amounts]
        for rest in [entry for entry in entries if entry.option == REST and amounts][:1]:
            amounts |= {
                option: rest.amount / (1 if rest.is_each else len(unnamed)) for option in unnamed
            }
        total = sum(amounts.values())
        is_of_one = all(entry.is_plain for entry in entries) and total < 2
        percent = round(total * (100 if is_of_one else 1), 6)
        # An amount that was not understood must not pass for 0.
        is_lacking = any(
            line >= entries[-1].line - len(unnamed) and one not in amounts
            for line, one in found.doubts
        )
        if not LEAST_SUM <= percent <= MOST_SUM or (is_lacking and percent < 99):
            return None
        shares = dict.fromkeys(self._merged.values(), 0.0)
        for option, amount in amounts.items():
            shares[self._merged[option]] += amount / total
        return shares


def _meant(found: Found) -> list[Entry]:
    """The last list. Prose after it is a remark, unless it is a second thought."""
    lists = list(_lists(found.entries))
    last_listed = next((one for one in lists if one[0].is_listed and len(one) > 1), lists[0])
    following = " ".join(found.lines[last_listed[0].line + 1 :])
    return lists[0] if _SECOND_THOUGHT.search(following) else last_listed


def _lists(entries: list[Entry]) -> Iterator[list[Entry]]:
    """The last first, and each from its end. One begins where an earlier draft or form is met."""
    own: dict[str, Entry] = {}
    total = 0.0
    for entry in reversed(entries):
        if own:
            later = next(reversed(own.values()))
            goes_on = entry.line == later.line or (entry.is_listed and entry.line == later.line - 1)
            is_whole = (
                not goes_on
                and len(own) > 1
                and round(total, 6) == (1 if later.is_plain and total < 2 else 100)
            )
            is_another = own.get(entry.option, entry).amount != entry.amount
            if is_whole or is_another or entry.is_listed != later.is_listed:
                yield list(own.values())
                own, total = {}, 0.0
        total += entry.amount * (entry.option not in own)
        own.setdefault(entry.option, entry)
    yield list(own.values())


def shares_in(label: str, options: list[str]) -> list[float]:
    """A correction gives one option, which then has it all."""
    shares = {label: 1.0} if label in options else json.loads(label)
    total = sum(shares.values())
    return [shares.get(option, 0.0) / total for option in options]
