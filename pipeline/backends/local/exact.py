"""The exact method: the probability of answering each listed option at once."""

import math
from collections.abc import Sequence

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.chat import Rendered
from pipeline.backends.local.engine import Engine
from pipeline.backends.options import Tokens, option_totals, owners_of, spellings


def option_probabilities(
    engine: Engine, context: Rendered, options: Sequence[str], prefix: str
) -> list[float]:
    """Not normalised: their sum is the option mass."""
    endings = [(n, _ending(engine, context, text)) for n, text in spellings(options, prefix)]
    owners = owners_of(endings, options)
    if len(context.tokens) + max(map(len, owners)) > engine.context_length:
        raise Failure(Kind.REFUSED, "the prompt and an option exceed the context; shorten them")

    logs = engine.log_probabilities(context.tokens, [list(ending) for ending in owners])
    if any(map(math.isnan, logs)):
        raise Failure(Kind.UNUSABLE, "the model's output is not finite; set `dtype: float32`")
    return option_totals(owners, logs)


def _ending(engine: Engine, context: Rendered, text: str) -> Tokens:
    # In context where possible: alone, some tokenisers add a space of their own.
    before = engine.tokenizer.encode(context.tail, add_special_tokens=False)
    joint = engine.tokenizer.encode(context.tail + text, add_special_tokens=False)
    if joint[: len(before)] == before:
        return tuple(joint[len(before) :])
    return tuple(engine.tokenizer.encode(text, add_special_tokens=False))
