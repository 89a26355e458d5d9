"""The records of several stores as those of one. Nothing is written."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.operations.ledgers import joined_runs, joined_settlement
from pipeline.study import positions
from pipeline.study.changes import Names, listed
from pipeline.study.listings import distinct_contrasts, mark_retired, merged_listings
from pipeline.study.matching import Matching
from pipeline.study.reconcile import forget_outdated_scores, set_apart
from pipeline.study.study_record import joined_study, without_unlisted
from storage.contents import Contents, Numbers
from storage.layout import CellKey
from storage.schema import CellRecord, Prompt, ScenarioRecord

_WHAT_AN_ANSWER_IS = ("answer", "options", "grid", "payoffs")
_MOST_DESCRIBED = 5


@dataclass
class Union:
    """Where the stores disagree on what may change freely, such as aliases, the first prevails."""

    contents: Contents
    name: str  # of its stores, for messages
    notes: list[str] = field(default_factory=list)

    def add(self, other: Contents, name: str) -> Numbers:
        """Return the numbers that its prompts have here. Raises InputError if it is unlike."""
        ours, catalog, theirs = self.contents, self.contents.catalog, other.catalog
        self._refuse(self._differences(other, name), name)
        aliases = positions.aliases_between(*self._positions(other))
        for side in (ours, other):
            positions.apply_aliases(aliases, side.prompts, side.catalog.listings.values())
        catalog.listings = merged_listings((catalog, ours.prompts), (theirs, other.prompts))
        for side in (ours, other):
            mark_retired(side.catalog, side.prompts, catalog.listings.values())
        deciding, following = self._positions(other)
        rivals = list(positions.rivals_between(deciding, following))

        matchings = {
            cell: _matching(ours.prompts.get(cell, []), prompts)
            for cell, prompts in other.prompts.items()
        }
        numbers = {cell: matching.numbers() for cell, matching in matchings.items()}
        other = other.renumbered(numbers)
        ours.study = joined_study(
            without_unlisted(ours.study, ours.prompts),
            ours.prompts,
            without_unlisted(other.study, other.prompts),
            other.prompts,
        )
        self._add_scenarios(other, name)
        self._add_cells(other)
        mark_retired(catalog, ours.prompts, catalog.listings.values())
        self._refuse(self._rival_texts(rivals, name), name)
        current = {cell: [p for p in own if not p.retired] for cell, own in ours.prompts.items()}
        still_current = positions.positions_in(current)
        for scenario, placed in deciding.items():  # a retired question must give way to any other
            ids = still_current.get(scenario, {})
            following.setdefault(scenario, {}).update(
                {i: p for i, p in placed.items() if i not in ids}
            )
            deciding[scenario] = {i: position for i, position in placed.items() if i in ids}
        positions.assign_positions(ours.prompts, deciding, following)
        ours.study = without_unlisted(ours.study, ours.prompts)
        self._add_scores(other)
        ours.runs = joined_runs(ours.runs, other.runs)
        catalog.prices = theirs.prices | catalog.prices
        catalog.settlement = joined_settlement(catalog, theirs.settlement, ours.runs)
        catalog.metadata = theirs.metadata | catalog.metadata
        catalog.contrasts = distinct_contrasts([*theirs.contrasts, *catalog.contrasts])
        catalog.skipped = list(dict([*catalog.skipped, *theirs.skipped]).items())
        return numbers

    def _positions(self, other: Contents) -> tuple[positions.Positions, positions.Positions]:
        return positions.positions_in(self.contents.prompts), positions.positions_in(other.prompts)

    def _refuse(self, differences: Iterable[str], name: str) -> None:
        if distinct := list(dict.fromkeys(differences)):
            raise InputError(
                f"{name} does not fit {self.name}:{listed(distinct)}\n"
                "Take the wrong one out with `mindread drop`, or give it another name."
            )

    def _rival_texts(self, rivals: list[positions.Rivals], name: str) -> Iterable[str]:
        """Describe each position in which the two stores ask different texts that both count."""
        prompts = self.contents.prompts
        counted = {
            (cell.scenario, prompt.question_id)
            for cell in prompts
            for prompt in prompts[cell]
            if not prompt.retired and prompt.imported_as is None
        }
        clashing = [
            rival
            for rival in rivals
            if {(rival.scenario, rival.first), (rival.scenario, rival.second)} <= counted
        ]
        for rival in clashing[:_MOST_DESCRIBED]:
            yield rival.difference(prompts, prompts).between(self.name, name)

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
            held_record = records.get(record.key)
            adds_a_role = held_record and record.imports.keys() - held_record.imports.keys()
            if adds_a_role and _have_moved(ours.prompts[record.key], other.prompts[record.key]):
                yield (
                    f"{record.key}: its items or wordings were renumbered after its other role was "
                    "imported. Drop the cell, and import both roles with today's numbers"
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
            forget_outdated_scores(record, prompts, contexts)
            records[key] = _joined_record(records[key], record) if key in records else record
            ours.prompts[key] = _joined_prompts(ours.prompts.get(key, []), prompts)
        ours.catalog.cells = list(records.values())

    def _add_scores(self, other: Contents) -> None:
        ours, place = self.contents, [*CellKey._fields, "prompt", "fingerprint"]
        ours.exact = pl.concat(
            [ours.exact, other.exact.join(ours.exact, [*place, "role"], how="anti")]
        )
        current = {
            (*cell, p.number, p.exact_fingerprint, p.role)
            for cell, its in ours.prompts.items()
            for p in its
        }
        rows = ours.exact.select(*place, "role").iter_rows()
        ours.exact = ours.exact.filter(
            pl.Series([row in current for row in rows], dtype=pl.Boolean)
        )
        # Two draws may give one line, so copies cannot be told apart. Lines are free: the longer set stays.
        lines = pl.concat([ours.lines.with_columns(side=0), other.lines.with_columns(side=1)])
        sizes = lines.group_by(*place, "side").len().sort("len", "side", descending=[True, False])
        longer = sizes.unique(place, keep="first")
        ours.lines = lines.join(longer, [*place, "side"], how="semi").drop("side")


def _have_moved(held: list[Prompt], incoming: list[Prompt]) -> bool:
    """Return whether two sides of an imported cell disagree on where its questions stand."""
    places = {(prompt.imported_as, prompt.question) for prompt in (*held, *incoming)}
    ids, questions = zip(*places, strict=True)
    return len(set(ids)) < len(places) or len(set(questions)) < len(places)


def _matching(held: list[Prompt], incoming: list[Prompt]) -> Matching:
    """Two different questions that both count never share a prompt."""
    in_order = [sorted(side, key=lambda prompt: prompt.retired) for side in (held, incoming)]
    matching = Matching(*in_order)
    matching.pair_singly([p for p in held if p.retired], [p for p in incoming if not p.retired])
    matching.pair_singly(in_order[0], [prompt for prompt in incoming if prompt.retired])
    return matching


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
        has_copied_choices=own.has_copied_choices or other.has_copied_choices,
        default_sampling=other.default_sampling
        if own.default_sampling is None
        else own.default_sampling,
    )


def _joined_prompts(held: list[Prompt], incoming: list[Prompt]) -> list[Prompt]:
    """`incoming` are renumbered. A prompt that both have stays in the question that is listed."""
    staying = {prompt.key: prompt for prompt in held}
    added = []
    for prompt in incoming:
        own = staying.get(prompt.key)
        if own is None or (own.retired and not prompt.retired):
            staying.pop(prompt.key, None)
            added.append(prompt)
            continue
        own.messages = own.messages or prompt.messages
        if not prompt.retired:
            own.planned = own.planned or prompt.planned
        if own.question_id == prompt.question_id:
            own.exact_fingerprint = own.exact_fingerprint or prompt.exact_fingerprint
    counting = [prompt for prompt in staying.values() if not prompt.retired]
    later = (
        [prompt for prompt in added if not prompt.retired],
        [prompt for prompt in staying.values() if prompt.retired],
        [prompt for prompt in added if prompt.retired],
    )
    for prompts in later:
        counting += set_apart(prompts, {prompt.question_id for prompt in counting})
    return counting
