"""The exact method: the probability of giving each listed answer at once."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.chat import Rendered
from pipeline.backends.local.engine import Ending, Engine
from pipeline.backends.local.vocabulary import beginning_with
from pipeline.backends.options import Tokens, option_totals, owners_of, spellings

_DIGITS = "0123456789"
# What would make a number or a cell the start of something else: some text, then any token that
# begins with one of these characters. So `1,1` is not credited with `1,13`, nor `1` with `1.5`.
_RUNS_ON = {
    "cell": [("", _DIGITS + ",")],
    "number": [("", _DIGITS), (".", _DIGITS), (",", _DIGITS)],
}
_ROUNDING = 1e-7
_CONTEXT_CHARACTERS = 60  # of a prompt's end, which decide how what follows is split into tokens


class Listing(NamedTuple):
    """What to ask an engine of one prompt."""

    context: list[int]
    owners: dict[Tokens, int]  # each spelling's answer
    run_ons: dict[Tokens, list[Ending]]  # by spelling

    @property
    def endings(self) -> list[Ending]:
        return [*self.owners, *(ending for own in self.run_ons.values() for ending in own)]


def listing(
    engine: Engine, context: Rendered, options: Sequence[str], prefix: str, kind: str
) -> Listing:
    tail = context.tail[-_CONTEXT_CHARACTERS:]
    spelt = [
        (n, text, _ending(engine.tokenizer, tail, text))
        for n, text in spellings(options, prefix, kind)
    ]
    owners = owners_of([(n, tokens) for n, _, tokens in spelt], options)
    run_ons: dict[Tokens, list[Ending]] = {}
    for _, text, tokens in spelt if kind in _RUNS_ON else ():
        longer = [
            (_ending(engine.tokenizer, tail, text + more), starts)
            for more, starts in _RUNS_ON[kind]
        ]
        run_ons[tokens] = [
            (*own, beginning_with(engine, starts))
            for own, starts in longer
            if own[: len(tokens)] == tokens
        ]
    found = Listing(context.tokens, owners, run_ons)
    if len(context.tokens) + max(map(len, found.endings)) > engine.context_length:
        raise Failure(Kind.REFUSED, "the prompt and an option exceed the context; shorten them")
    return found


def probabilities(listed: Listing, logs: Sequence[float]) -> list[float]:
    """From those of its `endings`. Not normalised: their sum is the option mass."""
    if any(map(math.isnan, logs)):
        raise Failure(Kind.UNUSABLE, "the model's output is not finite; set `dtype: float32`")
    if not listed.run_ons:
        return option_totals(listed.owners, logs)
    found = dict(zip(listed.endings, map(math.exp, logs), strict=True))
    totals = [0.0] * (max(listed.owners.values()) + 1)
    for tokens, owner in listed.owners.items():
        running_on = sum(found[ending] for ending in listed.run_ons[tokens])
        totals[owner] += max(found[tokens] - running_on, _ROUNDING * found[tokens])
    return totals


@lru_cache(maxsize=1 << 14)
def _ending(tokenizer: Any, tail: str, text: str) -> Tokens:
    # In context where possible: alone, some tokenisers add a space of their own.
    before = tokenizer.encode(tail, add_special_tokens=False)
    joint = tokenizer.encode(tail + text, add_special_tokens=False)
    if joint[: len(before)] == before:
        return tuple(joint[len(before) :])
    return tuple(tokenizer.encode(text, add_special_tokens=False))
