"""The arithmetic of the exact method, which reads each option's probability from the model.

An option, such as "red", can be written in several spellings, such as " red" and " Red". The model
scores each spelling's tokens after the prompt, and an option's probability is the sum over them.
"""

import math
from collections.abc import Sequence

from pipeline.backends.failure import Failure, FailureKind

Tokens = tuple[int, ...]

# An answer may follow one of these with no space between, as in "$5" or "**mint".
_OPENING_SYMBOLS = tuple("$£€¥([{<#=*\"'“‘`")


def ends_in_opening_symbol(prefix: str) -> bool:
    """Return whether an answer may follow the prefix directly, as well as after a space."""
    return prefix.endswith(_OPENING_SYMBOLS)


def spellings(options: Sequence[str], prefix: str, kind: str = "choice") -> list[tuple[int, str]]:
    """Return (the option's index, a spelling) for each text that may follow `prefix` as an answer.

    `prefix` is the fixed start of the reply, such as "Answer:". `kind` is the kind of answer:
    "choice", "number" or "cell", which is a grid square such as `2,3`.
    """
    needs_space = bool(prefix) and not prefix[-1].isspace()
    separators = [" " if needs_space else ""]
    if ends_in_opening_symbol(prefix):
        separators.append("")
    texts = []
    for index, option in enumerate(options):
        distinct_forms = dict.fromkeys(_written_forms(option, kind))
        for separator in separators:
            texts += [(index, separator + form) for form in distinct_forms]
    return texts


def _written_forms(option: str, kind: str) -> list[str]:
    """Return the ways in which a model may write this option. Some may be the same."""
    if kind == "cell":
        spaced = option.replace(",", ", ")
        return [option, spaced, f"({option}", f"({spaced}"]
    if kind == "number":
        return [option, f"{int(option):,}"]
    return [option, option[0].upper() + option[1:]]


def option_index_by_tokens(
    encoded_spellings: Sequence[tuple[int, Tokens]], options: Sequence[str]
) -> dict[Tokens, int]:
    """Map each spelling's tokens to its option's index, given (index, tokens) pairs.

    Raise Failure if spellings of two options have the same tokens.
    """
    index_by_tokens: dict[Tokens, int] = {}
    for index, tokens in encoded_spellings:
        if tokens in index_by_tokens and index_by_tokens[tokens] != index:
            problem = f"the tokeniser cannot tell `{options[index]}` from another"
            raise Failure(FailureKind.REFUSED, problem)
        index_by_tokens[tokens] = index
    return index_by_tokens


def option_totals(
    index_by_tokens: dict[Tokens, int], log_probabilities: Sequence[float]
) -> list[float]:
    """Return each option's probability, summed over its spellings.

    `log_probabilities` has one value for each key of `index_by_tokens`, in order. The totals are
    not normalised: their sum is the probability that the model answers with any option.
    """
    totals = [0.0] * (max(index_by_tokens.values()) + 1)
    for tokens, log_probability in zip(index_by_tokens, log_probabilities, strict=True):
        probability = math.exp(log_probability)
        totals[index_by_tokens[tokens]] += probability
        # The probability of "mint" includes that of "mint chip". So each spelling's probability is
        # subtracted from the option of the longest other spelling that it begins with.
        for length in range(len(tokens) - 1, 0, -1):
            if tokens[:length] in index_by_tokens:
                totals[index_by_tokens[tokens[:length]]] -= probability
                break
    return [max(total, 0.0) for total in totals]
