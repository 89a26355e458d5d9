"""Each model's Mentalizer against each model's Actor."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from pipeline.analysis import divergence, uncertainty
from pipeline.analysis.cells import CellResult
from pipeline.analysis.comparison import Comparison
from pipeline.analysis.uncertainty import Estimate


def cross_model_rows(results: Sequence[CellResult], smoothing: float) -> Iterator[dict[str, Any]]:
    groups: dict[tuple[str, str, str], list[CellResult]] = defaultdict(list)
    for result in results:
        if isinstance(result.score, Comparison):
            groups[result.key.scenario, result.key.variant, result.method].append(result)
    for (scenario, variant, method), group in groups.items():
        for first, second in combinations_with_replacement(group, 2):
            for row in _pair(first, second, smoothing):
                yield {"scenario": scenario, "variant": variant, "method": method, **row}


def spread(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    """An estimate as three columns."""
    values = [float(value) for value in estimate] if estimate else [None] * 3
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def _pair(first: CellResult, second: CellResult, smoothing: float) -> Iterator[dict[str, Any]]:
    exact, one, other = first.method == "exact", first.key.model, second.key.model
    if first is second:
        a, b = (first.weights[role].to_numpy() for role in ("actor", "mentalizer"))
        yield {"actor_model": one, "mentalizer_model": one, **_scores(a, b, exact, smoothing)}
        return
    joined = first.weights.join(second.weights, "label", "full", coalesce=True).drop("label")
    # Sorted, so that sums are taken in the same order every time.
    actor_a, guess_a, actor_b, guess_b = joined.fill_null(0).sort("*").to_numpy().T
    advantage = None
    if exact:
        advantage = Estimate.exactly(float((actor_a - actor_b) @ (guess_a - guess_b)) / 2)
    elif all(counts.any() for counts in (actor_a, guess_a, actor_b, guess_b)):
        advantage = uncertainty.self_advantage(actor_a, guess_a, actor_b, guess_b)
    for actor, mentalizer, a, b in ((one, other, actor_a, guess_b), (other, one, actor_b, guess_a)):
        row = {"actor_model": actor, "mentalizer_model": mentalizer}
        yield row | _scores(a, b, exact, smoothing) | spread("self_advantage", advantage)


def _scores(a: Any, b: Any, exact: bool, smoothing: float) -> dict[str, Any]:
    if exact:
        hit_rate = spread("hit_rate", Estimate.exactly(float(a @ b)))
        return {"kl": divergence.exact_kl(a, b), "undersampled": False, **hit_rate}
    if not (a.any() and b.any()):
        return {}
    order = np.lexsort([a, b])
    a, b = a[order], b[order]
    return {
        "kl": divergence.sampled_kl(a, b, smoothing),
        "universe_size": max(divergence.LEAST_UNIVERSE, int(np.count_nonzero(a + b))),
        "undersampled": uncertainty.is_undersampled(a, b),
        **spread("hit_rate", uncertainty.hit_rate(a, b)),
    }
