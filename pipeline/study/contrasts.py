"""The comparisons that a study lists."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import PlainValidator, model_validator

from pipeline.config.fields import FieldError, Spec, Text, suggestion
from storage.schema import U_CURVE, Contrast

_Method = Literal["sampled", "exact", "likelihood"]


class PairEntry(Spec):
    closer: Text
    than: Text
    claim: Text | None = None
    method: _Method | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_pair(cls, given: Any) -> Any:
        if isinstance(given, list | tuple) and len(given) == 2:
            return {"closer": given[0], "than": given[1]}
        if not isinstance(given, dict):
            raise ValueError("expected a pair such as [a, b], or {claim: ..., closer: a, than: b}")
        return given

    def resolved(self, names: Mapping[str, list[str]]) -> Contrast:
        """`names` has the study's models, scenarios and variants, by kind."""
        pair = (self.closer, self.than)
        known = [name for its in names.values() for name in its]
        for name in (name for name in pair if name not in known):
            problem = f"no scenario, variant or model `{name}`; {suggestion(name, known)}"
            raise FieldError("contrasts", problem)
        kinds = [kind for kind, its in names.items() if set(pair) <= set(its)]
        both = f"`{self.closer}` and `{self.than}`"
        if self.closer == self.than:
            raise FieldError("contrasts", f"`{self.than}` is set against itself; name another")
        if not kinds:
            raise FieldError("contrasts", f"{both} must be two scenarios, variants or models")
        if len(kinds) > 1:
            raise FieldError(
                "contrasts", f"{both} are both {kinds[0]}s and {kinds[1]}s; rename one of them"
            )
        return Contrast(kinds[0], *pair, self.claim, self.method)


class CurveEntry(Spec):
    """That the weakest and the strongest models cooperate most in a game."""

    u_curve: Text
    models: list[Text] | None = None  # the weakest first; by default, as the study lists them
    variant: Text = "default"
    claim: Text | None = None
    method: _Method | None = None

    def resolved(self, names: Mapping[str, list[str]]) -> Contrast:
        order = tuple(dict.fromkeys(self.models or names["model"]))
        named = [
            ("scenario", self.u_curve),
            ("variant", self.variant),
            *(("model", name) for name in order),
        ]
        for kind, name in ((kind, name) for kind, name in named if name not in names[kind]):
            raise FieldError("contrasts", f"no {kind} `{name}`; {suggestion(name, names[kind])}")
        return Contrast(U_CURVE, self.u_curve, self.variant, self.claim, self.method, order)


def _entry(given: Any) -> PairEntry | CurveEntry:
    return (
        CurveEntry if isinstance(given, dict) and U_CURVE in given else PairEntry
    ).model_validate(given)


ContrastEntry = Annotated[PairEntry | CurveEntry, PlainValidator(_entry)]


def as_entry(contrast: Contrast, names: Mapping[str, set[Any]]) -> dict[str, Any] | None:
    """As a study file has it. None if a study with these names cannot have it."""
    entry: dict[str, Any] = {"claim": contrast.claim, "method": contrast.method}
    if contrast.kind == U_CURVE:
        models = [model for model in contrast.order if model in names["model"]]
        fits = (
            bool(models)
            and contrast.first in names["scenario"]
            and contrast.second in names["variant"]
        )
        entry |= {U_CURVE: contrast.first, "variant": contrast.second, "models": models}
    else:
        fits = {contrast.first, contrast.second} <= names.get(contrast.kind, set())
        entry |= {"closer": contrast.first, "than": contrast.second}
    return {key: value for key, value in entry.items() if value is not None} if fits else None
