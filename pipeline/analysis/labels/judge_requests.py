"""Working out what a judge is asked about each of a cell's stored replies.

A sweep uses this to find the calls that it must make, and an analysis to find their results. Both
get the same `request` digest for a reply, so the store needs no link from a reply to its judgement.

A cell is one model, scenario and variant. A role is the Actor, which answers, or the Mentalizer,
which predicts that answer. A chained prompt quotes an earlier reply, its parent. A prefill is text
that a reply was made to begin with.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.analysis.labels.chained_prompts import filled_messages
from pipeline.analysis.labels.encoding import decode_dictionaries
from pipeline.analysis.labels.labelling import SAMPLE_COLUMNS, CellLabeller
from pipeline.reading.corrections import RULE as CORRECTION_RULE
from pipeline.reading.corrections import Corrections
from pipeline.reading.reasoning import answer_part, split_reasoning
from pipeline.reading.result import EMPTY, UNREAD_STATUSES
from pipeline.study.judge_prompt import JudgePrompt
from pipeline.study.model_reader import CHECKED_SHARE, NOT_FOR_READER, NOT_YET_READ
from pipeline.study.reconcile.view import StoreView
from storage.catalog import CellRecord, JudgeRecord
from storage.journal import identities
from storage.prompts import Message, PromptKey
from storage.samples import lookup_table
from storage.schema import LABELLED_STATUS

# The columns of the samples that a view must be opened for, if any of its judges is to be read.
JUDGED_COLUMNS = (*SAMPLE_COLUMNS, "reasoning")

# Why there is nothing to ask a judge about a reply, besides the reply's own reasons.
NO_REASONING = "no reasoning"
NO_PROMPT = "no prompt"  # it was imported without one
ONLY_A_LABEL = "only a label"  # it was imported as a label, with no text
NO_JUDGE_MODEL = "its model cannot be asked"  # `self`, for a model that the judge's study lacks
UNASKED_REASONS = (NO_REASONING, NO_PROMPT, ONLY_A_LABEL, NO_JUDGE_MODEL)

_CUT_OFF = "[cut off here by the limit on tokens]"
_ROWS_AT_ONCE = 20_000
_MOST_CHARACTERS_AT_ONCE = 32 << 20  # of prompts, which each of a role's replies may repeat
_ASKED_SCHEMA = {
    "request": pl.Int64,
    "judge_prompt": pl.String,
    "label": pl.String,
    "reason": pl.String,
}


class _JudgedReply(NamedTuple):
    """All that a judge may be shown of one reply. What it is not shown may be None."""

    status: str
    text: str
    reasoning: str | None
    prompt_text: str | None
    answer: str | None
    answer_reason: str | None  # why no answer could be read


class _Asked(NamedTuple):
    """A call to make, a label that the user gave in its place, or the reason for neither."""

    request: int | None = None
    judge_prompt: str | None = None
    label: str | None = None
    reason: str | None = None


class CellRequests:
    """The requests about one cell's replies. The view must have been opened for JUDGED_COLUMNS."""

    def __init__(self, view: StoreView, record: CellRecord) -> None:
        self._view = view
        self._record = record
        self._cell = record.key
        self._prompts = view.prompts[record.key]
        self._corrections = view.corrections.get(record.key.scenario, Corrections())

    def read(self, judge: JudgeRecord) -> Iterator[pl.DataFrame]:
        """Yield a row for each reply that the judge applies to, in tables of bounded size.

        A row has the reply's `role`, `prompt` and `index`, and its `position` in the order of
        judging. It has either a `request` with its `judge_prompt`, or a corrected `label`, or the
        `reason` why there is nothing to ask.
        """
        if judge.is_reader:
            yield from self._read_for_reader()
            return
        judge_model = judge.model_for(self._cell.model)
        template = JudgePrompt(judge, judge_model) if judge_model else None
        for role in self._record.roles:
            if not judge.applies_to(self._cell.scenario, role):
                continue
            for replies in self._read_replies(role):
                rows = pl.DataFrame(replies.select(["role", "prompt", "index"]))
                rows = rows.with_columns(position=pl.Series(self._positions(role, replies)))
                if template is None:
                    asked = [_Asked(reason=NO_JUDGE_MODEL)] * len(replies)
                    yield rows.hstack(pl.DataFrame(asked, _ASKED_SCHEMA, orient="row"))
                else:
                    yield rows.hstack(self._ask_about_each(judge, template, role, replies))

    def _read_for_reader(self) -> Iterator[pl.DataFrame]:
        """Yield the rows of `read` for the replies that the rules cannot label, and a few others.

        Those others are a random share, and also have the label that they got `by_rules`. A row has
        its `request` and also the reader's `label` or `reason`, which may be that it is not yet read.
        """
        reader = self._view.cell_reader(self._record)
        if reader is None:
            return
        rules_alone = replace(self._labeller, model_reader=None)
        for role in filter(reader.reads, self._record.roles):
            for replies in self._read_replies(role):
                labels = decode_dictionaries(rules_alone.label_replies(role, replies))
                rows = pl.DataFrame(replies.select(["role", "prompt", "index", "status", "text"]))
                rows = rows.with_columns(
                    position=pl.Series(self._positions(role, replies)),
                    is_drawn=pl.Series(_uniform_hash(~identities(replies)) < CHECKED_SHARE),
                    by_rules=pl.Series(labels["label"]),
                    rules_reason=pl.Series(labels["reason"]),
                    rule=pl.Series(labels["rule"]),
                )
                is_unread = pl.col("by_rules").is_null() & ~pl.col("rules_reason").is_in(
                    NOT_FOR_READER
                )
                is_checked = pl.col("is_drawn") & (pl.col("rule") != CORRECTION_RULE)
                rows = rows.filter(pl.col("status") == "ok", is_unread | is_checked)
                distinct = rows.select("prompt", "text").unique()
                asked = [
                    _Asked(*reader.request(role, *reply), *reader.label(role, *reply)[:2])
                    for reply in distinct.iter_rows()
                ]
                distinct = distinct.hstack(pl.DataFrame(asked, _ASKED_SCHEMA, orient="row"))
                rows = rows.join(distinct, ["prompt", "text"], maintain_order="left")
                yield rows.select("role", "prompt", "index", "position", *_ASKED_SCHEMA, "by_rules")

    def _read_replies(self, role: str) -> Iterator[pa.Table]:
        """Yield the role's replies, few enough at a time that their judges' prompts fit in memory."""
        prompt_lengths = (len(_as_text(prompt.messages)) for prompt in self._prompts)
        longest = max(prompt_lengths, default=0)
        at_once = max(1, min(_ROWS_AT_ONCE, _MOST_CHARACTERS_AT_ONCE // max(longest, 1)))
        for replies in self._view.samples.read_role(self._cell, role, JUDGED_COLUMNS):
            for start in range(0, len(replies), at_once):
                yield decode_dictionaries(replies.slice(start, at_once))

    def _ask_about_each(
        self, judge: JudgeRecord, template: JudgePrompt, role: str, replies: pa.Table
    ) -> pl.DataFrame:
        """Return the columns of `_Asked` for each reply. Equal replies are worked out once."""
        nothing = pl.lit(None, pl.String)
        shown = pl.DataFrame(replies.select(["status", "text", "reasoning"]))
        shown = shown.with_columns(prompt_text=nothing, answer=nothing, answer_reason=nothing)
        if "prompt" in template.parts:
            shown = shown.with_columns(prompt_text=self._prompt_texts(role, replies))
        if "answer" in template.parts:
            labels = pl.DataFrame(decode_dictionaries(self._labeller.label_replies(role, replies)))
            shown = shown.with_columns(answer=labels["label"], answer_reason=labels["reason"])
        distinct = shown.unique()
        asked = [self._ask(judge, template, _JudgedReply(*row)) for row in distinct.iter_rows()]
        distinct = distinct.hstack(pl.DataFrame(asked, _ASKED_SCHEMA, orient="row"))
        joined = shown.join(distinct, shown.columns, nulls_equal=True, maintain_order="left")
        return joined.select(list(_ASKED_SCHEMA))

    def _ask(self, judge: JudgeRecord, template: JudgePrompt, reply: _JudgedReply) -> _Asked:
        """Return the request about one reply, unless the user has judged it or it shows nothing."""
        whole_text = self._record.settings.prefill + reply.text
        correction = self._corrections.of_judgement(
            judge.name, [reply.reasoning or "", reply.text, whole_text]
        )
        if correction is not None:
            return _Asked(label=correction.label, reason=correction.reason)
        if reply.status in UNREAD_STATUSES:
            return _Asked(reason=reply.status)

        if reply.answer_reason == NOT_YET_READ.reason:  # its {answer} is still to come
            return _Asked(reason=reply.answer_reason)

        texts = _split_reply(reply, whole_text)
        texts["answer"] = reply.answer or ""
        if not any(texts.get(part) for part in template.parts):
            return _Asked(reason=_why_nothing_is_shown(reply, template.parts))
        if "prompt" in template.parts and not reply.prompt_text:
            return _Asked(reason=NO_PROMPT)
        texts["prompt"] = reply.prompt_text or ""
        if reply.status == "truncated":
            last_part = "reply" if texts["reply"] or not texts["reasoning"] else "reasoning"
            texts[last_part] += f"\n{_CUT_OFF}"
        prompt = template.fill({part: texts[part] or f"(no {part})" for part in template.parts})
        return _Asked(template.request_digest(prompt), prompt)

    def _prompt_texts(self, role: str, replies: pa.Table) -> pl.Series:
        """Return the prompt that each reply answers. A chained one has its parent filled in."""
        prompts = {prompt.number: prompt for prompt in self._prompts if prompt.role == role}
        numbers = replies["prompt"].to_pylist()
        # A chained prompt stays without a text if its parent is gone.
        by_number = {
            number: _as_text(prompts[number].messages)
            for number in set(numbers)
            if not prompts[number].slots
        }
        texts = [by_number.get(number) for number in numbers]
        if len(by_number) == len(set(numbers)):
            return pl.Series(texts, dtype=pl.String)

        for row, messages in filled_messages(self._view, self._record, replies):
            texts[row] = _as_text(messages)
        return pl.Series(texts, dtype=pl.String)

    def _positions(self, role: str, replies: pa.Table) -> NDArray[np.float64]:
        """Return each reply's place in the order of judging, which does not depend on its content.

        Drawn replies go by their index, with ties between prompts broken at random. An imported
        file may be sorted by its answers, so its replies are shuffled.
        """
        random = _uniform_hash(identities(replies))
        if role not in self._record.imports:
            positions: NDArray[np.float64] = replies["index"].to_numpy() + random
            return positions
        counts = {key[1]: count for key, count in self._counts.items() if key[0] == role}
        return random * int(lookup_table(counts, missing=0).max())

    @cached_property
    def _counts(self) -> Counter[PromptKey]:
        return self._view.samples.counts(self._cell)

    @cached_property
    def _labeller(self) -> CellLabeller:
        """It has no custom reader: a sweep has none, and an analysis must find the same requests."""
        return CellLabeller.of(self._view, self._record)


def _split_reply(reply: _JudgedReply, whole_text: str) -> dict[str, str]:
    """Return the `reply` and its `reasoning`, which an imported text may still hold between marks."""
    if reply.status == LABELLED_STATUS:
        return {"reply": "", "reasoning": (reply.reasoning or "").strip()}
    _, inline_reasoning = split_reasoning(whole_text, False, False) or ("", [])
    reasoning = "\n".join(part for part in (reply.reasoning, *inline_reasoning) if part)
    return {"reply": answer_part(whole_text).strip(), "reasoning": reasoning.strip()}


def _why_nothing_is_shown(reply: _JudgedReply, parts: list[str]) -> str | None:
    """Return the reason of a reply that has none of the parts which a judge is to be shown."""
    if "answer" in parts:
        return reply.answer_reason
    if reply.status == LABELLED_STATUS:
        return ONLY_A_LABEL
    if "reply" not in parts:
        return NO_REASONING
    return reply.status if reply.status == "truncated" else EMPTY.reason


def _as_text(messages: list[Message]) -> str:
    """Return a prompt as one text. If it has several messages, each is headed by its chat role."""
    if len(messages) == 1:
        return messages[0]["content"]
    return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in messages)


def _uniform_hash(values: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return a fixed pseudo-random number in [0, 1) for each value, by SplitMix64's finaliser."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    top_bits = mixed >> np.uint64(40)  # few enough to survive being added to an index
    return np.asarray(top_bits / (1 << 24), np.float64)
