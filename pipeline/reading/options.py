"""A scenario's listed answers: their labels, and the ways in which each may be written.

A label is an answer in its standard spelling. An *alias* is another spelling that the scenario
lists for a label. A *comparison form* is a text without markup, normalised and in lower case.
"""

import unicodedata

from pipeline.reading.text.markup import comparison_form
from storage.catalog import Reading

MOST_LISTED = 1001  # enough for the whole numbers from 0 to 1,000


def merged_options(scenario: Reading) -> dict[str, str]:
    """Return each option's label, which is the option itself unless it is an alias of another."""
    labels = {alias.casefold(): label for alias, label in labels_by_alias(scenario).items()}
    return {option: labels.get(option.casefold(), option) for option in scenario.options}


def labels_by_alias(scenario: Reading) -> dict[str, str]:
    """Return the label that each of the scenario's aliases stands for."""
    return {alias: label for label, aliases in scenario.aliases.items() for alias in aliases}


def spellings(scenario: Reading) -> dict[str, str]:
    """Return the label for each way to write an option, by that spelling's comparison form.

    An option may also be written without its accents, or with "&" for "and", unless that spelling
    could be another option too.
    """
    exact = {comparison_form(alias): label for alias, label in labels_by_alias(scenario).items()}
    exact |= {comparison_form(option): label for option, label in merged_options(scenario).items()}
    loose: dict[str, set[str]] = {}
    for text, label in exact.items():
        variants = (_unaccented(text), text.replace(" & ", " and "), text.replace(" and ", " & "))
        for variant in variants:
            loose.setdefault(variant, set()).add(label)
    unambiguous = {text: min(labels) for text, labels in loose.items() if len(labels) == 1}
    return unambiguous | exact


def _unaccented(text: str) -> str:
    """Return the text without the accents of its Latin letters."""
    characters = []
    for character in text:
        base = unicodedata.normalize("NFD", character)[0]
        characters.append(base if base.isascii() else character)
    return "".join(characters)


def listed_answers(scenario: Reading) -> dict[str, str]:
    """Return every possible answer with its label, if they are few enough to score one by one.

    Otherwise the result is empty.
    """
    if scenario.answer == "choice":
        return merged_options(scenario)
    answers: list[str] = []
    rows, columns = scenario.grid
    if scenario.answer == "cell" and rows * columns <= MOST_LISTED:  # the squares of a grid
        answers = [f"{row + 1},{column + 1}" for row in range(rows) for column in range(columns)]
    if scenario.answer == "number" and scenario.range:
        low, high = scenario.range
        has_whole_ends = float(low).is_integer() and float(high).is_integer()
        # From 0 to 1, say, it is surely not whole numbers that are asked for.
        if has_whole_ends and 1 < high - low < MOST_LISTED:
            answers = [str(number) for number in range(int(low), int(high) + 1)]
    return {answer: answer for answer in answers}
