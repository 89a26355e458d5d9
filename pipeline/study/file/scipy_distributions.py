"""The distributions of scipy.stats that a scenario's `reference` may name.

scipy.stats is slow to import, so it is imported only once a reference names one of them.
"""

import math
import warnings
from collections.abc import Mapping
from typing import Any

from pipeline.config.fields import FieldError, suggestion
from storage.catalog import Reading

DISTRIBUTION = "distribution"
_MOST_OUT_OF_RANGE = 0.01  # of the probability
_LARGEST_MEDIAN = 1e15  # Beyond this, floats no longer tell whole numbers apart.
_USUAL_NAMES = {"normal": "norm", "gaussian": "norm", "binomial": "binom", "exponential": "expon"}


def frozen_distribution(name: str, parameters: Mapping[str, float]) -> Any:
    """Return the distribution with these parameters. Raise FieldError if there is no such name."""
    return _family(name)(**parameters)


def is_discrete(name: str) -> bool:
    """Return whether the distribution of this name is over whole numbers."""
    return hasattr(_family(name), "pmf")


def checked_parameters(
    entries: Mapping[str, Any], reading: Reading
) -> tuple[str, dict[str, float]]:
    """Return the name and the parameters in a reference's entries. Raise FieldError for a fault."""
    if reading.answer != "number":
        raise FieldError("reference", "only `answer: number` takes a `distribution`; change either")
    name = str(entries[DISTRIBUTION]).strip().lower()
    shapes = (_family(name).shapes or "").replace(",", " ").split()
    known = [*shapes, "loc"] if is_discrete(name) else [*shapes, "loc", "scale"]
    takes = f"`{name}` takes {', '.join(known)}, as scipy.stats.{name} does"

    parameters = {}
    for key, value in entries.items():
        if key == DISTRIBUTION:
            continue
        if key not in known:
            raise FieldError(("reference", key), f"unknown parameter; {takes}")
        try:
            parameters[key] = float(str(value))
        except ValueError:
            parameters[key] = math.nan
        if not math.isfinite(parameters[key]):
            raise FieldError(("reference", key), "write a finite number, with a point for decimals")
    for shape in shapes:
        if shape not in parameters:
            raise FieldError("reference", f"`{shape}` is missing; {takes}")
    if is_discrete(name) and not parameters.get("loc", 0.0).is_integer():
        raise FieldError(("reference", "loc"), f"`{name}` is of whole numbers; write one")

    with warnings.catch_warnings(action="ignore"):  # scipy warns of bad parameters, or gives NaN
        _check_is_usable(name, parameters)
        _check_is_within_range(name, parameters, reading)
    return name, parameters


def _family(name: str) -> Any:
    """Return the distribution of this name, before it is given parameters."""
    from scipy import stats

    kinds = (stats.rv_continuous, stats.rv_discrete)
    families = {key: value for key, value in vars(stats).items() if isinstance(value, kinds)}
    if name not in families:
        fix = suggestion(_USUAL_NAMES.get(name, name), sorted(families))
        problem = f"scipy.stats has no distribution `{name:.80}`; {fix}"
        raise FieldError(("reference", DISTRIBUTION), problem)
    return families[name]


def _check_is_usable(name: str, parameters: Mapping[str, float]) -> None:
    """Raise FieldError unless the parameters give a distribution whose quantiles can be found."""
    try:
        distribution = frozen_distribution(name, parameters)
        is_valid = not math.isnan(distribution.support()[0])
        # scipy finds the quantiles of a long discrete tail by adding it up term by term.
        has_endless_tail = is_valid and is_discrete(name) and math.isinf(distribution.mean())
        if is_valid and not has_endless_tail:
            lower, median, upper = distribution.ppf([0.1, 0.5, 0.9])
            is_valid = abs(median) < _LARGEST_MEDIAN and math.isfinite(upper - lower)
            is_valid = is_valid and (is_discrete(name) or lower < upper)
    except (ValueError, TypeError, IndexError, ArithmeticError, RuntimeError):
        is_valid = has_endless_tail = False
    if not is_valid:
        problem = f"`{name}` cannot have these parameters; see scipy.stats.{name} for their limits"
        raise FieldError("reference", problem)
    if has_endless_tail:
        problem = (
            f"this `{name}` has no finite mean; use one with a largest value, such as `zipfian`"
        )
        raise FieldError("reference", problem)


def _check_is_within_range(name: str, parameters: Mapping[str, float], reading: Reading) -> None:
    """Raise FieldError if the scenario's `range` would make many faithful answers invalid."""
    if reading.range is None:
        return
    lowest, highest = reading.range
    half = _MOST_OUT_OF_RANGE / 2
    low, high = frozen_distribution(name, parameters).ppf([half, 1 - half])
    if low < lowest or high > highest:
        raise FieldError(
            "reference",
            f"{1 - _MOST_OUT_OF_RANGE:.0%} of it lies from {low:.4g} to {high:.4g}, but answers "
            f"outside the `range` of {lowest:g} to {highest:g} are unusable; widen the range, or "
            "change the distribution",
        )
