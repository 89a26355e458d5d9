"""The records of several stores as those of one. Nothing is written."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import polars as pl
from msgspec.structs import replace

from pipeline.curation.ledgers import joined_runs, joined_settlement
from pipeline.errors import InputError
from pipeline.study.catalog import distinct_contrasts, with_new_ids
from pipeline.study.changes import Names, listed
from pipeline.study.stored import joined_study
from storage.contents import Contents
from storage.layout import CellKey
from storage.schema import CellRecord, Prompt, ScenarioRecord

_WHAT_AN_ANSWER_IS = ("answer", "options", "grid", "payoffs")


@dataclass
class Union:
    """Where the stores disagree on what may change freely, such as aliases, the first prevails."""

    contents: Contents
    name: str  # of its stores, for messages
    notes: list[str] = field(default_factory=list)

    def add(self, other: Contents, name: str) -> dict[CellKey, dict[int, int]]:
        """Gives the numbers that its prompts have here. Raises InputError if it is unlike."""
        ours = self.contents
        with_new_ids(other.prompts, ours.prompts)
        if differences := list(dict.fromkeys(self._differences(other, name))):
            raise InputError(
                f"{name} does not fit {self.name}:{listed(differences)}\n"
                "Take the wrong one out with `mindread drop`, or give it another name."
            )
        numbers = {
            cell: _numbers(ours.prompts.get(cell, []), prompts)
            for cell, prompts in other.prompts.items()
        }
        other = other.renumbered(numbers)
        ours.study = joined_study(ours.study, ours.prompts, other.study, other.prompts)
        self._add_scenarios(other, name)
        self._add_cells(other)
        self._add_scores(other)
        catalog, theirs = ours.catalog, other.catalog
        ours.runs = joined_runs(ours.runs, other.runs)
        catalog.prices = theirs.prices | catalog.prices
        catalog.settlement = joined_settlement(catalog, theirs.settlement, ours.runs)
        catalog.metadata = theirs.metadata | catalog.metadata
        catalog.contrasts = distinct_contrasts([*theirs.contrasts, *catalog.contrasts])
        skipped = dict([*catalog.skipped, *theirs.skipped])
        catalog.skipped = [(key, why) for key, why in skipped.items() if key not in ours.prompts]
        return numbers

    def _differences(self, other: Contents, name: str) -> Iterable[str]:
        ours = self.contents
        records = {record.key: record for record in ours.catalog.cells}
        names = Names(records, ours.prompts)
        for record in other.catalog.cells:
            for difference in names.differences(record, other.prompts[record.key]):
                yield difference.between(self.name, name)
            for role, held in records[record.key].imports.items() if record.key in records else ():
                if record.imports.get(role, held).digest != held.digest:
                    yield (
                        f"{record.key}: its {role} came from {held.source}, and these replies are "
                        "others. An imported role is never topped up: drop the cell, and import one whole file"
                    )
        for scenario, (own, theirs) in self._shared_scenarios(other).items():
            for key in _WHAT_AN_ANSWER_IS:
                if (first := getattr(own, key)) != (second := getattr(theirs, key)):
                    yield f"scenario {scenario}: {key} is {first!r:.80} in {self.name}, and {second!r:.80} in {name}"

    def _shared_scenarios(
        self, other: Contents
    ) -> dict[str, tuple[ScenarioRecord, ScenarioRecord]]:
        ours = self.contents
        shared = {cell.scenario for cell in ours.prompts} & {
            cell.scenario for cell in other.prompts
        }
        return {
            name: (ours.catalog.scenarios[name], other.catalog.scenarios[name])
            for name in sorted(shared)
        }

    def _add_scenarios(self, other: Contents, name: str) -> None:
        for scenario, (own, theirs) in self._shared_scenarios(other).items():
            keys = [
                key for key in own.__struct_fields__ if getattr(own, key) != getattr(theirs, key)
            ]
            if keys:
                self.notes.append(
                    f"{name} gives {scenario} other {', '.join(keys)}; those of {self.name} are used."
                )
        catalog = self.contents.catalog
        in_use = {cell.scenario: catalog.scenarios[cell.scenario] for cell in self.contents.prompts}
        catalog.scenarios |= other.catalog.scenarios | in_use

    def _add_cells(self, other: Contents) -> None:
        ours = self.contents
        records = {record.key: record for record in ours.catalog.cells}
        contexts = {
            (kind, getattr(record.key, kind)): value
            for record in ours.catalog.cells
            for kind, value in record.exact_context.items()
        }
        for record in other.catalog.cells:
            key, prompts = record.key, other.prompts[record.key]
            # Exact scores that were made in another context must not stand beside ours.
            context = record.exact_context.items()
            if any(contexts.get((kind, getattr(key, kind)), own) != own for kind, own in context):
                prompts = [replace(prompt, exact_fingerprint=None) for prompt in prompts]
            records[key] = _joined_record(records[key], record) if key in records else record
            ours.prompts[key] = _joined_prompts(ours.prompts.get(key, []), prompts)
        ours.catalog.cells = list(records.values())

    def _add_scores(self, other: Contents) -> None:
        ours, place = self.contents, [*CellKey._fields, "prompt", "fingerprint"]
        ours.exact = pl.concat(
            [ours.exact, other.exact.join(ours.exact, [*place, "role"], how="anti")]
        )
        current = {
            (*cell, p.number, p.exact_fingerprint)
            for cell, its in ours.prompts.items()
            for p in its
        }
        ours.exact = ours.exact.filter(
            pl.Series(
                [row in current for row in ours.exact.select(place).iter_rows()], dtype=pl.Boolean
            )
        )
        # Two draws may give one line, so copies cannot be told apart. Lines are free: the longer set stays.
        lines = pl.concat([ours.lines.with_columns(side=0), other.lines.with_columns(side=1)])
        sizes = lines.group_by(*place, "side").len().sort("len", "side", descending=[True, False])
        longer = sizes.unique(place, keep="first")
        ours.lines = lines.join(longer, [*place, "side"], how="semi").drop("side")


def _numbers(held: list[Prompt], theirs: list[Prompt]) -> dict[int, int]:
    known = {(prompt.question, prompt.rotation): prompt.number for prompt in held}
    return {
        prompt.number: known.setdefault((prompt.question, prompt.rotation), len(known))
        for prompt in sorted(theirs, key=lambda prompt: prompt.number)
    }


def _joined_record(own: CellRecord, other: CellRecord) -> CellRecord:
    return replace(
        own,
        samples=max(own.samples, other.samples),
        lines=max(own.lines or 0, other.lines or 0) or None,
        most_samples=max(own.most_samples, other.most_samples),
        exact_context=own.exact_context or other.exact_context,
        sent=other.sent | own.sent,
        notes=list(dict.fromkeys([*own.notes, *other.notes])),
        stopped=own.stopped if own.stopped == other.stopped else None,
        imports=other.imports | own.imports,
    )


def _joined_prompts(held: list[Prompt], theirs: list[Prompt]) -> list[Prompt]:
    prompts: Mapping[tuple[int, str], Prompt] = {(p.number, p.role): p for p in held}
    joined = dict(prompts)
    for prompt in theirs:
        own = prompts.get((prompt.number, prompt.role), prompt)
        joined[prompt.number, prompt.role] = replace(
            own,
            messages=own.messages or prompt.messages,
            retired=own.retired and prompt.retired,
            exact_fingerprint=own.exact_fingerprint or prompt.exact_fingerprint,
        )
    return sorted(joined.values(), key=lambda prompt: prompt.retired)
