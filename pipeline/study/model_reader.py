"""Applying the study's `reader`: a model that labels the replies which the rules cannot.

The reader is a judge, so its replies are bought and stored as any judge's are. Here they become
labels. Whatever labels replies passes the rules' results through `CellReader.relabel`.

A cell is one model, scenario and variant. A role is its Actor or its Mentalizer. A prefill is text
that a reply was made to begin with.
"""

import hashlib
import threading
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.reading.reasoning import answer_part
from pipeline.reading.result import (
    CORRECTED_TO_NONE,
    DECLINED,
    EMPTY,
    OFF_THE_GRID,
    OUT_OF_RANGE,
    ReadResult,
)
from pipeline.study.judge_prompt import JudgePrompt, question_digest
from pipeline.study.reader_prompt import (
    NO_SINGLE_ANSWER,
    NOT_QUOTED,
    READABLE_KINDS,
    UNCLEAR,
    ReaderPrompt,
)
from storage.catalog import CellRecord, JudgeRecord, Reading
from storage.judgements import read_judgements
from storage.prompts import Prompt
from storage.reader import Store

NOT_YET_READ = ReadResult(None, "not yet read")
READER_REASONS = [
    str(result.reason) for result in (NOT_YET_READ, NO_SINGLE_ANSWER, NOT_QUOTED, UNCLEAR)
]
# Of the reasons for no label, those that leave nothing in doubt.
NOT_FOR_READER = tuple(
    result.reason for result in (EMPTY, CORRECTED_TO_NONE, OUT_OF_RANGE, OFF_THE_GRID)
)
CHECKED_SHARE = 0.02  # of the replies that the rules did read, which the reader reads again


class ReaderRequest(NamedTuple):
    """One call to the reader."""

    digest: int
    prompt: str


class _Verdict(NamedTuple):
    text: str
    status: str


def is_for_reader(status: str, by_rules: ReadResult) -> bool:
    """Return whether a reply is whole and has text, but neither a rule nor the user labelled it."""
    return status == "ok" and by_rules.label is None and by_rules.reason not in NOT_FOR_READER


class ModelReader:
    """A store's reader, and all that it has said. Several threads may use it at once."""

    def __init__(self, store: Store, judge: JudgeRecord) -> None:
        self.judge = judge
        self._store = store
        self._lock = threading.Lock()
        self._verdicts: dict[int, _Verdict] | None = None

    @classmethod
    def among(cls, judges: Iterable[JudgeRecord], store: Store) -> "ModelReader | None":
        """Return the reader that is among a store's listed judges, if there is one."""
        return next((cls(store, judge) for judge in judges if judge.is_reader), None)

    def for_cell(
        self, record: CellRecord, prompts: Sequence[Prompt], scenario: Reading
    ) -> "CellReader | None":
        """Return the reader of one cell's replies, or None if it cannot read that cell's."""
        model = self.judge.model_for(record.key.model)
        if model is None or scenario.answer not in READABLE_KINDS:
            return None
        return CellReader(self, JudgePrompt(self.judge, model), record, prompts, scenario)

    @property
    def verdicts(self) -> dict[int, _Verdict]:
        """What it said, by the digest of the request. They are loaded at the first use."""
        with self._lock:
            if self._verdicts is None:
                self._verdicts = self._load_verdicts()
            return self._verdicts

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes whenever its settings do, or it has said more."""
        requests = np.sort(np.fromiter(self.verdicts, np.int64))
        return hashlib.sha256(repr(self.judge).encode() + requests.tobytes()).hexdigest()

    def _load_verdicts(self) -> dict[int, _Verdict]:
        verdicts: dict[int, _Verdict] = {}
        question = question_digest(self.judge)
        for rows in read_judgements(self._store.files, ["text", "status"]):
            columns = (rows[name].to_pylist() for name in ("question", "request", "text", "status"))
            for asked, request, text, status in zip(*columns, strict=True):
                if asked == question:
                    verdicts.setdefault(request, _Verdict(text, status))
        for run in self._store.runs():
            for request in run.refused_judgements:
                verdicts.setdefault(request, _Verdict("", "refused"))
        return verdicts


class CellReader:
    """The reader's requests and labels for the replies of one cell."""

    def __init__(
        self,
        reader: ModelReader,
        judge_prompt: JudgePrompt,
        record: CellRecord,
        prompts: Sequence[Prompt],
        scenario: Reading,
    ) -> None:
        self._reader = reader
        self._judge_prompt = judge_prompt
        self._record = record
        self._scenario = scenario
        self._prompts = {prompt.key: prompt for prompt in prompts}
        self._by_options: dict[tuple[str, ...], ReaderPrompt] = {}

    def fingerprint(self) -> tuple[str, list[str | None]]:
        """Return all that its labels depend on, besides the replies and the scenario's settings."""
        return self._reader.fingerprint, [_question(prompt) for prompt in self._prompts.values()]

    def reads(self, role: str) -> bool:
        """Return whether the role's replies each give one answer, and not percentages."""
        return self._scenario.for_role(role, self._record.is_stated).answer in READABLE_KINDS

    def request(self, role: str, number: int, text: str) -> ReaderRequest:
        """Return the call about a stored text that answers the role's prompt of this number."""
        prompt = self._prompts[role, number]
        filled = self._reader_prompt(prompt).fill(_question(prompt), self._reply(text))
        return ReaderRequest(self._judge_prompt.request_digest(filled), filled)

    def label(self, role: str, number: int, text: str) -> ReadResult:
        """Return the reader's label of a reply, its reason for none, or NOT_YET_READ."""
        verdict = self._reader.verdicts.get(self.request(role, number, text).digest)
        if verdict is None:
            return NOT_YET_READ
        reader_prompt = self._reader_prompt(self._prompts[role, number])
        return reader_prompt.read(verdict.text, verdict.status, self._reply(text))

    def relabel(
        self,
        role: str,
        numbers: Sequence[int],
        texts: Sequence[str],
        statuses: Sequence[str],
        by_rules: Sequence[ReadResult],
    ) -> list[ReadResult]:
        """Return the rules' results, with the reader's in place of those that have no label."""
        results = list(by_rules)
        if not self.reads(role):
            return results
        for row, (status, result) in enumerate(zip(statuses, by_rules, strict=True)):
            if is_for_reader(status, result):
                by_reader = self.label(role, numbers[row], texts[row])
                # A refusal stays one, since that hides no answer.
                is_refusal = result == DECLINED and by_reader.label is None
                if by_reader == NOT_YET_READ or not is_refusal:
                    results[row] = by_reader
        return results

    def _reply(self, text: str) -> str:
        return answer_part(self._record.settings.prefill + text).strip()

    def _reader_prompt(self, prompt: Prompt) -> ReaderPrompt:
        options = tuple(prompt.options or ())
        if options not in self._by_options:
            self._by_options[options] = ReaderPrompt(self._scenario.for_item(prompt.options))
        return self._by_options[options]


def _question(prompt: Prompt) -> str | None:
    """Return the prompt's last message, or None if it was imported with no text.

    A placeholder for another reply stays unfilled, so that its answer cannot be taken for this one's.
    """
    return prompt.messages[-1]["content"] if prompt.messages else None
