"""The exact method: the probability of answering each listed option at once."""

import math
from collections.abc import Sequence

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.chat import Rendered
from pipeline.backends.local.engine import Engine

Tokens = tuple[int, ...]


def option_probabilities(
    engine: Engine, context: Rendered, options: Sequence[str], prefix: str
) -> list[float]:
    """Not normalised: their sum is the option mass."""
    space = " " if prefix and not prefix[-1].isspace() else ""
    owners: dict[Tokens, int] = {}
    for position, option in enumerate(options):
        for spelling in (option, option[0].upper() + option[1:]):
            ending = _ending(engine, context, space + spelling)
            if owners.setdefault(ending, position) != position:
                raise Failure(Kind.REFUSED, f"the tokeniser cannot tell `{option}` from another")
    if len(context.tokens) + max(map(len, owners)) > engine.context_length:
        raise Failure(Kind.REFUSED, "the prompt and an option exceed the context; shorten them")

    logs = engine.log_probabilities(context.tokens, [list(ending) for ending in owners])
    if any(map(math.isnan, logs)):
        raise Failure(Kind.UNUSABLE, "the model's output is not finite; set `dtype: float32`")
    whole = dict(zip(owners, map(math.exp, logs), strict=True))
    totals = [0.0] * len(options)
    for ending, probability in whole.items():
        totals[owners[ending]] += probability
        # "mint chip" is counted in "mint" too, so it comes off the nearest option that begins it.
        starts = (ending[:length] for length in range(len(ending) - 1, 0, -1))
        if shorter := next((start for start in starts if start in owners), None):
            totals[owners[shorter]] -= probability
    return [max(total, 0.0) for total in totals]


def _ending(engine: Engine, context: Rendered, text: str) -> Tokens:
    # In context where possible: alone, some tokenisers add a space of their own.
    before = engine.tokenizer.encode(context.tail, add_special_tokens=False)
    joint = engine.tokenizer.encode(context.tail + text, add_special_tokens=False)
    if joint[: len(before)] == before:
        return tuple(joint[len(before) :])
    return tuple(engine.tokenizer.encode(text, add_special_tokens=False))
