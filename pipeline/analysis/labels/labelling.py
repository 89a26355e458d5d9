"""Turning one cell's stored replies into rows of the `labels` table.

A cell is one model, scenario and variant, and a label is the answer that was read from a reply. The
store yields a cell's replies in parts, each being one file's replies for one role. A part's labels
come with a fingerprint of all that they depend on, so that a later analysis can reuse them.

A role is the Actor, which answers, or the Mentalizer, which guesses that answer. A rotation is one
order in which the options were listed. A prefill is text that the reply was made to start with. A
cell is stated if its Mentalizer gives percentages.
"""

import hashlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.analysis.labels.encoding import (
    DICTIONARY_TEXT,
    decode_dictionaries,
    dictionary_encoded,
    distinct_rows,
    repeat_string,
    take_strings,
    values_at,
)
from pipeline.reading.answers import CustomReader, read_replies, reader_version
from pipeline.reading.corrections import RULE, Corrections, text_key
from pipeline.reading.result import CORRECTED_TO_NONE, TRUNCATED, ReadResult
from pipeline.study.model_reader import CellReader
from pipeline.study.reader_prompt import ReaderPrompt
from pipeline.study.reconcile.view import StoreView
from storage import layout
from storage.catalog import Catalog, CellRecord, Reading
from storage.layout import CellKey
from storage.prompts import Prompt
from storage.samples import Part, Samples, lookup_table

# The columns of the stored samples that labelling reads, besides each sample's prompt and index.
SAMPLE_COLUMNS = ("status", "text", "reasoned", "served_model", "duration_s", "created_at")
_COPIED_COLUMNS = ("prompt", "index", "reasoned", "duration_s", "created_at")

LABELS_SCHEMA = pa.schema(
    [
        *((name, DICTIONARY_TEXT) for name in CellKey._fields),
        ("source", DICTIONARY_TEXT),  # The file that the reply was imported from, if it was.
        ("item", DICTIONARY_TEXT),
        ("wording", pa.int32()),
        ("rotation", pa.int32()),
        ("prompt", pa.int32()),
        ("role", DICTIONARY_TEXT),
        ("index", pa.int64()),
        ("label", DICTIONARY_TEXT),
        ("reason", DICTIONARY_TEXT),  # Why there is no label.
        ("rule", DICTIONARY_TEXT),  # The rule that found the label.
        ("excerpt", DICTIONARY_TEXT),  # The start of a reply that has no label.
        ("served_model", DICTIONARY_TEXT),
        ("reasoned", pa.bool_()),
        ("duration_s", pa.float32()),
        ("created_at", pa.timestamp("us", "UTC")),
    ]
)

_EXCERPT_LENGTH = 300
_FINGERPRINT_LENGTH = 32
_MAX_LISTED_CORRECTIONS = 10

# Cached labels must not outlive a change to the code that made them. `reader_version` covers the
# answer reader. These are the other files that decide a label: this one, with its rule for
# truncated replies; the one that groups equal replies; the one that says how a role is read; and
# the two that apply a model reader.
_LABELLING_SOURCES = (
    __file__,
    inspect.getfile(distinct_rows),
    inspect.getfile(Reading),
    inspect.getfile(CellReader),
    inspect.getfile(ReaderPrompt),
)
_LABELLING_VERSION = hashlib.sha256(
    b"".join(Path(path).read_bytes() for path in _LABELLING_SOURCES)
).hexdigest()


@dataclass
class CellLabeller:
    """Labels the replies of one cell."""

    samples: Samples
    record: CellRecord
    prompts: list[Prompt]
    reading: Reading  # The scenario's settings for reading an answer.
    custom_reader: CustomReader | None  # A user's function from a reply's text to its label.
    corrections: Corrections  # A user's labels for particular replies.
    model_reader: CellReader | None = None  # It labels what the built-in rules cannot.

    @classmethod
    def of(
        cls, view: StoreView, record: CellRecord, custom_reader: CustomReader | None = None
    ) -> "CellLabeller":
        """Return the labeller of a stored cell. A user's function replaces the study's `reader` too."""
        scenario = record.key.scenario
        return cls(
            samples=view.samples,
            record=record,
            prompts=view.prompts[record.key],
            reading=view.catalog.scenarios[scenario],
            custom_reader=custom_reader,
            corrections=view.corrections.get(scenario, Corrections()),
            model_reader=None if custom_reader else view.cell_reader(record),
        )

    def __post_init__(self) -> None:
        prompts = sorted(self.prompts, key=lambda prompt: prompt.key)
        self._options_by_prompt = {p.key: p.options for p in prompts if p.options}
        # Three columns with a row for each prompt, and for each role a map from a prompt's number
        # to its row. Together they give every reply its item, wording and rotation.
        self._items = [prompt.item for prompt in prompts]
        self._wordings = np.array([prompt.wording for prompt in prompts], np.int32)
        self._rotations = np.array([prompt.rotation for prompt in prompts], np.int32)
        self._prompt_rows = {}
        for role in self.record.roles:
            row_by_number = {p.number: row for row, p in enumerate(prompts) if p.role == role}
            # An array indexed by prompt number, with -1 for a number that no prompt has.
            self._prompt_rows[role] = lookup_table(row_by_number, -1)
        self._settings_digest = self._digest_settings(prompts)

    def fingerprint(self, part: Part, mostly_shows_reasoning: bool | None = None) -> str | None:
        """Return a hash of all that the part's labels depend on, or None if they cannot be cached.

        Labels from a custom reader cannot be cached, since its code is unknown. Pass the cell's
        `mostly_shows_reasoning` only for labels that depended on it. Few labels do, and computing it takes a
        pass over the whole cell.
        """
        if self.custom_reader:
            return None
        inputs = f"{self._settings_digest} {mostly_shows_reasoning} {part.cache_key}"
        return hashlib.sha256(inputs.encode()).hexdigest()[:_FINGERPRINT_LENGTH]

    def label_part(self, part: Part) -> tuple[str | None, pa.Table]:
        """Label a part's replies. Return the labels' fingerprint, and their rows."""
        pieces = []
        mostly_shows_reasoning = None
        for replies in part.read(SAMPLE_COLUMNS):
            if len(replies) == 0:
                continue
            rows, depends_on_reasoning = self._label(part.role, replies)
            pieces.append(rows)
            if depends_on_reasoning:
                mostly_shows_reasoning = self.mostly_shows_reasoning
        rows = pa.concat_tables(pieces) if pieces else LABELS_SCHEMA.empty_table()
        return self.fingerprint(part, mostly_shows_reasoning), rows

    def label_replies(self, role: str, replies: pa.Table) -> pa.Table:
        """Return a row of the `labels` table for each of one role's replies, in their order."""
        rows, _ = self._label(role, replies)
        return rows

    @cached_property
    def mostly_shows_reasoning(self) -> bool:
        """Whether most of the cell's finished replies contain reasoning."""
        finished = reasoned = 0
        for rows in self.samples.read(self.record.key, ["status", "reasoned"]):
            finished_replies = pl.DataFrame(decode_dictionaries(rows)).filter(status="ok")
            finished += len(finished_replies)
            reasoned += int(finished_replies["reasoned"].sum())
        return 2 * reasoned > finished

    def _digest_settings(self, prompts: list[Prompt]) -> str:
        """Return a hash of everything but the replies that the cell's rows depend on."""
        inputs = (
            [getattr(self.reading, name) for name in Reading.__struct_fields__],
            self.record.is_stated,
            [(p.key, p.item, p.wording, p.rotation, p.options) for p in prompts],
            self.record.settings.prefill,
            self.corrections.outcomes,
            self.model_reader.fingerprint() if self.model_reader else None,
            reader_version(),
            _LABELLING_VERSION,
        )
        return hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()

    def _label(self, role: str, replies: pa.Table) -> tuple[pa.Table, bool]:
        """Return the replies' rows, and whether any of them depended on `mostly_shows_reasoning`.

        Replies that are equal in all that the reader sees are read only once.
        """
        seen_by_reader = {
            "text": dictionary_encoded(replies["text"]),
            "status": dictionary_encoded(replies["status"]),
            "reasoned": replies["reasoned"],
        }
        # With either of these, the same text may read differently at each prompt.
        if self._options_by_prompt or self.model_reader:
            seen_by_reader["prompt"] = replies["prompt"]
        first_rows, distinct_index = distinct_rows(pa.table(seen_by_reader), list(seen_by_reader))
        texts = values_at(seen_by_reader["text"], first_rows)
        statuses = values_at(seen_by_reader["status"], first_rows)
        options = []
        numbers = values_at(replies["prompt"], first_rows) if "prompt" in seen_by_reader else []
        if self._options_by_prompt:
            options = [self._options_by_prompt.get((role, number)) for number in numbers]
        outcomes = read_replies(
            texts,
            statuses,
            self.reading.for_role(role, self.record.is_stated),
            self.record.settings.prefill,
            self.custom_reader,
            self.corrections.outcomes,
            options,
        )
        if self.model_reader is not None:
            outcomes = self.model_reader.relabel(role, numbers, texts, statuses, outcomes)

        # A server may open the thinking block in the prompt, where we cannot see it. Then a reply
        # that is cut off while thinking looks like plain text, and its drafts look like answers.
        maybe_drafts = []
        if "truncated" in statuses:
            reasoned = values_at(replies["reasoned"], first_rows)
            for row, status in enumerate(statuses):
                is_truncated_plain_text = status == "truncated" and reasoned[row] is False
                if is_truncated_plain_text and _was_read_as_text(outcomes[row]):
                    maybe_drafts.append(row)
        if maybe_drafts and self.mostly_shows_reasoning:
            for row in maybe_drafts:
                outcomes[row] = TRUNCATED

        columns = self._identity_columns(role, replies)
        columns |= _outcome_columns(texts, outcomes, distinct_index)
        rows = pa.table([columns[name] for name in LABELS_SCHEMA.names], schema=LABELS_SCHEMA)
        return rows, bool(maybe_drafts)

    def _identity_columns(self, role: str, replies: pa.Table) -> dict[str, pa.Array]:
        """Return the columns that say which reply a row is, and do not depend on reading it."""
        columns = {name: replies[name] for name in _COPIED_COLUMNS}
        columns["served_model"] = dictionary_encoded(replies["served_model"]).cast(DICTIONARY_TEXT)

        source = self.record.imports[role].source if role in self.record.imports else None
        for name, value in {**self.record.key._asdict(), "role": role, "source": source}.items():
            columns[name] = repeat_string(value, len(replies))

        prompt_rows = self._prompt_rows[role][replies["prompt"].to_numpy()]
        columns["item"] = take_strings(self._items, prompt_rows)
        columns["wording"] = pa.array(self._wordings[prompt_rows])
        columns["rotation"] = pa.array(self._rotations[prompt_rows])
        return columns


def _outcome_columns(
    texts: list[str], outcomes: list[ReadResult], distinct_index: NDArray[np.int64]
) -> dict[str, pa.Array]:
    """Return the label, reason, rule and excerpt of every reply, from those of the distinct ones.

    `distinct_index` gives each reply's position in `texts` and `outcomes`.
    """
    labels = [outcome.label for outcome in outcomes]
    excerpts = [
        text[:_EXCERPT_LENGTH] if label is None else None
        for text, label in zip(texts, labels, strict=True)
    ]
    return {
        "label": take_strings(labels, distinct_index),
        "reason": take_strings([outcome.reason for outcome in outcomes], distinct_index),
        "rule": take_strings([outcome.rule for outcome in outcomes], distinct_index),
        "excerpt": take_strings(excerpts, distinct_index),
    }


def _was_read_as_text(outcome: ReadResult) -> bool:
    """Return whether an outcome came from reading the text, not from a correction or truncation."""
    # `RULE` is the rule of a label that the user gave in the corrections file.
    is_corrected = outcome.rule == RULE or outcome == CORRECTED_TO_NONE
    return not is_corrected and outcome != TRUNCATED


def unmatched_correction_notes(
    samples: Samples, catalog: Catalog, corrections: Mapping[str, Corrections]
) -> dict[str, str]:
    """Return a note for each scenario that has corrections that match no reply.

    A correction is a row of the user's file that gives the label for one reply's text. One that
    matches nothing changes nothing, so the user must be told.
    """
    # By scenario, the row in the file for each text that no reply has matched yet.
    unmatched = {scenario: dict(corrected.rows) for scenario, corrected in corrections.items()}
    for record in catalog.cells:
        row_by_text = unmatched.get(record.key.scenario)
        if not row_by_text:
            continue
        for replies in samples.read(record.key, ["text"]):
            for text in dictionary_encoded(replies["text"]).dictionary.to_pylist():
                row_by_text.pop(text_key(text), None)
                row_by_text.pop(text_key(record.settings.prefill + text), None)
    return {
        scenario: _describe_unmatched(sorted(row_by_text.values()))
        for scenario, row_by_text in unmatched.items()
        if row_by_text
    }


def _describe_unmatched(rows: list[int]) -> str:
    """Return the note that names these rows of the corrections file."""
    listed = ", ".join(map(str, rows[:_MAX_LISTED_CORRECTIONS]))
    if len(rows) > _MAX_LISTED_CORRECTIONS:
        listed += f" and {len(rows) - _MAX_LISTED_CORRECTIONS:,} more"
    noun = "row" if len(rows) == 1 else "rows"
    return (
        f"no reply matches {noun} {listed} of {layout.CORRECTIONS}, "
        "where `text` must be the whole reply"
    )
