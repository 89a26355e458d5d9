"""Part of a store or a study, as `show` and `drop` are told it. All that is given must hold."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.errors import InputError
from pipeline.study.load import chosen_names
from storage.layout import CellKey
from storage.schema import Prompts

Names = str | Sequence[str] | None


@dataclass
class Selection:
    models: Names = None
    scenarios: Names = None
    variants: Names = None
    items: Names = None
    wording: int | None = None
    role: str | None = None

    def __post_init__(self) -> None:
        self._names: dict[str, set[str]] = {}

    @property
    def is_everything(self) -> bool:
        given = (self.models, self.scenarios, self.variants, self.items, self.wording, self.role)
        return all(one is None for one in given)

    def of_store(self, prompts: Prompts, owner: str = "the store") -> Prompts:
        """Raises InputError for a name that is not there, or if nothing is left."""
        known = {f"{kind}s": [getattr(cell, kind) for cell in prompts] for kind in CellKey._fields}
        known["items"] = [p.item for own in prompts.values() for p in own if p.item is not None]
        known["role"] = [prompt.role for own in prompts.values() for prompt in own]
        for option, names in known.items():
            if (given := getattr(self, option)) is not None:
                self._names[option] = chosen_names(option, given, list(dict.fromkeys(names)), owner)
        chosen = {
            cell: [
                prompt
                for prompt in own
                if self._allows("items", prompt.item)
                and self._allows("role", prompt.role)
                and self.wording in (None, prompt.wording)
            ]
            for cell, own in prompts.items()
            if self.has(cell)
        }
        if not any(chosen.values()):
            raise InputError(f"Nothing in {owner} fits all of those options. Leave one out.")
        return {cell: own for cell, own in chosen.items() if own}

    def has(self, cell: CellKey) -> bool:
        """After `of_store`."""
        return all(self._allows(f"{kind}s", name) for kind, name in cell._asdict().items())

    def _allows(self, option: str, name: str | None) -> bool:
        return option not in self._names or name in self._names[option]
