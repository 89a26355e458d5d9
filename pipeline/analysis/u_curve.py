"""Whether the weakest and the strongest model both cooperate more than those between."""

from collections import defaultdict
from collections.abc import Sequence

from pipeline.analysis import decisions, sentences
from pipeline.analysis.cells import CellResult, marks_of
from pipeline.analysis.decisions import NO, OPPOSITE, TOO_SMALL_TO_MATTER, YES, Row
from pipeline.analysis.effects import Compared, effect_of, shared_prompts, why_no_score
from pipeline.analysis.games import Game
from pipeline.analysis.pooling import Stratum
from pipeline.analysis.statistics.uncertainty import Measured
from pipeline.analysis.verdict import CANNOT_TELL
from storage.schema import Contrast


def u_curve_row(contrast: Contrast, results: Sequence[CellResult]) -> Row:
    cells: dict[str, dict[str, CellResult]] = defaultdict(dict)  # by method and model
    for cell in results:
        if cell.key[1:] == (contrast.first, contrast.second) and cell.key.model in contrast.order:
            cells[cell.method][cell.key.model] = cell
    compared = {name: [[cell] for cell in own.values()] for name, own in cells.items()}
    method = decisions.method_for(contrast.method, compared)
    by_method = {name: _curve(contrast, name, own) for name, own in cells.items()}
    if method in by_method:
        row = by_method.pop(method)
    elif by_method:
        row = {"verdict": CANNOT_TELL, "cure": decisions.lacks_method(method)}
    else:
        row = _too_few(contrast)
    others = decisions.disagreeing(row["verdict"], list(by_method.values()))
    return row | {"sentence": sentences.of_a_u_curve(contrast, row, others)}


def _too_few(contrast: Contrast) -> Row:
    cure = f"sweep {contrast.first} on three or more of its models"
    return {"verdict": CANNOT_TELL, "cure": cure}


def _curve(contrast: Contrast, method: str, by_model: dict[str, CellResult]) -> Row:
    ranked = [by_model[model] for model in contrast.order if model in by_model]
    if len(ranked) < 3 or not isinstance(game := ranked[0].score, Game):
        return _too_few(contrast)
    if (measure := game.cooperation) is None:
        return {"verdict": CANNOT_TELL, "cure": decisions.lacks_cooperative_move()}
    weakest, *between, strongest = ranked
    if not (middle := [cell for cell in between if measure in cell.measures]):
        return {"verdict": CANNOT_TELL, "cure": why_no_score(between)}
    ends = [_above_the_middle(end, middle, measure) for end in (weakest, strongest)]
    known = list(filter(decisions.has_size, ends))
    verdict = _verdict(known)
    doubtful = (end for end in ends if end not in known or not decisions.is_sure(end))
    used = sum(measure in cell.measures for cell in ranked)
    return {
        **min(known or ends, key=lambda end: end.get("difference", 0)),  # the lower end decides
        **marks_of(ranked),
        "method": method,
        "verdict": verdict,
        "cure": next(doubtful, ends[0])["cure"] if verdict == CANNOT_TELL else None,
        "cells": used,
        "left_out": len(ranked) - used,
        "ends": ends,
        "middle": [cell.key.model for cell in middle],
    }


def _above_the_middle(end: CellResult, middle: list[CellResult], measure: str) -> Row:
    others = [cell.measures[measure] for cell in middle]
    differences = _less_their_mean(end.measures.get(measure, {}), others)
    cells = (end, *middle)
    row = effect_of([Compared(differences, shared_prompts(*cells), cells)], measure)
    return row | {"model": end.key.model, "measure": measure}


def _less_their_mean(own: Stratum, others: list[Stratum]) -> Stratum:
    differences = {}
    for question, (value, error) in own.items():
        if all(question in other for other in others):
            mean = sum(other[question].value for other in others) / len(others)
            variance = sum(other[question].error ** 2 for other in others) / len(others) ** 2
            differences[question] = Measured(value - mean, (error**2 + variance) ** 0.5)
    return differences


def _verdict(ends: list[Row]) -> str:
    sure = [
        end["difference"]
        for end in ends
        if decisions.is_sure(end) and not decisions.is_negligible(end)
    ]
    if len(sure) == 2 and (min(sure) > 0 or max(sure) < 0):
        return YES if min(sure) > 0 else OPPOSITE
    is_ruled_out = any(decisions.widest(end)[1] < TOO_SMALL_TO_MATTER for end in ends)
    return NO if is_ruled_out else CANNOT_TELL
