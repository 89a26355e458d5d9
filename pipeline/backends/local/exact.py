"""The exact method: the probability that a local model gives each listed option, with no thinking.

The prompt ends with an answer prefix such as "Answer:". An option may follow it in several
spellings, such as " red" and " Red", and its probability is the sum over them.

A number or a grid square (the answer kind "cell") needs one more step, because "1" also begins "13"
and "1.5". The probability of those longer answers, here called run-ons, is subtracted.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local.chat import RenderedPrompt
from pipeline.backends.local.engine import NOT_FINITE_MESSAGE, Continuation, Engine
from pipeline.backends.local.tokenizer import tokens_starting_with
from pipeline.backends.options import Tokens, option_index_by_tokens, option_totals, spellings


class _RunOnRule(NamedTuple):
    """One way for an answer to go on into another: some text, and then one of some characters."""

    separator: str
    next_characters: str


_DIGITS = "0123456789"
# By the kind of answer. So the square `1,1` is not credited with `1,13`, nor 1 with 1.5.
_RUN_ON_RULES = {
    "cell": [_RunOnRule("", _DIGITS + ",")],
    "number": [_RunOnRule("", _DIGITS), _RunOnRule(".", _DIGITS), _RunOnRule(",", _DIGITS)],
}
# After its run-ons are subtracted, a spelling keeps at least this share of its probability. A
# smaller remainder, which may even be negative, is rounding error.
_MIN_REMAINING_SHARE = 1e-7
# This much of a prompt's end decides how the text that follows is split into tokens.
_TAIL_CHARACTERS = 60


class OptionContinuations(NamedTuple):
    """The continuations that an engine must score after one prompt, and what each stands for."""

    prompt_tokens: list[int]
    option_by_spelling: dict[Tokens, int]  # the values are positions in the list of options
    run_ons_by_spelling: dict[Tokens, list[Continuation]]  # empty for a choice among words

    @property
    def continuations(self) -> list[Continuation]:
        """All the continuations to score: the spellings, and then their run-ons."""
        continuations: list[Continuation] = list(self.option_by_spelling)
        for run_ons in self.run_ons_by_spelling.values():
            continuations += run_ons
        return continuations


def encode_options(
    engine: Engine,
    prompt: RenderedPrompt,
    options: Sequence[str],
    answer_prefix: str,
    answer_kind: str,
) -> OptionContinuations:
    """Encode every spelling of the options, and its run-ons, as continuations of the prompt.

    The prompt already ends with `answer_prefix`. `answer_kind` is "choice", "number" or "cell".
    Raise a Failure if two options have the same tokens, or if an option does not fit in the context.
    """
    tail = prompt.tail[-_TAIL_CHARACTERS:]
    if prompt.separator:  # nothing is pre-filled, and an option follows a word such as "Assistant:"
        answer_prefix = tail
    encoded_spellings = []
    run_ons_by_spelling = {}
    for option_position, text in spellings(options, answer_prefix, answer_kind):
        tokens = _encode_after(engine.tokenizer, tail, text)
        encoded_spellings.append((option_position, tokens))
        if answer_kind in _RUN_ON_RULES:
            run_ons_by_spelling[tokens] = _run_ons(engine, tail, text, _RUN_ON_RULES[answer_kind])

    to_score = OptionContinuations(
        prompt.tokens, option_index_by_tokens(encoded_spellings, options), run_ons_by_spelling
    )
    if len(prompt.tokens) + max(map(len, to_score.continuations)) > engine.context_length:
        raise Failure(
            FailureKind.REFUSED, "the prompt and an option exceed the context; shorten them"
        )
    return to_score


def sum_by_option(scored: OptionContinuations, log_probabilities: Sequence[float]) -> list[float]:
    """Return each option's probability, given the engine's score for each of the continuations.

    `log_probabilities` is in the order of `scored.continuations`. The results are not normalised:
    their sum is the probability of giving any listed option.
    """
    if any(map(math.isnan, log_probabilities)):
        raise Failure(FailureKind.UNUSABLE, NOT_FINITE_MESSAGE)
    if not scored.run_ons_by_spelling:  # `option_totals` also takes "mint chip" out of "mint"
        return option_totals(scored.option_by_spelling, log_probabilities)

    probability_of = dict(zip(scored.continuations, map(math.exp, log_probabilities), strict=True))
    totals = [0.0] * (max(scored.option_by_spelling.values()) + 1)
    for spelling, option_position in scored.option_by_spelling.items():
        with_run_ons = probability_of[spelling]
        run_ons_total = sum(
            probability_of[run_on] for run_on in scored.run_ons_by_spelling[spelling]
        )
        totals[option_position] += max(
            with_run_ons - run_ons_total, _MIN_REMAINING_SHARE * with_run_ons
        )
    return totals


def _run_ons(
    engine: Engine, tail: str, spelling: str, rules: list[_RunOnRule]
) -> list[Continuation]:
    """Return the continuations that begin with a spelling's tokens and are some other answer."""
    spelling_tokens = _encode_after(engine.tokenizer, tail, spelling)
    run_ons: list[Continuation] = []
    for rule in rules:
        tokens = _encode_after(engine.tokenizer, tail, spelling + rule.separator)
        # If the separator merges into the spelling's last token, the run-on was never counted.
        if tokens[: len(spelling_tokens)] == spelling_tokens:
            run_ons.append((*tokens, tokens_starting_with(engine, rule.next_characters)))
    return run_ons


@lru_cache(maxsize=1 << 14)
def _encode_after(tokenizer: Any, tail: str, text: str) -> Tokens:
    """Return the tokens of `text` where it follows `tail`, the end of a prompt.

    Given the text alone, some tokenizers add a space of their own. So the text is encoded after the
    tail, and is encoded alone only if it would change the tail's own tokens.
    """
    tail_tokens = tokenizer.encode(tail, add_special_tokens=False)
    joint_tokens = tokenizer.encode(tail + text, add_special_tokens=False)
    if joint_tokens[: len(tail_tokens)] == tail_tokens:
        return tuple(joint_tokens[len(tail_tokens) :])
    return tuple(tokenizer.encode(text, add_special_tokens=False))
