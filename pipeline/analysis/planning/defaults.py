"""The parts of an effect's variance that are assumed until a store or a pilot shows them.

They are rounded from the simulations in benchmarks/power.py, whose Mentalizer mixes
the Actor's distribution with another.
"""

from pipeline.analysis.measures import OVERLAP, Measure, Scale
from pipeline.analysis.results import MethodProperties
from pipeline.analysis.statistics.power import PromptSpread, SamplingNoise
from storage.catalog import ScenarioRecord

_FEW_OPTIONS = SamplingNoise(0.2, 2.5, 1.0, evenness=0.85)  # 5 options, Dirichlet(0.7)
_SOME_COMMON_ANSWERS = SamplingNoise(0.45, 8.0, 4.0, evenness=0.85)  # 40 labels, Dirichlet(0.15)
_NO_COMMON_ANSWER = SamplingNoise(0.45, 45.0, 20.0, evenness=0.85)  # 64 labels, Dirichlet(0.6)
_SHARE = SamplingNoise(0.2, 0.0, 0.5)  # a share of about 30% or 70%
_ENTROPY = SamplingNoise(0.7, 3.0, 4.0)  # in squared nats
_OF_A_SPAN = SamplingNoise(
    0.05, 0.0, 0.4
)  # numbers with a deviation of about a fifth of their span
_LIKELIHOOD = SamplingNoise(0.2, 3.0)  # in squared nats, where 5 completions are all there are
_MOST_OPTIONS_THAT_ARE_FEW = 8

# The standard deviation of a difference between prompts is a multiple of the difference itself, but
# no less than a floor.
_SPREAD_OF_A_SHARE = 0.75
_SPREAD_OF_NATS = 1.0
_LEAST_SPREAD = 0.05
_LEAST_SPREAD_OF_COUNTED_REPLIES = 0.1
_MOST_SPREAD_OF_A_SHARE = 0.3


def default_noise(
    measure: Measure, method: MethodProperties, scenario: ScenarioRecord, span: float = 1.0
) -> SamplingNoise:
    """Return the sampling noise to assume for one cell's value of a measure.

    `span` is how far apart the answers or the payoffs can lie, for a measure in their units.
    """
    if not method.has_sampling_error:
        return SamplingNoise()
    if not method.from_samples:
        return _LIKELIHOOD
    if measure.scale is Scale.OTHER:
        return _OF_A_SPAN._replace(
            first_order=_OF_A_SPAN.first_order * span**2,
            squared_step=_OF_A_SPAN.squared_step * span**2,
        )
    if measure.statistic == "entropy":
        return _ENTROPY
    if measure is not OVERLAP:
        return _SHARE

    noise = _SOME_COMMON_ANSWERS
    if scenario.answer in ("cell", "secret"):
        noise = _NO_COMMON_ANSWER
    elif scenario.answer == "choice" and len(scenario.options) <= _MOST_OPTIONS_THAT_ARE_FEW:
        noise = _FEW_OPTIONS
    if not method.has_counts:  # stated percentages vary little, which leaves the Actor's noise
        return noise._replace(
            first_order=noise.first_order / 2, second_order=noise.second_order / 4
        )
    return noise


def default_spread(measure: Measure, effect: float) -> PromptSpread:
    """Return the variance to assume between prompts, for a difference of this size."""
    if measure.is_share:
        least = _LEAST_SPREAD_OF_COUNTED_REPLIES if measure.counts_replies else _LEAST_SPREAD
        deviation = min(max(least, _SPREAD_OF_A_SHARE * effect), _MOST_SPREAD_OF_A_SHARE)
    elif measure.scale is Scale.OTHER:  # it has no natural unit to set a floor by
        deviation = _SPREAD_OF_A_SHARE * effect
    else:
        deviation = max(_LEAST_SPREAD, _SPREAD_OF_NATS * effect)
    return PromptSpread(wording=deviation**2, item=deviation**2)
