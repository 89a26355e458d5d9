"""The sampling fields that are sent where a study sets none, so that no server cuts the distribution."""

from collections.abc import Iterable, Mapping
from typing import Any

from pipeline.backends.hosted.servers import ONE_SERVER_ONLY


class NeutralFields:
    """The fields for one model with one thinking switch.

    A field that the server refuses is withdrawn, but not once a sample was drawn with it. The
    samples before and after would be of two distributions.
    """

    def __init__(self, offered: Mapping[str, Iterable[Any]]) -> None:
        # The values that are left to try, all of which have the same meaning.
        self._values = {name: list(values) for name, values in offered.items()}
        self._fixed: set[str] = set()
        self._kept: tuple[Mapping[str, Any], set[str]] | None = None

    def sent(self) -> dict[str, Any]:
        return {name: values[0] for name, values in self._values.items() if values}

    def left_to_the_server(self) -> list[str]:
        unsent = (name for name, values in self._values.items() if not values)
        return [name for name in unsent if name not in ONE_SERVER_ONLY]

    def is_fixed(self, name: str) -> bool:
        return name in self._fixed

    def fix(self, names: Iterable[str]) -> None:
        """Note that a sample was drawn with these."""
        self._fixed |= set(names) - ONE_SERVER_ONLY

    def withdraw(self, name: str) -> bool:
        """Move on to the field's next value, or to none. Return whether that was possible."""
        values = self._values.get(name, [])
        if len(values) <= self.is_fixed(name):
            return False
        del values[0]
        return True

    def keep(self, drawn_with: Mapping[str, Any], unknown: set[str]) -> set[str]:
        """Send what earlier samples were drawn with, and return the fields for which that is a change.

        The `unknown` fields are those that the study set for all such samples.
        """
        before = self.sent()
        self._kept = (drawn_with, unknown)
        for name in self._values.keys() - drawn_with.keys() - unknown:
            self._values[name] = []
        for name, value in drawn_with.items():
            alternatives = [other for other in self._values.get(name, []) if other != value]
            self._values[name] = [value, *alternatives]
        self.fix(drawn_with)
        return before.keys() ^ self.sent().keys()

    def keep_as(self, other: "NeutralFields") -> None:
        """Keep whatever `other` was told to keep."""
        if other._kept is not None:
            self.keep(*other._kept)
