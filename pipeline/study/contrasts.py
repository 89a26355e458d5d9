"""The comparisons that a study lists."""

from collections.abc import Mapping
from typing import Any

from pydantic import model_validator

from pipeline.study.fields import FieldError, Spec, Text, suggestion
from storage.schema import Contrast


class ContrastEntry(Spec):
    closer: Text
    than: Text
    claim: Text | None = None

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
        pair, known = (self.closer, self.than), [name for its in names.values() for name in its]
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
        return Contrast(kinds[0], *pair, self.claim)
