"""The sampling fields that are sent where a study sets none.

Servers have defaults of their own, such as a `top_k` of 40, which cut off a model's distribution. A
neutral field overrides such a default with the value that leaves the distribution whole.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from pipeline.backends.providers.registry import SERVER_SPECIFIC_FIELDS


class NeutralFields:
    """The neutral fields for one model, with its thinking either on or off.

    A field that the server refuses is dropped, but not once a sample has been drawn with it: the
    samples before and after would be of two distributions. Such a field is called fixed.
    """

    def __init__(self, candidates: Mapping[str, Iterable[Any]]) -> None:
        # Each field's values that are left to try, all of which mean the same. The first is sent.
        # An empty list means that the field is dropped.
        self._candidates = {name: list(values) for name, values in candidates.items()}
        self._fixed: set[str] = set()
        # The arguments of the last call of `match_stored`, for `match_stored_from` to repeat.
        self._matched_arguments: tuple[Mapping[str, Any], set[str]] | None = None

    def values_to_send(self) -> dict[str, Any]:
        """Return each field that has not been dropped, with its present value."""
        return {name: values[0] for name, values in self._candidates.items() if values}

    def left_to_the_server(self) -> list[str]:
        """Return the dropped fields for which the server may apply a default of its own."""
        # A server that refuses a server-specific field lacks that feature, and so has no default.
        dropped = [name for name, values in self._candidates.items() if not values]
        return [name for name in dropped if name not in SERVER_SPECIFIC_FIELDS]

    def is_fixed(self, name: str) -> bool:
        """Return whether a sample has been drawn with this field, so that it cannot be dropped."""
        return name in self._fixed

    def mark_fixed(self, names: Iterable[str]) -> None:
        """Record that a sample has been drawn with these fields."""
        # Server-specific fields, such as llama.cpp's `mirostat`, are never fixed. A server that
        # refuses such a field lacks the feature, so dropping the field changes no distribution.
        self._fixed |= set(names) - SERVER_SPECIFIC_FIELDS

    def drop_value(self, name: str) -> bool:
        """Move on to the field's next value, or stop sending it. Return whether that was possible."""
        values = self._candidates.get(name, [])
        must_keep_last_value = len(values) == 1 and self.is_fixed(name)
        if not values or must_keep_last_value:
            return False
        del values[0]
        return True

    def match_stored(self, drawn_with: Mapping[str, Any], unknown: set[str]) -> set[str]:
        """Send exactly the fields that stored samples were drawn with.

        `drawn_with` has those fields and their values, which become fixed. Every other field is
        dropped, except the `unknown` ones. The study itself set those for all the stored samples,
        so the store says nothing of their neutral values. Return the names of the fields that this
        starts or stops sending.
        """
        self._matched_arguments = (drawn_with, unknown)
        sent_before = self.values_to_send()
        for name in self._candidates.keys() - drawn_with.keys() - unknown:
            self._candidates[name] = []
        for name, value in drawn_with.items():
            alternatives = [other for other in self._candidates.get(name, []) if other != value]
            self._candidates[name] = [value, *alternatives]
        self.mark_fixed(drawn_with)
        return sent_before.keys() ^ self.values_to_send().keys()

    def match_stored_from(self, other: "NeutralFields") -> None:
        """Match the same stored samples that `other` was told to match, if there are any."""
        if other._matched_arguments is not None:
            self.match_stored(*other._matched_arguments)
