"""A study as a whole, with the checks that span its entries. docs/reference/study-file.md is its reference.

A study asks for one cell for each combination of a model, a scenario and a variant. In a cell,
the Actor answers and the Mentalizer predicts that answer. A contrast compares two named models,
scenarios or variants. An item is a row of a scenario's table, and fills its prompts' placeholders.
"""

from collections.abc import Callable
from difflib import get_close_matches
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
    StrictEntry,
    Whole,
    normalize_name,
    suggestion,
)
from pipeline.study.file.contrasts import ContrastEntry, check_directions
from pipeline.study.file.judge import Judge, Judges, Reader, check_judge_models
from pipeline.study.file.min_effect import MinEffects, check_shares
from pipeline.study.file.placeholders import fields_in
from pipeline.study.file.scenario import Scenario
from pipeline.study.file.variant import Variant
from storage.catalog import U_CURVE, Contrast, JudgeRecord, Price
from storage.layout import CellKey


class Study(StrictEntry):
    """The validated content of a study file, with its presets filled in."""

    name: Name
    """The name of its store under `~/mindread/`.

    The default is the file's name, so a renamed file would start a new store.
    """
    samples: Whole
    """Replies to draw for each role of each prompt. With 0, only token probabilities are used."""
    lines: Annotated[Count, Field(le=10**7)] | None = None
    """Completions to score by likelihood for each prompt. The default is `samples`."""
    wordings: Count | None = None
    """The most wordings to use of each scenario.

    Unset, a bundled scenario uses one, and your own use all.
    """
    precision: Positive | None = None
    """Stop each cell once its interval's half-width is this small, or a tenth of its gap.

    With a Mentalizer this is the gap's interval, in nats. `samples` is then the most to draw.
    """
    budget_usd: Amount | None = None
    """A hard cap on the store's total spend."""
    sampling: Sampling = Sampling()
    """The sampling settings of all models."""
    models: Annotated[list[Model], Field(min_length=1)]
    """The models to ask."""
    scenarios: Annotated[list[Scenario], Field(min_length=1)]
    """The questions to ask them."""
    variants: Annotated[list[Variant], Field(min_length=1)] = [Variant(name="default")]
    """The conditions under which to ask. The default is `[default]`."""
    contrasts: list[ContrastEntry] = []
    """What to compare, besides each variant with `default` and each pair of models."""
    judges: Judges = []
    """Models that answer a question about each reply."""
    reader: Reader | None = None
    """A model that labels the replies which the rules cannot. It is given as a judge's `model` is."""
    min_effect: MinEffects = {}
    """The smallest difference that matters, by measure: `{overlap: 3%, kl: 0.1}`.

    The default is 0.05 for shares and nats, and otherwise 0.
    """

    def names_by_kind(self) -> dict[str, list[str]]:
        """Return the names of its models, scenarios and variants, under the fields of a CellKey."""
        return {
            "model": [model.name for model in self.models],
            "scenario": [scenario.name for scenario in self.scenarios],
            "variant": [variant.name for variant in self.variants],
        }

    def cell_keys(self) -> set[CellKey]:
        """Return the key of every combination, including those that a plan would skip."""
        return {CellKey(*names) for names in product(*self.names_by_kind().values())}

    def field_names(self) -> set[str]:
        """Return the columns of items that any of its scenarios uses, and all their `values`."""
        return {name for entry in self.scenarios for name in (*entry.columns, *entry.values)}

    @property
    def all_judges(self) -> list[Judge]:
        """Its judges, and then its reader, which is asked in the same way."""
        return [*self.judges, self.reader] if self.reader else self.judges

    def all_models(self) -> list[Model]:
        """Return its models, and then those that only its judges call."""
        by_name = {model.name: model for model in self.models}
        for judge in self.all_judges:
            for model in judge.models_among(self.models):
                by_name.setdefault(model.name, model)
        return list(by_name.values())

    def with_judge_models(self, change: Callable[[Model], Model]) -> Self:
        """Return a copy in which each model that only judges call has been passed through `change`."""
        judges = [judge.with_model(change, self.models) for judge in self.judges]
        reader = self.reader.with_model(change, self.models) if self.reader else None
        return self.model_copy(update={"judges": judges, "reader": reader})

    def judge_records(self) -> list[JudgeRecord]:
        """Return its judges as a store keeps them."""
        return [judge.record(self.models) for judge in self.all_judges]

    def prices(self) -> dict[str, Price]:
        """Return the price of each hosted model that has one, by the model's name."""
        prices = {}
        for model in self.all_models():
            price = price_of(model) if isinstance(model, HostedModel) else None
            if price:
                prices[model.name] = price
        return prices

    def sampling_for(
        self, model: Model, variant: Variant, role: str | None = None
    ) -> dict[str, Any]:
        """Return a cell's sampling settings: the variant's, over the model's, over the study's.

        With no `role`, what the variant gives one role alone is left out.
        """
        model_overrides = model.sampling.model_dump(exclude_unset=True)
        variant_overrides = variant.sampling_overrides_for(role or "")
        settings = self.sampling.model_dump() | model_overrides | variant_overrides
        return {key: value for key, value in settings.items() if value is not None}

    def shared_actor_variant(self, scenario: Scenario, variant: Variant) -> Variant | None:
        """Return the variant whose Actor samples are used by a variant that has a `target`.

        Its Mentalizer predicts the `target` model, so it draws no Actor of its own. Of the variants
        that draw the same Actor in this scenario, this prefers one that leaves the Mentalizer
        unchanged, and then the one named `default`. None means that the study has no such variant.
        """
        actor_names = {
            name for roles in scenario.templates for name in scenario.value_names_in(roles["actor"])
        }

        def actor_values(entry: Variant) -> dict[str, str]:
            return {name: entry.values.get(name, scenario.values[name]) for name in actor_names}

        candidates = [
            other
            for other in self.variants
            if not other.target
            and other.has_same_actor_as(variant)
            and actor_values(other) == actor_values(variant)
            and not other.changes_nothing_for(scenario.roles, scenario.used_value_names)
        ]
        return min(
            candidates,
            key=lambda other: (bool(other.mentalizer_changes), other.name != "default"),
            default=None,
        )

    def comparisons(self) -> list[Contrast]:
        """Return its `contrasts` as records, one for each pair of names.

        Of two entries for one pair, the one with details (such as a claim) is kept. FieldError is
        raised if both have details and they differ.
        """
        names = self.names_by_kind()
        by_pair: dict[tuple[str, ...], Contrast] = {}
        for entry in self.contrasts:
            contrast = entry.resolve(names)
            earlier = by_pair.get(contrast.pair)
            if earlier is None or not _has_details(earlier):
                by_pair[contrast.pair] = contrast
            elif _has_details(contrast) and contrast != earlier:
                both = f"`{contrast.first}` and `{contrast.second}`"
                problem = f"{both} are listed twice, and get one finding; keep one"
                raise FieldError("contrasts", problem)
        return list(by_pair.values())

    @model_validator(mode="after")
    def _check_precision_has_samples(self) -> Self:
        if self.samples == 0 and self.precision:
            raise FieldError("samples", "with `precision` it is the most to draw; give 1 or more")
        return self

    @model_validator(mode="after")
    def _check_names_are_distinct(self) -> Self:
        """Check that no two models, scenarios or variants have one name, even in another case."""
        for kind, names in self.names_by_kind().items():
            seen: set[str] = set()
            for name in names:
                if normalize_name(name) in seen:
                    raise FieldError(
                        f"{kind}s",
                        f"two are named `{name}`, or differ only by case; give each its own `name`",
                    )
                seen.add(normalize_name(name))
        return self

    @model_validator(mode="after")
    def _check_contrasts(self) -> Self:
        """Check that each U-curve is of a game, and that each two scenarios can be compared.

        A U-curve is the claim that the weakest and the strongest models cooperate most. A game is a
        scenario with `payoffs`.
        """
        scenarios = {scenario.name: scenario for scenario in self.scenarios}
        contrasts = self.comparisons()
        for contrast in contrasts:
            if contrast.kind == U_CURVE and scenarios[contrast.first].payoffs is None:
                problem = f"`u_curve` needs a game, and `{contrast.first}` is none"
                raise FieldError("contrasts", problem)
        for contrast in contrasts:
            if contrast.kind == "scenario":
                _check_comparable(scenarios[contrast.first], scenarios[contrast.second])
        check_directions(self.contrasts, self.scenarios)
        return self

    @model_validator(mode="after")
    def _check_judge_models(self) -> Self:
        check_judge_models(self.all_judges, self.models)
        return self

    @model_validator(mode="after")
    def _check_min_effect_shares(self) -> Self:
        check_shares(self.min_effect, [scenario.record for scenario in self.scenarios])
        return self

    @model_validator(mode="after")
    def _check_values_are_declared(self) -> Self:
        """Refuse a variant's value that no scenario declares, since it would change nothing."""
        declared = list(dict.fromkeys(name for entry in self.scenarios for name in entry.values))
        for index, variant in enumerate(self.variants):
            for name in variant.values:
                if name in declared:
                    continue
                fix = f"write {{{name}}} in a scenario's prompts, and its default under `values`"
                if get_close_matches(name, declared):
                    fix = suggestion(name, declared)
                problem = f"no scenario declares it; {fix}"
                raise FieldError(("variants", index, "values", name), problem)
        return self

    @model_validator(mode="after")
    def _check_system_prompts_use_no_field(self) -> Self:
        """Refuse a scenario's {placeholder} in a system prompt, where it would be sent unfilled."""
        field_names = self.field_names()
        for index, variant in enumerate(self.variants):
            system_prompts = filter(None, variant.system.model_dump().values())
            used = field_names.intersection(fields_in("\n".join(system_prompts)))
            if used:
                fix = f"move {{{min(used)}}} to the scenario's prompts"
                raise FieldError(("variants", index, "system"), f"it takes no placeholders; {fix}")
        return self

    @model_validator(mode="after")
    def _check_targets_are_models(self) -> Self:
        models = [model.name for model in self.models]
        for index, variant in enumerate(self.variants):
            if variant.target is not None and variant.target not in models:
                problem = f"no model `{variant.target}`; {suggestion(variant.target, models)}"
                raise FieldError(("variants", index, "target"), problem)
        return self


def _has_details(contrast: Contrast) -> bool:
    """Return whether the contrast gives more than its two names."""
    return bool(contrast.claim or contrast.method or contrast.order)


def _check_comparable(first: Scenario, second: Scenario) -> None:
    """Raise FieldError unless two scenarios are scored alike and have an item to be paired on."""
    both = f"`{first.name}` and `{second.name}`"
    if (first.payoffs is None) != (second.payoffs is None):
        raise FieldError("contrasts", f"only one of {both} is a game; remove the pair")
    if (first.answer == "code") != (second.answer == "code"):
        raise FieldError("contrasts", f"only one of {both} is a program; remove the pair")
    if len(first.roles) != len(second.roles):
        raise FieldError("contrasts", f"only one of {both} has a Mentalizer; remove the pair")
    first_ids = {item.id for item in first.loaded_items}
    if first_ids.isdisjoint(item.id for item in second.loaded_items):
        raise FieldError("contrasts", f"{both} share no item; give their items the same ids")
