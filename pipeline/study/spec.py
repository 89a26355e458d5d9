"""The study as a whole. docs/study-file.md is its reference."""

from itertools import product
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from pipeline.backends.hosted.pricing import price_of
from pipeline.backends.model_entry import HostedModel, Model, Sampling
from pipeline.config.fields import (
    Amount,
    Count,
    FieldError,
    Name,
    Positive,
    Spec,
    Whole,
    folded,
    suggestion,
)
from pipeline.study.contrasts import ContrastEntry
from pipeline.study.placeholders import columns_in
from pipeline.study.scenario import Scenario
from pipeline.study.variant import Variant
from storage.layout import CellKey
from storage.schema import U_CURVE, Contrast, Price


class Study(Spec):
    name: Name
    samples: Whole
    lines: Annotated[Count, Field(le=10**7)] | None = None
    wordings: Count | None = None
    precision: Positive | None = None
    budget_usd: Amount | None = None
    sampling: Sampling = Sampling()
    models: Annotated[list[Model], Field(min_length=1)]
    scenarios: Annotated[list[Scenario], Field(min_length=1)]
    variants: Annotated[list[Variant], Field(min_length=1)] = [Variant(name="default")]
    contrasts: list[ContrastEntry] = []

    @model_validator(mode="after")
    def _something_is_drawn(self) -> Self:
        if self.samples == 0 and self.precision:
            raise FieldError("samples", "with `precision` it is the most to draw; give 1 or more")
        return self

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
        return self

    @model_validator(mode="after")
    def _contrasts_can_be_paired(self) -> Self:
        scenarios = {scenario.name: scenario for scenario in self.scenarios}
        for curve in (one for one in self.comparisons() if one.kind == U_CURVE):
            if scenarios[curve.first].payoffs is None:
                raise FieldError(
                    "contrasts", f"`u_curve` needs a game, and `{curve.first}` is none"
                )
        for contrast in (one for one in self.comparisons() if one.kind == "scenario"):
            first, second = scenarios[contrast.first], scenarios[contrast.second]
            both = f"`{first.name}` and `{second.name}`"
            if (first.payoffs is None) != (second.payoffs is None):
                raise FieldError("contrasts", f"only one of {both} is a game; remove the pair")
            if (first.answer == "code") != (second.answer == "code"):
                raise FieldError("contrasts", f"only one of {both} is a program; remove the pair")
            if not {item.id for item in first.table} & {item.id for item in second.table}:
                raise FieldError(
                    "contrasts", f"{both} share no item; give their items the same ids"
                )
        return self

    @model_validator(mode="after")
    def _system_prompts_use_no_column(self) -> Self:
        columns = {column for scenario in self.scenarios for column in scenario.table[0].values}
        for number, variant in enumerate(self.variants):
            systems = filter(None, variant.system.model_dump().values())
            for column in sorted(columns & set(columns_in("\n".join(systems)))):
                problem = f"it takes no placeholders; move {{{column}}} to the scenario's prompts"
                raise FieldError(("variants", number, "system"), problem)
        return self

    @model_validator(mode="after")
    def _targets_are_models(self) -> Self:
        names = [model.name for model in self.models]
        for number, variant in enumerate(self.variants):
            if variant.target not in (None, *names):
                problem = f"no model `{variant.target}`; {suggestion(str(variant.target), names)}"
                raise FieldError(("variants", number, "target"), problem)
        return self

    def actor_variant(self, variant: Variant) -> Variant | None:
        """Whose Actor samples a variant with a `target` is scored on: the plainest that fits."""
        fitting = (
            other for other in self.variants if not other.target and other.has_the_actor_of(variant)
        )
        return min(
            fitting,
            key=lambda other: (bool(other.experiment), other.name != "default"),
            default=None,
        )

    def comparisons(self) -> list[Contrast]:
        entries: tuple[list[Any], ...] = (self.models, self.scenarios, self.variants)
        names = {
            kind: [entry.name for entry in its]
            for kind, its in zip(CellKey._fields, entries, strict=True)
        }
        by_pair: dict[object, Contrast] = {}
        for contrast in (entry.resolved(names) for entry in self.contrasts):
            earlier = by_pair.setdefault(contrast.pair, contrast)
            if not _says_more(earlier):
                by_pair[contrast.pair] = contrast
            elif _says_more(contrast) and contrast != earlier:
                both = f"`{contrast.first}` and `{contrast.second}`"
                raise FieldError(
                    "contrasts", f"{both} are listed twice, and get one finding; keep one"
                )
        return list(by_pair.values())

    def sampling_of(self, model: Model, variant: Variant) -> dict[str, Any]:
        own = model.sampling.model_dump(exclude_unset=True)
        merged = self.sampling.model_dump() | own | variant.own_sampling
        return {key: value for key, value in merged.items() if value is not None}

    def prices(self) -> dict[str, Price]:
        hosted = (model for model in self.models if isinstance(model, HostedModel))
        return {model.name: price for model in hosted if (price := price_of(model))}

    def cell_keys(self) -> set[CellKey]:
        entries = product(self.models, self.scenarios, self.variants)
        return {
            CellKey(model.name, scenario.name, variant.name) for model, scenario, variant in entries
        }


def _says_more(contrast: Contrast) -> bool:
    """Than its two names."""
    return bool(contrast.claim or contrast.method or contrast.order)
