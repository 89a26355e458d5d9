"""Lists the scoring methods. A new method is one module, and one line here."""

from pipeline.analysis.scores.exact import ExactMethod
from pipeline.analysis.scores.interface import ScoringMethod
from pipeline.analysis.scores.likelihood import LikelihoodMethod
from pipeline.analysis.scores.sampled import SampledMethod
from pipeline.analysis.scores.stated import StatedMethod

# A cell is scored by the first method of each family that has data for it, so a special case comes
# before its family's plain method. A cell's rows in the tables keep this order.
METHODS: tuple[type[ScoringMethod], ...] = (
    StatedMethod,
    SampledMethod,
    ExactMethod,
    LikelihoodMethod,
)

METHODS_BY_NAME = {method.properties.name: method.properties for method in METHODS}
