"""Labelling one cell's replies, a part of the store at a time."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.analysis.labels.coded import TEXT, coded, distinct_rows, plain, spread
from pipeline.reading.answers import OwnReader, read_replies, reader_version
from pipeline.reading.corrections import RULE, Corrections
from pipeline.reading.outcome import CORRECTED_TO_NONE, TRUNCATED, Outcome
from storage.layout import CellKey
from storage.samples import Part, Samples, lookup_table
from storage.schema import CellRecord, Prompt, Reading

COLUMNS = ("status", "text", "reasoned", "served_model", "duration_s", "created_at")  # of samples
SCHEMA = pa.schema(
    dict.fromkeys([*CellKey._fields, "source", "item"], TEXT)
    | dict.fromkeys(["wording", "rotation", "prompt"], pa.int32())
    | {"role": TEXT, "index": pa.int64()}
    | dict.fromkeys(["label", "reason", "rule", "excerpt", "served_model"], TEXT)
    | {"reasoned": pa.bool_(), "duration_s": pa.float32(), "created_at": pa.timestamp("us", "UTC")}
)
_EXCERPT_LENGTH = 300
_OWN_VERSION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()  # it has a rule of its own


@dataclass
class CellReader:
    samples: Samples
    record: CellRecord
    prompts: list[Prompt]
    reading: Reading
    own: OwnReader | None
    corrections: Corrections

    def __post_init__(self) -> None:
        prompts = sorted(self.prompts, key=lambda prompt: prompt.key)
        self._options = {prompt.key: prompt.options for prompt in prompts if prompt.options}
        self._places = {
            "item": pa.array([prompt.item for prompt in prompts], pa.string()).dictionary_encode(),
            "wording": pa.array([prompt.wording for prompt in prompts], pa.int32()),
            "rotation": pa.array([prompt.rotation for prompt in prompts], pa.int32()),
        }
        self._rows_of_places = {
            role: lookup_table({p.number: n for n, p in enumerate(prompts) if p.role == role}, -1)
            for role in self.record.roles
        }
        keys = [getattr(self.reading, name) for name in Reading.__struct_fields__]
        prefill, corrected = self.record.settings.prefill, self.corrections.outcomes
        inputs = (
            keys,
            self.record.is_stated,
            [(p.key, p.item, p.wording, p.rotation, p.options) for p in prompts],
            prefill,
            corrected,
            reader_version(),
            _OWN_VERSION,
        )
        self._digest = hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()

    def fingerprint(self, part: Part, thinks: bool | None = None) -> str | None:
        """Changes with what its labels depend on. That is seldom whether the cell `thinks`."""
        whole = hashlib.sha256(f"{self._digest} {thinks} {part.stamp}".encode())
        return None if self.own else whole.hexdigest()[:32]

    def read(self, part: Part) -> tuple[str | None, pa.Table]:
        """With its fingerprint."""
        pieces = [self._labelled(part.role, rows) for rows in part.read(COLUMNS) if len(rows)]
        thinks = self.thinks if any(depends for depends, _ in pieces) else None
        rows = pa.concat_tables([rows for _, rows in pieces] or [SCHEMA.empty_table()])
        return self.fingerprint(part, thinks), rows

    def labelled(self, role: str, replies: pa.Table) -> pa.Table:
        """A row for each, in their order."""
        return self._labelled(role, replies)[1]

    @cached_property
    def thinks(self) -> bool:
        """Whether most of the cell's finished replies reason."""
        finished = reasoned = 0
        for rows in self.samples.read(self.record.key, ["status", "reasoned"]):
            flags = pl.DataFrame(plain(rows)).filter(status="ok")["reasoned"]
            finished, reasoned = finished + len(flags), reasoned + int(flags.sum())
        return 2 * reasoned > finished

    def _labelled(self, role: str, replies: pa.Table) -> tuple[bool, pa.Table]:
        """With whether that depended on the cell's thinking."""
        keys = ["text", "status", "reasoned", *(["prompt"] if self._options else [])]
        firsts, alike = distinct_rows(replies, keys)
        distinct = pl.DataFrame(plain(replies.select(keys).take(firsts)))
        texts, statuses = distinct["text"].to_list(), distinct["status"].to_list()
        numbers = distinct["prompt"].to_list() if self._options else []
        options = [self._options.get((role, number)) for number in numbers]
        prefill, corrected = self.record.settings.prefill, self.corrections.outcomes
        outcomes = read_replies(
            texts,
            statuses,
            self.reading.for_role(role, self.record.is_stated),
            prefill,
            self.own,
            corrected,
            options,
        )
        # A server may open the thinking block in the prompt, where we cannot see it. Then a reply
        # cut off while thinking looks like plain text, and its drafts like answers.
        unreasoned = (distinct["status"] == "truncated") & ~distinct["reasoned"]
        doubtful = [row for row in unreasoned.arg_true() if _is_read(outcomes[row])]
        for row in doubtful if doubtful and self.thinks else ():
            outcomes[row] = TRUNCATED

        columns = {name: replies[name] for name in ("prompt", "index", *COLUMNS[2:])}
        columns["served_model"] = coded(replies["served_model"]).cast(TEXT)
        for place, name in enumerate(Outcome._fields):
            columns[name] = spread(list(map(itemgetter(place), outcomes)), alike)
        excerpts = [
            text[:_EXCERPT_LENGTH] if outcome.label is None else None
            for text, outcome in zip(texts, outcomes, strict=True)
        ]
        columns["excerpt"] = spread(excerpts, alike)
        zeros = pa.array(np.zeros(len(replies), np.int32))
        for name, value in (self.record.key._asdict() | {"role": role}).items():
            columns[name] = pa.DictionaryArray.from_arrays(zeros, pa.array([value]), safe=False)
        source = self.record.imports[role].source if role in self.record.imports else None
        columns["source"] = spread([source], zeros)
        rows = self._rows_of_places[role][replies["prompt"].to_numpy()]
        columns |= {name: values.take(rows) for name, values in self._places.items()}
        return bool(doubtful), pa.table([columns[name] for name in SCHEMA.names], schema=SCHEMA)


def _is_read(outcome: Outcome) -> bool:
    """By our rules or the user's reader, and as something other than cut off."""
    return outcome.rule != RULE and outcome not in (CORRECTED_TO_NONE, TRUNCATED)
