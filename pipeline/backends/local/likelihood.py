"""The likelihood method: draw the Actor's answers, and score how likely each role is to write them.

The Actor is the model when it is asked for an answer. The other role is the model when it is asked to
predict that answer. This method serves scenarios whose answers are open, and so cannot be listed.

A completion is the rest of the line after the answer prefix, such as "Answer:". It is drawn from the
Actor's prompt, and scored after both roles' prompts. Study files and stores call completions `lines`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.backends.local.chat import RenderedPrompt
from pipeline.backends.local.engine import (
    NOT_FINITE_MESSAGE,
    CompletionJob,
    CompletionScores,
    Engine,
)
from pipeline.backends.local.tokenizer import decode, newline_tokens

MAX_COMPLETION_TOKENS = 32


class ScoredCompletion(NamedTuple):
    """A completion's text and scores, ready to be stored."""

    task: int  # the caller's number for the Actor's prompt
    sample_index: int  # the completion's index among that prompt's completions
    text: str
    status: str  # `ok`, or `truncated` if it reached the token cap
    scores: CompletionScores


def make_completion_job(
    task: int, indices: Sequence[int], actor: RenderedPrompt, other: RenderedPrompt
) -> CompletionJob:
    """Return a job for one completion for each index, short enough to follow either prompt."""
    max_tokens = min(
        MAX_COMPLETION_TOKENS, actor.sampling["max_tokens"], other.sampling["max_tokens"]
    )
    return CompletionJob(task, indices, actor.tokens, other.tokens, max_tokens)


def draw_scored_completions(
    engine: Engine, jobs: Sequence[CompletionJob]
) -> list[ScoredCompletion]:
    """Draw, score and decode the jobs' completions. Raise FloatingPointError if a score is NaN."""
    completions = []
    for drawn in engine.draw_completions(jobs, newline_tokens(engine)):
        if any(map(math.isnan, drawn.scores)):
            raise FloatingPointError(NOT_FINITE_MESSAGE)
        first_line = decode(engine.tokenizer, drawn.tokens).partition("\n")[0]
        status = "ok" if drawn.is_finished else "truncated"
        completions.append(
            ScoredCompletion(drawn.task, drawn.sample_index, first_line, status, drawn.scores)
        )
    return completions
