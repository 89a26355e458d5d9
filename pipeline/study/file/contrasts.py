"""The entries under a study's `contrasts`: the comparisons that get an effect and a finding.

An entry gives only names. Resolving it against the study's models, scenarios and variants makes a
`Contrast`, the record that a store keeps.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import PlainValidator, PrivateAttr, model_validator

from pipeline.config.fields import FieldError, StrictEntry, Text, suggestion
from pipeline.study.file.scenario import ScoringKeys
from storage.catalog import U_CURVE, Contrast

# A study's names by their kind, which is "model", "scenario" or "variant".
NamesByKind = Mapping[str, list[str]]

_MethodName = Literal["sampled", "exact", "likelihood"]
_DIRECTIONS = ("closer", "higher", "lower")


class PairEntry(StrictEntry):
    """A comparison of two models, two scenarios or two variants.

    Its claim is that predictions are closer to the truth under `closer` than under `than`. For a
    measure such as a mean, `higher` or `lower` is written in place of `closer`.
    """

    closer: Text
    """The model, scenario or variant that should do better.

    For a measure such as a mean, write `higher` or `lower` in its place.
    """
    than: Text
    """What it is compared with."""
    claim: Text | None = None
    """The claim in words, for the report."""
    method: _MethodName | None = None
    """The method that the finding must rest on."""
    _direction: str = PrivateAttr("closer")  # the key that was written

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, given: Any) -> Any:
        """Read `[a, b]` as `{closer: a, than: b}`, and put the side that is to be ahead in `closer`."""
        if isinstance(given, list | tuple) and len(given) == 2:
            return {"closer": given[0], "than": given[1]}
        if not isinstance(given, dict):
            raise ValueError("expected a pair such as [a, b], or {claim: ..., closer: a, than: b}")
        keys = [key for key in _DIRECTIONS if key in given]
        if len(keys) > 1:
            raise FieldError(keys[1], f"it stands in place of `{keys[0]}`; keep one")
        entry = {"closer" if key in keys else key: value for key, value in given.items()}
        if keys == ["lower"] and "than" in entry:
            entry["closer"], entry["than"] = entry["than"], entry["closer"]
        return entry

    def check_direction(self, scenarios: Sequence[ScoringKeys]) -> None:
        """Raise FieldError if it says `higher` or `lower` where a lower value may count as ahead."""
        if self._direction == "closer":
            return
        named = [scenario for scenario in scenarios if scenario.name in (self.closer, self.than)]
        for scenario in named or scenarios:
            if _lower_may_be_ahead(scenario):
                raise FieldError(
                    "contrasts",
                    f"`{self._direction}` would be ambiguous, since in `{scenario.name}` a lower gap or "
                    "payoff may be better; write `closer` for the side that is to do better, or give "
                    "that scenario a `measure` such as `overlap` or `mean`",
                )

    def resolve(self, names: NamesByKind) -> Contrast:
        """Return the contrast. Raise FieldError unless its names are two of exactly one kind."""
        all_names = [name for names_of_kind in names.values() for name in names_of_kind]
        for name in (self.closer, self.than):
            if name not in all_names:
                problem = f"no scenario, variant or model `{name}`; {suggestion(name, all_names)}"
                raise FieldError("contrasts", problem)
        if self.closer == self.than:
            raise FieldError("contrasts", f"`{self.than}` is set against itself; name another")
        kinds = [kind for kind in names if self.closer in names[kind] and self.than in names[kind]]
        both = f"`{self.closer}` and `{self.than}`"
        if not kinds:
            raise FieldError("contrasts", f"{both} must be two scenarios, variants or models")
        if len(kinds) > 1:
            problem = f"{both} are both {kinds[0]}s and {kinds[1]}s; rename one of them"
            raise FieldError("contrasts", problem)
        return Contrast(kinds[0], self.closer, self.than, claim=self.claim, method=self.method)


class UCurveEntry(StrictEntry):
    """The claim that, in a game, the weakest and the strongest models cooperate most."""

    u_curve: Text
    """The game in which the weakest and the strongest models should cooperate most."""
    models: list[Text] | None = None
    """Three or more models, the weakest first. The default is the study's order."""
    variant: Text = "default"
    """The variant to use."""
    claim: Text | None = None
    """The claim in words, for the report."""
    method: _MethodName | None = None
    """The method that the finding must rest on."""

    def resolve(self, names: NamesByKind) -> Contrast:
        """Return the contrast. Raise FieldError if the study lacks any of its names."""
        models = tuple(dict.fromkeys(self.models or names["model"]))
        needed = [("scenario", self.u_curve), ("variant", self.variant)]
        needed += [("model", model) for model in models]
        for kind, name in needed:
            if name not in names[kind]:
                problem = f"no {kind} `{name}`; {suggestion(name, names[kind])}"
                raise FieldError("contrasts", problem)
        return Contrast(
            U_CURVE, self.u_curve, self.variant, claim=self.claim, method=self.method, order=models
        )


def _validate_entry(given: Any) -> PairEntry | UCurveEntry:
    """Validate an entry as a U-curve if it has that key, and otherwise as a pair."""
    if isinstance(given, dict) and U_CURVE in given:
        return UCurveEntry.model_validate(given)
    entry = PairEntry.model_validate(given)
    if isinstance(given, dict):
        entry._direction = next(key for key in _DIRECTIONS if key in given)
    return entry


def _lower_may_be_ahead(scenario: ScoringKeys) -> bool:
    """Return whether a finding on this scenario may put the side with the lower value ahead."""
    record = scenario.record
    if record.measure is not None:
        return record.measure == "kl" or (record.measure == "payoff" and record.better == "lower")
    if record.answer == "code":
        return False
    return record.reference is not None or "mentalizer" in scenario.role_names


ContrastEntry = Annotated[
    PairEntry | UCurveEntry,
    PlainValidator(
        _validate_entry, json_schema_input_type=tuple[str, str] | PairEntry | UCurveEntry
    ),
]


def check_directions(entries: Sequence[ContrastEntry], scenarios: Sequence[ScoringKeys]) -> None:
    """Raise FieldError if an entry's `higher` or `lower` could get the reverse of its verdict."""
    for entry in entries:
        if isinstance(entry, PairEntry):
            entry.check_direction(scenarios)


def contrast_as_entry(contrast: Contrast, names: Mapping[str, set[Any]]) -> dict[str, Any] | None:
    """Return a stored contrast as a study file would have it.

    Return None if a study with these names, given by kind, lacks something that it compares. A
    U-curve only loses the models that are missing.
    """
    entry: dict[str, Any] = {"claim": contrast.claim, "method": contrast.method}
    # A U-curve's record has its game and its variant in place of two names to compare.
    if contrast.kind == U_CURVE:
        game, variant = contrast.first, contrast.second
        models = [model for model in contrast.order if model in names["model"]]
        if not models or game not in names["scenario"] or variant not in names["variant"]:
            return None
        entry |= {U_CURVE: game, "variant": variant, "models": models}
    else:
        if not {contrast.first, contrast.second} <= names.get(contrast.kind, set()):
            return None
        entry |= {"closer": contrast.first, "than": contrast.second}
    return {key: value for key, value in entry.items() if value is not None}
