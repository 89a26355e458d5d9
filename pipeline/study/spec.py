"""The study as a whole. docs/study-file.md is its reference."""

from itertools import product
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from pipeline.study.fields import (
    Amount,
    Count,
    FieldError,
    Name,
    Positive,
    Spec,
    folded,
    suggestion,
)
from pipeline.study.model import HostedModel, Model, Sampling
from pipeline.study.scenario import Scenario, Variant
from storage.layout import CellKey
from storage.schema import Price


class Study(Spec):
    name: Name
    samples: Count
    precision: Positive | None = None
    budget_usd: Amount | None = None
    sampling: Sampling = Sampling()
    models: Annotated[list[Model], Field(min_length=1)]
    scenarios: Annotated[list[Scenario], Field(min_length=1)]
    variants: Annotated[list[Variant], Field(min_length=1)] = [Variant(name="default")]
    contrasts: list[tuple[str, str]] = []

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        for field in ("models", "scenarios", "variants"):
            seen: set[str] = set()
            for entry in getattr(self, field):
                if folded(entry.name) in seen:
                    raise FieldError(
                        field,
                        f"two are named `{entry.name}`, or differ only by case; give each its "
                        "own `name`",
                    )
                seen.add(folded(entry.name))
        names = [scenario.name for scenario in self.scenarios]
        for name in sorted({name for pair in self.contrasts for name in pair} - set(names)):
            raise FieldError("contrasts", f"no scenario `{name}`; {suggestion(name, names)}")
        return self

    def sampling_of(self, model: Model) -> dict[str, Any]:
        own = model.sampling.model_dump(exclude_unset=True)
        merged = self.sampling.model_dump() | own
        return {key: value for key, value in merged.items() if value is not None}

    def prices(self) -> dict[str, Price]:
        hosted = (model for model in self.models if isinstance(model, HostedModel))
        return {m.name: Price(m.price.input, m.price.output) for m in hosted if m.price}

    def cell_keys(self) -> set[CellKey]:
        entries = product(self.models, self.scenarios, self.variants)
        return {
            CellKey(model.name, scenario.name, variant.name) for model, scenario, variant in entries
        }
