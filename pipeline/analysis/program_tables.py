"""The `programs` tables' rows for mixed pairs, and the points of all pairs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any

from pipeline.analysis.cells import CellResult, PromptResult, marks_of
from pipeline.analysis.programs import Fit, Side, pooled_fit, score_fit
from pipeline.analysis.trust import MOSTLY_UNLABELLED


def program_rows(results: Sequence[CellResult]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with its table's name. A clone pair's other rows are its cell's."""
    groups: dict[tuple[str, str], list[CellResult]] = defaultdict(list)
    for cell in results:
        if isinstance(cell.score, Fit):
            place = cell.place | cell.pair | {"left_out": cell.score.left_out}
            yield from (("program_points", place | row) for row in cell.score.point_rows())
            if cell.is_plain:
                groups[cell.key[1:]].append(cell)
    for author, caller in (pair for group in groups.values() for pair in permutations(group, 2)):
        yield from _mixed(author, caller)


def _mixed(author: CellResult, caller: CellResult) -> Iterator[tuple[str, dict[str, Any]]]:
    place = author.place | {"author_model": author.key.model, "caller_model": caller.key.model}
    place |= marks_of([author, caller])
    scored = {}
    for question in (question for question in author.prompts if question in caller.prompts):
        own, theirs = author.prompts[question], caller.prompts[question]
        row, _ = scored[question] = score_fit(_side(own, 0), _side(theirs, 1))
        _count(row, [own.score], [theirs.score])
        yield Fit.prompt_table, place | question._asdict() | vars(row)
    if not scored:
        return
    rows = [row for row, _ in scored.values()]
    used = {question: own for question, own in scored.items() if not own[0].left_out} or scored
    whole = pooled_fit(used)[0] if len(scored) > 1 else rows[0]
    _count(whole, rows, rows)
    whole.prompts = sum(row.has_score() for row, _ in used.values())
    whole.left_out = whole.left_out or author.score.left_out or caller.score.left_out
    yield Fit.table, place | vars(whole)
    yield from (
        ("program_points", place | row | {"left_out": whole.left_out}) for row in whole.point_rows()
    )


def _side(prompt: PromptResult, role: int) -> Side:
    return Side(prompt.labels, prompt.weights[role].sum(axis=0))


def _count(row: Fit, authors: Sequence[Any], callers: Sequence[Any]) -> None:
    """Give it the attempts of these authors and callers, and leave it out if most have no label."""
    for role, scores in (("actor", authors), ("mentalizer", callers)):
        counts = {
            name: sum(getattr(s, f"{name}_{role}") for s in scores)
            for name in ("n", "valid", "unlabelled")
        }
        for name, count in counts.items():
            setattr(row, f"{name}_{role}", count)
        if counts["unlabelled"] > counts["valid"]:
            row.left_out = MOSTLY_UNLABELLED
