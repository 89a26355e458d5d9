"""Scores each model's functions against every other model's calls, from replies already drawn.

In a program, the Actor writes a function and the Mentalizer calls it. These are the rows for mixed
pairs of models in the three `programs` tables. A cell is one model, scenario and variant. A score
that is "left out" is too unreliable to count in a mean.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations

from pipeline.analysis.columns import TableRow
from pipeline.analysis.cross_model import crossable_groups
from pipeline.analysis.results import CellResult, source_and_flags
from pipeline.analysis.score_rows import ProgramScore, PromptResult
from pipeline.analysis.scores.interface import add_up_counts, count_scored
from pipeline.analysis.scores.programs import CodeReplies, pool_fits, score_fit
from pipeline.analysis.trust import MOSTLY_UNLABELLED
from storage.catalog import ROLES


def mixed_program_rows(results: Sequence[CellResult]) -> Iterator[TableRow]:
    """Yield the rows of the three `programs` tables for each author with another model's caller."""
    programs = [cell for cell in results if isinstance(cell.score, ProgramScore)]
    for cells in crossable_groups(programs):
        for author, caller in permutations(cells, 2):
            yield from _mixed_pair_rows(author, caller)


def _mixed_pair_rows(author: CellResult, caller: CellResult) -> Iterator[TableRow]:
    """Yield the rows for one model's functions with another model's calls.

    Prompts that are left out stay out of the mean, unless there are no others.
    """
    prompts = {
        key: _score_mixed_prompt(prompt, caller.prompts[key])
        for key, prompt in author.prompts.items()
        if key in caller.prompts
    }
    if not prompts:
        return
    columns = author.common_columns | source_and_flags([author, caller])
    columns |= {"author_model": author.key.model, "caller_model": caller.key.model}
    for key, prompt in prompts.items():
        yield TableRow(ProgramScore.prompt_table, columns | key._asdict() | vars(prompt.score))

    trusted = {key: prompt for key, prompt in prompts.items() if not prompt.score.left_out}
    used = trusted or prompts
    prompt_scores = [prompt.score for prompt in prompts.values()]
    score = prompt_scores[0]
    if len(prompts) > 1:
        score, _ = pool_fits(used)
    assert isinstance(score, ProgramScore)
    add_up_counts(score, prompt_scores)
    score.prompts = count_scored(used)
    score.left_out = _mixed_exclusion(score) or author.score.left_out or caller.score.left_out
    yield TableRow(ProgramScore.table, columns | vars(score))
    for row in score.point_rows():
        yield TableRow("program_points", columns | row)


def _score_mixed_prompt(author: PromptResult, caller: PromptResult) -> PromptResult:
    """Score one prompt's functions from one model against its calls from another."""
    score, evidence = score_fit(
        CodeReplies(author.labels, author.weights[ROLES.index("actor")].sum(axis=0)),
        CodeReplies(caller.labels, caller.weights[ROLES.index("mentalizer")].sum(axis=0)),
    )
    for count in ("n", "valid", "unlabelled"):
        setattr(score, f"{count}_actor", getattr(author.score, f"{count}_actor"))
        setattr(score, f"{count}_mentalizer", getattr(caller.score, f"{count}_mentalizer"))
    score.left_out = _mixed_exclusion(score)
    return PromptResult(score, evidence)


def _mixed_exclusion(score: ProgramScore) -> str | None:
    """Return the reason to leave a mixed pair out, if most of a role's attempts have no label."""
    for role in ROLES:
        if getattr(score, f"unlabelled_{role}") > getattr(score, f"valid_{role}"):
            return MOSTLY_UNLABELLED
    return None
