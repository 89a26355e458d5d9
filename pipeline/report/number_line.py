"""Answers that are numbers, as bars in their own order."""

import math

import polars as pl

_MOST_BARS = 21
_TAIL = 0.02


def bars_in_order(shares: pl.DataFrame, roles: list[str]) -> list[tuple[str, list[float]]]:
    """A bar for each number or, if there are many, for each stretch of one width that has any."""
    value = pl.col("value")
    ordered = shares.with_columns(value=pl.col("label").cast(pl.Float64)).sort("value", "label")
    if len(ordered) <= _MOST_BARS:
        return [(label, values) for label, *values in ordered.select("label", *roles).rows()]
    # The tails go into the end bars, so that one wild answer cannot squash the rest into one.
    tail = math.ceil(_TAIL * len(ordered))
    low, high = ordered["value"][tail], ordered["value"][-1 - tail]
    width = _round_width((high - low) / (_MOST_BARS - 1))
    stretches = ordered.group_by((value.clip(low, high) / width).floor(), maintain_order=True).agg(
        pl.first("label").alias("first"), pl.last("label").alias("last"), pl.col(roles).sum()
    )
    return [
        (first if first == last else f"{first} to {last}", values)
        for _, first, last, *values in stretches.rows()
    ]


def _round_width(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least or 1))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= least)


def amount(value: float | None) -> str:
    """To two decimals, or to three digits if it is small."""
    if value is None:
        return "n/a"
    return f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"
