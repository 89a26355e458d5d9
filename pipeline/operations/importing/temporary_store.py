"""Checks each imported reply against its scenario, and builds a temporary store out of them.

A cell is one model, scenario and variant. Within a cell, each item and wording (a prompt group) has a
prompt number. A scenario's `ImportRules` say what a valid answer is, and which items it has. A
reply may be a "ready label", which is an answer that needs no reading. Every fault raises a
ValueError that names the row.

A role is the Actor, who chooses, or the Mentalizer, who predicts that choice. An open answer is one
that is read as free text (`answer: text`). An item is one case of a scenario, and a wording is one
way of phrasing its prompt.
"""

import hashlib
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import msgspec
import pyarrow as pa

from pipeline.config.fields import normalize_name, suggestion
from pipeline.operations.importing.replies import ImportedReply, ReplyFile
from pipeline.reading.corrections import wanted_label
from pipeline.reading.reader import ReplyReader
from pipeline.study.file.for_import import ImportRules
from pipeline.study.plan.planner import MAX_CELLS, MAX_PROMPTS
from storage import layout, schema
from storage.catalog import (
    IMPORTED,
    ROLES,
    Catalog,
    CellRecord,
    Import,
    Reading,
    ScenarioRecord,
    Settings,
)
from storage.layout import CellKey
from storage.prompts import Prompt, PromptGroupKey, PromptKey, Prompts, first_turn, imported_id
from storage.writer import Writer

# Replies are written in batches of at most about this size, so that memory stays bounded.
_MAX_BATCH_ROWS = 20_000
_MAX_BATCH_CHARACTERS = 4 * 1024 * 1024
_MAX_ITEMS_SUGGESTED_FROM = 1000  # How many items a "did you mean" searches.

_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0")
_THOUSANDS_OR_DECIMAL_COMMA = re.compile(r"-?\d{1,3},\d{3}")

# A sample's values for the columns below, in their order. The store's other columns are null.
_SampleRow = tuple[object, ...]
_SAMPLE_ROW_COLUMNS = [
    *CellKey._fields,
    *("role", "prompt", "index", "status", "text", "reasoning", "reasoned"),
]


@dataclass
class _OpenAnswerForms:
    """Which forms one role's open answers take, to detect whole numbers that were saved as 7.0."""

    has_empty: bool = False  # Some answer is empty.
    has_whole_float: bool = False  # Some answer is written like 7.0.
    has_other: bool = False  # Some answer is neither.

    def add(self, text: str) -> None:
        if not text:
            self.has_empty = True
        elif _WHOLE_FLOAT.fullmatch(text):
            self.has_whole_float = True
        else:
            self.has_other = True


@dataclass
class _ImportedCell:
    """What has been seen so far of one cell's replies."""

    rules: ImportRules
    is_stated: bool  # The Mentalizer states a percentage for each option.
    prompt_numbers: dict[PromptGroupKey, int] = field(default_factory=dict)
    reply_counts: Counter[PromptKey] = field(default_factory=Counter)
    prompt_texts: dict[PromptKey, str] = field(default_factory=dict)  # Those that the file gives.
    # By role, the sum of its replies' hashes, by which a later import of the same replies is
    # recognised. A sum does not depend on the order of the rows.
    digests: Counter[str] = field(default_factory=Counter)
    forms_by_role: dict[str, _OpenAnswerForms] = field(
        default_factory=lambda: defaultdict(_OpenAnswerForms)
    )

    @property
    def roles(self) -> list[str]:
        """Return the cell's roles."""
        return self.rules.roles


class TemporaryStoreBuilder:
    """Writes one file's replies as samples, and then gives the prompts and catalog that they need.

    `rules` are by scenario. If unknown scenarios are allowed, they are read as open text. In the
    `stated_variants`, the Mentalizer states percentages. `notes` gathers sentences for the user.
    """

    def __init__(
        self,
        path: Path,
        rules: dict[str, ImportRules],
        *,
        stated_variants: set[str],
        allows_unknown_scenarios: bool,
    ) -> None:
        self._path = path
        self._rules = dict(rules)
        self._stated_variants = stated_variants
        self._allows_unknown_scenarios = allows_unknown_scenarios
        self._unknown_scenarios: set[str] = set()
        self._cells: dict[CellKey, _ImportedCell] = {}
        # The first spelling of each name, by its kind (such as "model") and its caseless form.
        self._spellings: dict[tuple[str, str], str] = {}
        self._scenario_has_items: dict[str, bool] = {}
        self._prompt_count = 0
        self.notes: list[str] = []

    def write_replies(self, replies: ReplyFile, writer: Writer) -> None:
        """Check each reply in the file, and write it to the store as a sample."""
        batch: list[_SampleRow] = []
        batch_characters = 0
        for reply in replies:
            batch.append(self._add_reply(reply))
            batch_characters += len(reply.text) + len(reply.reasoning)
            if len(batch) >= _MAX_BATCH_ROWS or batch_characters >= _MAX_BATCH_CHARACTERS:
                _write_samples(writer, batch)
                batch = []
                batch_characters = 0
        if not self._cells:
            raise ValueError(f"{self._path} has no rows below its header")
        self.notes += replies.notes
        self._check_whole_floats()
        if batch:
            _write_samples(writer, batch)

    def prompts(self) -> Prompts:
        """Return a prompt for each role of each item and wording that had a reply."""
        prompts: Prompts = {key: [] for key in self._cells}
        for key, cell in self._cells.items():
            for group_key, number in cell.prompt_numbers.items():
                options = _item_options(cell.rules, group_key.item)
                for role in cell.roles:
                    text = cell.prompt_texts.get((role, number))
                    messages = first_turn(None, text) if text else []
                    prompt = Prompt(
                        role, number, messages, group_key.item, group_key.wording, options=options
                    )
                    # The text may be unknown, so the id is made from the item and wording.
                    prompt.question_id = prompt.imported_as = imported_id(group_key)
                    prompts[key].append(prompt)
        return prompts

    def catalog(self) -> Catalog:
        """Return a catalog of the imported cells and their scenarios."""
        catalog = Catalog(name=self._path.stem, created=datetime.now(UTC).isoformat())
        for key, cell in self._cells.items():
            imports = {
                role: Import(source=self._path.name, digest=f"{digest:x}")
                for role, digest in cell.digests.items()
            }
            record = CellRecord(
                key,
                Settings(IMPORTED, key.model),
                cell.roles,
                samples=0,  # No sweep is to draw any.
                imports=imports,
                experiment={"stated": True} if cell.is_stated else {},
            )
            catalog.cells.append(record)
            catalog.scenarios[key.scenario] = cell.rules.scenario
        return catalog

    def _add_reply(self, reply: ImportedReply) -> _SampleRow:
        """Check a reply, count it in its cell, and return its row for the store."""
        cell = self._cells.get(reply.cell)
        if cell is None:
            cell = self._add_cell(reply)
        number = cell.prompt_numbers.get(reply.group_key)
        if number is None:
            number = self._add_prompt_number(cell, reply)
        prompt_key = (reply.role, number)

        if reply.role not in cell.roles:
            raise ValueError(
                f"{reply.place}: {reply.cell.scenario} has only an actor; remove this row, or give "
                "the scenario a `mentalizer`"
            )
        if reply.prompt and prompt_key not in cell.prompt_texts:
            cell.prompt_texts[prompt_key] = reply.prompt
        if reply.prompt and reply.prompt != cell.prompt_texts[prompt_key]:
            raise ValueError(
                f"{reply.place}: its `input` is not that of earlier rows, and answers to different "
                "prompts are not one distribution. Tell them apart, as with --columns item=id, or "
                "pool them with --columns input="
            )
        reply = _normalize_number(reply, cell.rules)
        if cell.rules.scenario.answer == "text":
            cell.forms_by_role[reply.role].add(reply.text)
        if reply.status == schema.LABELLED_STATUS:
            _check_ready_label(reply, cell)

        cell.digests[reply.role] += _reply_hash(reply)
        index = cell.reply_counts[prompt_key]
        cell.reply_counts[prompt_key] = index + 1
        return (
            *reply.cell,
            reply.role,
            number,
            index,
            reply.status,
            reply.text,
            reply.reasoning or None,
            bool(reply.reasoning),
        )

    def _add_cell(self, reply: ImportedReply) -> _ImportedCell:
        """Check and start recording a new cell, given the first reply in it."""
        if len(self._cells) >= MAX_CELLS:
            raise ValueError(
                f"{reply.place}: there are over {MAX_CELLS:,} cells, the limit; check the columns"
            )
        self._check_names(reply)
        scenario = reply.cell.scenario
        if scenario not in self._rules:
            self._add_unknown_scenario(reply)
        rules = self._rules[scenario]
        is_stated = reply.cell.variant in self._stated_variants
        if is_stated and rules.scenario.answer != "choice":
            raise ValueError(
                f"{reply.place}: {reply.cell.variant} states percentages, and {scenario} has no "
                "options"
            )
        self._cells[reply.cell] = _ImportedCell(rules, is_stated)
        return self._cells[reply.cell]

    def _check_names(self, reply: ImportedReply) -> None:
        """Check that the model, scenario and variant are valid names, each spelt only one way."""
        for kind, name in reply.cell._asdict().items():
            try:
                layout.check_name(name)
            except ValueError as error:
                raise ValueError(f"{reply.place}: `{kind}`: {error}") from None
            first_spelling = self._spellings.setdefault((kind, normalize_name(name)), name)
            if name != first_spelling:
                raise ValueError(
                    f"{reply.place}: the {kind} `{name}` was written `{first_spelling}` above; "
                    "use one"
                )

    def _add_unknown_scenario(self, reply: ImportedReply) -> None:
        """Read the reply's scenario as open text, or refuse it if that is not allowed."""
        scenario = reply.cell.scenario
        if not self._allows_unknown_scenarios:
            advice = suggestion(scenario, list(self._rules))
            raise ValueError(f"{reply.place}: the study has no scenario `{scenario}`; {advice}")
        self.notes.append(
            f"No study has the scenario {scenario}, so it is read as `answer: text`, which ignores "
            "case. To change that, drop it and import it with --study."
        )
        self._unknown_scenarios.add(scenario)
        # Its `items` are None, which allows any item.
        self._rules[scenario] = ImportRules(ScenarioRecord("text"), None, list(ROLES))

    def _add_prompt_number(self, cell: _ImportedCell, reply: ImportedReply) -> int:
        """Check an item and wording that is new to the cell, and return the number that it gets."""
        self._prompt_count += 1
        if self._prompt_count > MAX_PROMPTS:
            raise ValueError(
                f"{reply.place}: there are over {MAX_PROMPTS:,} prompts, the limit; check `item`"
            )
        self._check_item(reply, cell.rules)
        number = len(cell.prompt_numbers)
        cell.prompt_numbers[reply.group_key] = number
        return number

    def _check_item(self, reply: ImportedReply, rules: ImportRules) -> None:
        """Check that the reply names one of its scenario's items, or no item if it has none.

        The first call for a scenario records whether it has items.
        """
        scenario = reply.cell.scenario
        item = reply.group_key.item
        if scenario not in self._scenario_has_items:
            if rules.items is None:  # Any items are allowed, so the scenario's first row decides.
                self._scenario_has_items[scenario] = item is not None
            else:  # A scenario without items has the single item None.
                self._scenario_has_items[scenario] = None not in rules.items
        has_items = self._scenario_has_items[scenario]

        if item is None:
            if has_items:
                raise ValueError(
                    f"{reply.place}: {scenario} has items; name this row's in the column `item`"
                )
        elif not has_items:
            raise ValueError(
                f"{reply.place}: {scenario} has no items; empty `item`, or give --columns item="
            )
        elif rules.items is not None and item not in rules.items:
            known_items = [str(known) for known in rules.items][:_MAX_ITEMS_SUGGESTED_FROM]
            advice = suggestion(item, known_items)
            raise ValueError(f"{reply.place}: {scenario} has no item `{item:.200}`; {advice:.300}")

    def _check_whole_floats(self) -> None:
        """Add a note for each role whose open answers are all like 7.0, which never matches a 7.

        Refuse them instead if some are empty and no study or store says how to read the scenario.
        """
        for key, cell in self._cells.items():
            for role, forms in cell.forms_by_role.items():
                if forms.has_other or not forms.has_whole_float:
                    continue
                finding = f"Every {role} answer of {key} is written like 7.0"
                # pandas saves whole numbers in this way when their column has a gap.
                if forms.has_empty and key.scenario in self._unknown_scenarios:
                    raise ValueError(
                        f"{self._path}: {finding}, which may stand for 7. Give a --study in which "
                        f"{key.scenario} has `answer: number`, or `answer: text` to keep the .0"
                    )
                self.notes.append(
                    f"{finding}. As text that is not the answer 7; `answer: number` makes it so."
                )


def _item_options(rules: ImportRules, item: str | None) -> list[str] | None:
    """Return the item's own options, or None if it has only the scenario's."""
    return None if rules.items is None else rules.items.get(item)


def _normalize_number(reply: ImportedReply, rules: ImportRules) -> ImportedReply:
    """Return the reply with 7.0 written as 7 where those are one answer. Refuse an ambiguous 1,250.

    pandas saves 7 as 7.0, and a spreadsheet in much of the world saves 1.25 as 1,250.
    """
    scenario = rules.scenario
    if scenario.answer not in ("number", "choice"):
        return reply  # In an open answer, such as a version, 3.0 is not 3.
    if (
        scenario.answer == "number"
        and reply.may_use_decimal_commas
        and _THOUSANDS_OR_DECIMAL_COMMA.fullmatch(reply.text)
    ):
        raise ValueError(
            f"{reply.place}: {reply.text} is ambiguous; write it with no comma, and a point for "
            "decimals"
        )
    whole_float = _WHOLE_FLOAT.fullmatch(reply.text)
    if whole_float is None:
        return reply
    options = _item_options(rules, reply.group_key.item) or scenario.options
    is_alias = any(reply.text in aliases for aliases in scenario.aliases.values())
    if reply.text in options or is_alias:
        return reply
    return reply._replace(text=whole_float[1])


def _check_ready_label(reply: ImportedReply, cell: _ImportedCell) -> None:
    """Raise ValueError unless the reply's text is a valid answer to its item."""
    scenario = cell.rules.scenario
    # `for_role` returns other rules exactly when the role answers with code or percentages.
    if scenario.for_role(reply.role, cell.is_stated) is not scenario:
        raise ValueError(f"{reply.place}: code and percentages are read from `text`; import that")
    reading = scenario.for_item(_item_options(cell.rules, reply.group_key.item))
    fault = _label_fault(msgspec.json.encode(reading), reply.text)
    if fault is not None:
        raise ValueError(f"{reply.place}: {fault}, or leave it empty for no answer")


@lru_cache(maxsize=4096)
def _label_fault(reading_json: bytes, label: str) -> str | None:
    """Return what is wrong with a label, or None. The rules are JSON so as to be hashable."""
    reading, reader = _decode_reader(reading_json)
    outcome = reader.kind.label_from_user(label)
    if outcome.label is not None:
        return None
    return f"the label {label!r:.80} is {outcome.reason}. Write {wanted_label(reading):.300}"


@lru_cache(maxsize=64)
def _decode_reader(reading_json: bytes) -> tuple[Reading, ReplyReader]:
    """Return the reading rules in this JSON, and a reader that follows them."""
    reading = msgspec.json.decode(reading_json, type=Reading)
    return reading, ReplyReader(reading)


def _reply_hash(reply: ImportedReply) -> int:
    """Return a hash of the reply. Stores keep sums of these, so the recipe must not change."""
    identity = repr((*reply.group_key, reply.status, reply.text)).encode()
    return int.from_bytes(hashlib.blake2b(identity, digest_size=16).digest())


def _write_samples(writer: Writer, rows: list[_SampleRow]) -> None:
    """Append a batch of one or more samples to the store's journal, which is its write-ahead log."""
    values_by_column = dict(zip(_SAMPLE_ROW_COLUMNS, zip(*rows, strict=True), strict=True))
    arrays = []
    for column in schema.JOURNAL:
        if column.name in values_by_column:
            arrays.append(pa.array(values_by_column[column.name], column.type))
        else:
            arrays.append(pa.nulls(len(rows), column.type))
    writer.add(pa.table(arrays, schema=schema.JOURNAL))
    writer.journal()
