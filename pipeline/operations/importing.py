"""Importing a file: its rows go to a temporary store, which is then merged in."""

import hashlib
import os
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from pipeline.config.fields import folded, suggestion
from pipeline.errors import InputError
from pipeline.operations.merge import Added, Merger
from pipeline.operations.reply_rows import ImportOptions, Reply, ReplyRows
from pipeline.reading.corrections import wanted_label
from pipeline.reading.reader import Reader
from pipeline.study.listings import with_additions
from pipeline.study.plan import MAX_CELLS, MAX_PROMPTS
from pipeline.study.readings import Readings, Rules, load_readings
from storage import layout, schema
from storage.contents import Contents
from storage.layout import CellKey
from storage.question_ids import imported_id
from storage.reader import Store
from storage.schema import (
    Catalog,
    CellRecord,
    Import,
    Listing,
    Prompt,
    Question,
    Reading,
    ScenarioRecord,
)
from storage.writer import Writer

_ROWS_AT_ONCE, _CHARACTERS_AT_ONCE = 20_000, 4 << 20
_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0")
_FILLED = [*CellKey._fields, "role", "prompt", "index", "status", "text", "reasoning", "reasoned"]


def import_file(
    file: str | os.PathLike[str],
    out: Store,
    study_source: str | os.PathLike[str] | Mapping[str, Any] | None,
    options: ImportOptions,
) -> Added:
    """The study says how its scenarios are read, unless the store has sampled them."""
    path = Path(file).expanduser()
    study = None if study_source is None else load_readings(study_source)
    held = Contents.of(out) if out.exists() else None
    rules, notes = _rules_for(held, study)
    stated = (
        {record.key.variant for record in held.catalog.cells if record.is_stated} if held else set()
    )
    intake = _Intake(path, rules, stated | (study.stated if study else set()), study is None)
    with tempfile.TemporaryDirectory(prefix="mindread-import-") as folder:
        with Writer(source := Store(folder)) as draft:
            try:
                intake.take(ReplyRows(path, options), draft)
            except ValueError as error:
                raise InputError(f"{str(error).rstrip('.')}. Nothing was imported.") from None
            draft.save_prompts(intake.prompts())
            draft.save_catalog(catalog := intake.catalog(study, held))
        with Writer(out) as writer:
            merger = Merger({path.name: source}, out)
            if study:  # as after a sweep, the latest aliases and filler hold
                merger.union.contents.catalog.scenarios |= catalog.scenarios
                merger.union.notes.clear()
                _list_contrasts(merger.union.contents.catalog, study.file_name, catalog.contrasts)
            with writer.changing() as change:
                added = merger.stage(writer, change)
    added.notes += [*(notes[name] for name in catalog.scenarios if name in notes), *intake.notes]
    return added


def _list_contrasts(catalog: Catalog, file_name: str, contrasts: list[schema.Contrast]) -> None:
    if contrasts:
        listing = catalog.listings.get(file_name, Listing())
        catalog.listings[file_name] = with_additions(listing, contrasts=contrasts)


def _rules_for(
    store: Contents | None, study: Readings | None
) -> tuple[dict[str, Rules], dict[str, str]]:
    """By scenario, with a note on each that the two read differently."""
    rules = dict(study.rules) if study else {}
    notes: dict[str, str] = {}
    if store is None:
        return rules, notes
    items: dict[str, dict[str | None, list[str] | None]] = defaultdict(dict)
    sampled = {record.key.scenario for record in store.catalog.cells if not record.imports}
    held = [(cell.scenario, p) for cell, prompts in store.prompts.items() for p in prompts]
    current = {scenario for scenario, prompt in held if not prompt.retired}
    for scenario, prompt in held:
        if not (prompt.retired and scenario in current):
            items[scenario][prompt.item] = prompt.options
    for name, known in items.items():
        own, given = store.catalog.scenarios[name], rules.get(name)
        if given and given.scenario != own:
            whose = (
                "the store's keys, which only a sweep changes"
                if name in sampled
                else "the study's keys"
            )
            notes[name] = (
                f"The study and the store read {name} differently. All its cells use {whose}."
            )
        if name in sampled:
            rules[name] = Rules(own, (given.items or {} if given else {}) | known)
        elif given is None or given.items is None:  # another file may well bring other items
            rules[name] = Rules(
                given.scenario if given else own, known if any(known.values()) else None
            )
    return rules, notes


@dataclass
class _Cell:
    rules: Rules
    is_stated: bool
    numbers: dict[Question, int] = field(default_factory=dict)
    counts: Counter[tuple[str, int]] = field(default_factory=Counter)  # by role and prompt
    asked: dict[tuple[str, int], str] = field(default_factory=dict)  # likewise
    digests: Counter[str] = field(default_factory=Counter)  # by role: a sum, so order is nothing
    # By role, how many open answers are empty, are like 7.0, or are anything else.
    forms: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    @property
    def roles(self) -> list[str]:
        return ["actor"] if self.rules.scenario.payoffs else ["actor", "mentalizer"]


class _Intake:
    """Checks each row, and gathers what the catalog needs."""

    def __init__(
        self, path: Path, rules: dict[str, Rules], stated: set[str], takes_any_scenario: bool
    ) -> None:
        """`stated` are the variants whose Mentalizer gives percentages."""
        self._stated = stated
        self._path = path
        self._rules = rules
        self._takes_any_scenario = takes_any_scenario
        self._cells: dict[CellKey, _Cell] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._has_items: dict[str, bool] = {}
        self._prompts = 0
        self._read_as_text_by_default: set[str] = set()
        self.notes: list[str] = []

    def take(self, replies: ReplyRows, draft: Writer) -> None:
        rows, characters = [], 0
        for reply in replies:
            rows.append(self._row(reply))
            characters += len(reply.text) + len(reply.reasoning)
            if len(rows) >= _ROWS_AT_ONCE or characters >= _CHARACTERS_AT_ONCE:
                _journal(draft, rows)
                rows, characters = [], 0
        if not self._cells:
            raise ValueError(f"{self._path} has no rows below its header")
        self.notes += replies.notes
        self._check_whole_floats()
        _journal(draft, rows)

    def _check_whole_floats(self) -> None:
        """Point out open answers that are all like 7.0, since they would never match a 7."""
        for key, cell in self._cells.items():
            for role, forms in cell.forms.items():
                if forms["other"] or not forms["float"]:
                    continue
                found = f"Every {role} answer of {key} is written like 7.0"
                # pandas saves whole numbers in this way when their column has a gap.
                if forms["empty"] and key.scenario in self._read_as_text_by_default:
                    raise ValueError(
                        f"{self._path}: {found}, which may stand for 7. Give a --study in which "
                        f"{key.scenario} has `answer: number`, or `answer: text` to keep the .0"
                    )
                self.notes.append(
                    f"{found}. As text that is not the answer 7; `answer: number` makes it so."
                )

    def prompts(self) -> schema.Prompts:
        prompts: schema.Prompts = {key: [] for key in self._cells}
        for key, cell in self._cells.items():
            for question, number in cell.numbers.items():
                options = (cell.rules.items or {}).get(question.item)
                for role in cell.roles:
                    asked = cell.asked.get((role, number))
                    messages = schema.opening(None, asked) if asked else []
                    prompt = Prompt(role, number, messages, *question, options=options)
                    prompt.question_id = prompt.imported_as = imported_id(question)
                    prompts[key].append(prompt)
        return prompts

    def catalog(self, study: Readings | None, held: Contents | None) -> Catalog:
        catalog = Catalog(name=self._path.stem, created=datetime.now(UTC).isoformat())
        for key, cell in self._cells.items():
            imports = {role: Import(self._path.name, f"{n:x}") for role, n in cell.digests.items()}
            settings = schema.Settings(schema.IMPORTED, key.model)
            experiment = {"stated": True} if cell.is_stated else {}
            catalog.cells.append(
                CellRecord(key, settings, cell.roles, 0, imports=imports, experiment=experiment)
            )
            catalog.scenarios[key.scenario] = cell.rules.scenario
        if study:
            catalog.contrasts = study.contrasts_among(
                [*self._cells, *(held.prompts if held else ())]
            )
        return catalog

    def _row(self, reply: Reply) -> tuple[object, ...]:
        cell = self._cells.get(reply.cell) or self._new_cell(reply)
        if (number := cell.numbers.get(reply.question)) is None:
            number = self._new_question(cell, reply)
        if reply.role not in cell.roles:
            raise ValueError(
                f"{reply.place}: {reply.cell.scenario} is a game, which has only an actor"
            )
        if reply.asked and cell.asked.setdefault((reply.role, number), reply.asked) != reply.asked:
            raise ValueError(
                f"{reply.place}: its `input` is not that of earlier rows, and answers to different "
                "prompts are not one distribution. Tell them apart, as with --columns item=id, or "
                "pool them with --columns input="
            )
        reply = _with_plain_number(reply, cell.rules)
        if cell.rules.scenario.answer == "text":
            cell.forms[reply.role][_form_of(reply.text)] += 1
        if reply.status == schema.READY_LABEL:
            if cell.rules.scenario.for_role(reply.role, cell.is_stated) is not cell.rules.scenario:
                raise ValueError(
                    f"{reply.place}: code and percentages are read from `text`; import that"
                )
            _check_label(reply, cell.rules)
        known_by = repr((*reply.question, reply.status, reply.text)).encode()
        cell.digests[reply.role] += int.from_bytes(
            hashlib.blake2b(known_by, digest_size=16).digest()
        )
        cell.counts[reply.role, number] = (index := cell.counts[reply.role, number]) + 1
        reasoning = (reply.reasoning or None, bool(reply.reasoning))
        return (*reply.cell, reply.role, number, index, reply.status, reply.text, *reasoning)

    def _new_cell(self, reply: Reply) -> _Cell:
        if len(self._cells) >= MAX_CELLS:
            raise ValueError(
                f"{reply.place}: there are over {MAX_CELLS:,} cells, the limit; check the columns"
            )
        for kind, name in reply.cell._asdict().items():
            try:
                layout.check_name(name)
            except ValueError as error:
                raise ValueError(f"{reply.place}: `{kind}`: {error}") from None
            if (other := self._names.setdefault((kind, folded(name)), name)) != name:
                raise ValueError(
                    f"{reply.place}: the {kind} `{name}` was written `{other}` above; use one"
                )
        if (scenario := reply.cell.scenario) not in self._rules:
            self._rules[scenario] = self._rules_for_new(reply)
        if (is_stated := reply.cell.variant in self._stated) and self._rules[
            scenario
        ].scenario.answer != "choice":
            raise ValueError(
                f"{reply.place}: {reply.cell.variant} states percentages, and {scenario} has no options"
            )
        return self._cells.setdefault(reply.cell, _Cell(self._rules[scenario], is_stated))

    def _rules_for_new(self, reply: Reply) -> Rules:
        scenario = reply.cell.scenario
        if not self._takes_any_scenario:
            known = suggestion(scenario, list(self._rules))
            raise ValueError(f"{reply.place}: the study has no scenario `{scenario}`; {known}")
        self.notes.append(
            f"No study has the scenario {scenario}, so it is read as `answer: text`, which ignores "
            "case. To change that, drop it and import it with --study."
        )
        self._read_as_text_by_default.add(scenario)
        return Rules(ScenarioRecord("text"), None)

    def _new_question(self, cell: _Cell, reply: Reply) -> int:
        item = reply.question.item
        items = cell.rules.items
        scenario = reply.cell.scenario
        self._prompts += 1
        if self._prompts > MAX_PROMPTS:
            raise ValueError(
                f"{reply.place}: there are over {MAX_PROMPTS:,} prompts, the limit; check `item`"
            )
        has_items = self._has_items.setdefault(
            scenario, item is not None if items is None else None not in items
        )
        if item is None and has_items:
            raise ValueError(
                f"{reply.place}: {scenario} has items; name this row's in the column `item`"
            )
        if item is not None and not has_items:
            raise ValueError(
                f"{reply.place}: {scenario} has no items; empty `item`, or give --columns item="
            )
        if item is not None and items is not None and item not in items:
            known = suggestion(item, [str(one) for one in items][:1000])
            raise ValueError(f"{reply.place}: {scenario} has no item `{item:.200}`; {known:.300}")
        return cell.numbers.setdefault(reply.question, len(cell.numbers))


def _with_plain_number(reply: Reply, rules: Rules) -> Reply:
    """pandas saves 7 as 7.0, and a spreadsheet in much of the world 1.25 as 1,250."""
    kind, options = rules.scenario.answer, (rules.items or {}).get(reply.question.item)
    if (
        kind == "number"
        and reply.may_use_decimal_commas
        and re.fullmatch(r"-?\d{1,3},\d{3}", reply.text)
    ):
        raise ValueError(
            f"{reply.place}: {reply.text} is ambiguous; write it with no comma, and a point for decimals"
        )
    whole = _WHOLE_FLOAT.fullmatch(reply.text)
    if not whole or kind not in ("number", "choice"):
        return reply  # In an open answer, such as a version, 3.0 is not 3.
    aliases = [alias for spellings in rules.scenario.aliases.values() for alias in spellings]
    if reply.text in (*(options or rules.scenario.options), *aliases):
        return reply
    return reply._replace(text=whole[1])


def _form_of(text: str) -> str:
    if not text:
        return "empty"
    return "float" if _WHOLE_FLOAT.fullmatch(text) else "other"


def _check_label(reply: Reply, rules: Rules) -> None:
    options = (rules.items or {}).get(reply.question.item)
    reading = msgspec.json.encode(rules.scenario.for_item(options))
    if fault := _fault_in(reading, reply.text):
        raise ValueError(f"{reply.place}: {fault}, or leave it empty for no answer")


@lru_cache(maxsize=4096)
def _fault_in(reading: bytes, label: str) -> str | None:
    scenario, reader = _reader(reading)
    if (outcome := reader.kind.given(label)).label is not None:
        return None
    return f"the label {label!r:.80} is {outcome.reason}. Write {wanted_label(scenario):.300}"


@lru_cache(maxsize=64)
def _reader(reading: bytes) -> tuple[Reading, Reader]:
    return (scenario := msgspec.json.decode(reading, type=Reading)), Reader(scenario)


def _journal(draft: Writer, rows: list[tuple[object, ...]]) -> None:
    filled = dict(zip(_FILLED, zip(*rows, strict=True), strict=True)) if rows else {}
    columns = [
        pa.array(filled[field.name], field.type)
        if field.name in filled
        else pa.nulls(len(rows), field.type)
        for field in schema.JOURNAL
    ]
    draft.add(pa.table(columns, schema=schema.JOURNAL))
    draft.journal()
