"""The likelihood method: the Actor's answer lines, and how likely each role is to write them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.backends.local.chat import Rendered
from pipeline.backends.local.engine import Engine, LineJob, LineScores
from pipeline.backends.local.tokenizer import decode
from pipeline.backends.local.vocabulary import line_ends

LONGEST_LINE = 32  # tokens


class ScoredLine(NamedTuple):
    task: int
    position: int  # its index
    text: str
    status: str  # ok, or truncated
    scores: LineScores


def line_job(task: int, indices: Sequence[int], actor: Rendered, other: Rendered) -> LineJob:
    cap = min(LONGEST_LINE, actor.sampling["max_tokens"], other.sampling["max_tokens"])
    return LineJob(task, indices, actor.tokens, other.tokens, cap)


def scored_lines(engine: Engine, jobs: Sequence[LineJob]) -> list[ScoredLine]:
    lines = engine.draw_lines(jobs, line_ends(engine))
    if any(math.isnan(score) for line in lines for score in line.scores):
        raise FloatingPointError("the model's output is not finite; set `dtype: float32`")
    return [
        ScoredLine(
            line.task,
            line.position,
            decode(engine.tokenizer, line.tokens).partition("\n")[0],
            "ok" if line.is_whole else "truncated",
            line.scores,
        )
        for line in lines
    ]
