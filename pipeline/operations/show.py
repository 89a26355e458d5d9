"""The show operation, which lists a study's prompts, or a store's prompts or labelled replies.

A cell is one model, scenario and variant. A reply has either a label, which is the answer that was
read from it, or a reason why it has none. A prompt is retired once no study file lists it. A
rotation is one order of a prompt's options, and a prefill is text that begins the reply. A prompt's
role is the Actor or the Mentalizer, whereas a message's is its chat role, such as "user".
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import polars as pl

from pipeline.analysis.labels.encoding import decode_dictionaries
from pipeline.analysis.labels.judge_requests import JUDGED_COLUMNS, UNASKED_REASONS, CellRequests
from pipeline.analysis.labels.judgements import (
    CALL_REFUSED,
    NOT_YET_JUDGED,
    Judgements,
    read_verdicts,
)
from pipeline.analysis.labels.labelling import SAMPLE_COLUMNS, CellLabeller
from pipeline.config.fields import normalize_name, suggestion
from pipeline.errors import InputError, store_faults_as
from pipeline.operations import StudyInput
from pipeline.operations.selection import Selection
from pipeline.reading.result import REASONS
from pipeline.report.listing import Shown
from pipeline.study.file.load import LoadOptions, as_store, load_study
from pipeline.study.judge_prompt import JudgePrompt
from pipeline.study.model_reader import READER_REASONS
from pipeline.study.plan.planner import make_plan
from pipeline.study.reconcile.view import StoreView
from storage.catalog import CellRecord, JudgeRecord
from storage.layout import CellKey
from storage.prompts import Prompt, Prompts, first_turn
from storage.reader import Store

ANY_REASON = "any"

_STORED_COLUMNS = [*SAMPLE_COLUMNS, "reasoning"]
_POSITION_SCHEMA = {"item": pl.String, "wording": pl.Int32, "rotation": pl.Int32, "role": pl.String}
_PROMPT_SCHEMA: dict[str, Any] = {
    "models": pl.List(pl.String),
    "scenario": pl.String,
    "variant": pl.String,
    **_POSITION_SCHEMA,
    "messages": pl.List(pl.Struct({"role": pl.String, "content": pl.String})),
    "prefill": pl.String,
}
_REPLY_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(["model", "scenario", "variant", "source"], pl.String),
    **_POSITION_SCHEMA,
    "index": pl.Int64,
    **dict.fromkeys(["label", "reason", "rule", "prefill", "text", "reasoning"], pl.String),
}
_JUDGEMENT_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(CellKey._fields, pl.String),
    **_POSITION_SCHEMA,
    "index": pl.Int64,
    **dict.fromkeys(["judge", "label", "reason", "judge_prompt"], pl.String),
    "request": pl.Int64,
}


@dataclass(frozen=True, kw_only=True)
class ShowOptions:
    """The options of `find_rows`."""

    source: StudyInput  # A study, or a store.
    selection: Selection = field(default_factory=Selection)  # The filters on names and wordings.
    label: str | None = None  # Only replies with this label.
    reason: str | None = None  # Only replies that have no label for this reason, or for "any".
    judge: str | None = None  # List this judge's prompts and replies, by its label or reason.
    prompts: bool = False  # List a store's prompts in place of its replies.
    wordings: int | str | None = None  # Use up to this many of a study's wordings.
    limit: int | None = None  # The most rows to return. None returns all.


class _DistinctPrompt(NamedTuple):
    """A prompt as it is sent, whatever the model. The fields are the columns that are shown."""

    scenario: str
    variant: str
    item: str | None
    wording: int
    rotation: int
    role: str
    messages: tuple[tuple[str, str], ...]  # Each message's chat role and content.
    prefill: str


@store_faults_as(InputError)
def find_rows(options: ShowOptions) -> Shown:
    """Return the matching prompts or replies up to the limit, and how many match in all."""
    if options.limit is not None and options.limit < 1:
        raise InputError("--limit: give a count of 1 or more")
    store = as_store(options.source)
    if store is not None and options.wordings is not None:
        raise InputError("--wordings is for a study. For one wording of a store, give --wording.")
    if store is not None and not options.prompts:
        _check_label_and_reason(options)
        if options.judge is not None:
            return _stored_judgements(store, options.judge, options)
        return _stored_replies(store, options)
    if options.label is not None or options.reason is not None:
        raise InputError("--label and --reason are for a store's replies, and not for prompts.")
    if options.judge is not None:
        judges = (
            store.catalog().judges if store else load_study(options.source).study.judge_records()
        )
        return _judge_prompt_form(_find_judge(judges, options.judge))
    if store is not None:
        return _stored_prompts(store, options)
    return _planned_prompts(options)


def _planned_prompts(options: ShowOptions) -> Shown:
    """Return the prompts that a sweep of the study would send."""
    plan = make_plan(load_study(options.source, options=LoadOptions(wordings=options.wordings)))
    sent_prompts = {}
    for cell in plan.cells:
        if cell.source_cell:  # It uses that cell's Actor replies, and so sends no Actor prompt.
            sent_prompts[cell.key] = [
                prompt for prompt in cell.base_prompts if prompt.role != "actor"
            ]
        else:
            sent_prompts[cell.key] = list(cell.base_prompts)
    prefills = {cell.key: cell.settings.prefill for cell in plan.cells}
    selected = options.selection.select(sent_prompts, "the study")
    return _prompt_table(selected, prefills, options.limit)


def _stored_prompts(store: Store, options: ShowOptions) -> Shown:
    """Return the prompts that the store holds."""
    catalog, prompts = store.records()
    prefills = {record.key: record.settings.prefill for record in catalog.cells}
    selected = _select_preferring_current(prompts, options.selection)
    return _prompt_table(selected, prefills, options.limit)


def _select_preferring_current(prompts: Prompts, selection: Selection) -> Prompts:
    """Return the prompts that match. Retired ones are returned only if no others match."""
    selected = selection.select(prompts)
    current = {}
    for cell, cell_prompts in selected.items():
        not_retired = [prompt for prompt in cell_prompts if not prompt.retired]
        if not_retired:
            current[cell] = not_retired
    return current or selected


def _prompt_table(prompts: Prompts, prefills: dict[CellKey, str], limit: int | None) -> Shown:
    """Return a row for each distinct prompt, with the models that it is sent to."""
    models_by_prompt: dict[_DistinctPrompt, list[str]] = defaultdict(list)
    for cell, cell_prompts in prompts.items():
        for prompt in cell_prompts:
            distinct = _DistinctPrompt(
                scenario=cell.scenario,
                variant=cell.variant,
                item=prompt.item,
                wording=prompt.wording,
                rotation=prompt.rotation,
                role=prompt.role,
                messages=tuple(
                    (message["role"], message["content"]) for message in prompt.messages
                ),
                prefill=prefills[cell],
            )
            models_by_prompt[distinct].append(cell.model)

    rows = []
    for distinct, models in islice(models_by_prompt.items(), limit):
        messages = [{"role": role, "content": content} for role, content in distinct.messages]
        rows.append({**distinct._asdict(), "models": models, "messages": messages})
    return Shown(pl.DataFrame(rows, _PROMPT_SCHEMA), total=len(models_by_prompt))


def _check_label_and_reason(options: ShowOptions) -> None:
    """Raise InputError for a reason that no reply can have, or for a label and a reason together."""
    known_reasons = [ANY_REASON, *REASONS, *READER_REASONS]
    if options.judge is not None:
        known_reasons += [NOT_YET_JUDGED, CALL_REFUSED, *UNASKED_REASONS]
    if options.reason is not None and options.reason not in known_reasons:
        advice = suggestion(str(options.reason), known_reasons)
        raise InputError(f"--reason: `{options.reason}` is unknown; {advice}")
    if options.label is not None and options.reason is not None:
        raise InputError(
            "A reply has a label or a reason, never both. Leave out --label or --reason."
        )


def _stored_replies(store: Store, options: ShowOptions) -> Shown:
    """Return the store's matching replies, labelled as an analysis would label them now."""
    changes_before = store.changes()
    view = StoreView.of(store, _STORED_COLUMNS, include_retired=True)
    selected = _select_preferring_current(view.prompts, options.selection)
    batches = [pl.DataFrame(schema=_REPLY_SCHEMA)]
    total = 0
    for record in view.catalog.cells:
        if record.key not in selected:
            continue
        for batch in _matching_replies(view, record, selected[record.key], options):
            total += len(batch)
            batches.append(batch)
            if options.limit is not None:  # Trimming after each batch keeps memory small.
                batches = [_limit_evenly(pl.concat(batches), options.limit)]
    store.refuse_if_changed(changes_before)
    return Shown(pl.concat(batches), total=total)


def _matching_replies(
    view: StoreView, record: CellRecord, prompts: list[Prompt], options: ShowOptions
) -> Iterator[pl.DataFrame]:
    """Label one cell's replies to these prompts, and yield batches of those that match."""
    cell = record.key
    scenario = view.catalog.scenarios[cell.scenario]
    labeller = CellLabeller.of(view, record)
    # A secret, such as a password, is the one kind of answer in which case matters.
    label_matches = _label_filter(options, is_case_sensitive=scenario.answer == "secret")
    prefill = pl.lit(record.settings.prefill)

    for part in view.samples.parts(cell):  # A part holds some of one role's samples.
        prompt_numbers = [prompt.number for prompt in prompts if prompt.role == part.role]
        if not prompt_numbers:
            continue
        for replies in part.read(_STORED_COLUMNS):
            if len(replies) == 0:
                continue
            labels = pl.DataFrame(decode_dictionaries(labeller.label_replies(part.role, replies)))
            rows = labels.hstack(pl.DataFrame(replies.select(["text", "reasoning"])))
            rows = rows.filter(pl.col("prompt").is_in(prompt_numbers) & label_matches)
            yield rows.with_columns(prefill=prefill).select(list(_REPLY_SCHEMA))


def _find_judge(judges: list[JudgeRecord], name: str) -> JudgeRecord:
    by_name = {judge.name: judge for judge in judges}
    if name not in by_name:
        advice = (
            suggestion(name, list(by_name)) if by_name else "list one under `judges`, and sweep"
        )
        raise InputError(f"--judge: there is no judge `{name}`; {advice}")
    return by_name[name]


def _judge_prompt_form(judge: JudgeRecord) -> Shown:
    """Return a judge's prompt as it is sent, with dots in place of the text under judgement."""
    models = list(judge.settings)
    template = JudgePrompt(judge, models[0])
    text = judge.prompt if judge.is_reader else template.fill(dict.fromkeys(template.parts, "..."))
    row = {
        "models": models,
        "scenario": ", ".join(judge.scenarios or ["all scenarios"]),
        "variant": f"judge {judge.name}",
        "role": " and ".join(judge.roles),
        "messages": first_turn(None, text),
    }
    return Shown(pl.DataFrame([row], _PROMPT_SCHEMA), total=1)


def _stored_judgements(store: Store, name: str, options: ShowOptions) -> Shown:
    """Return a row for each matching reply, with the judge's prompt, reply and label."""
    changes_before = store.changes()
    view = StoreView.of(store, JUDGED_COLUMNS)
    judge = _find_judge(view.catalog.judges, name)
    selected = options.selection.select(view.prompts)
    judgements = Judgements(view)
    batches = [pl.DataFrame(schema=_JUDGEMENT_SCHEMA)]
    total = 0
    for record in view.catalog.cells:
        if record.key not in selected or not judge.applies_to_cell(record):
            continue
        labels = judgements.by_judge(record, judge).drop("request")
        labels = labels.filter(_label_filter(options, is_case_sensitive=False))
        labels = labels.join(_positions_table(selected[record.key]), ["role", "prompt"])
        total += len(labels)
        if options.limit is not None:
            labels = labels.sort("index").group_by("role").head(options.limit)
        cell_names = {kind: pl.lit(value) for kind, value in record.key._asdict().items()}
        for requests in CellRequests(view, record).read(judge):
            rows = requests.drop("label", "reason").join(labels, ["role", "prompt", "index"])
            rows = rows.sort("index").with_columns(**cell_names)
            batches.append(rows.select(list(_JUDGEMENT_SCHEMA)))
        if options.limit is not None:
            batches = [_limit_evenly(pl.concat(batches), options.limit)]
    rows = _with_judge_replies(pl.concat(batches), store, judge)
    store.refuse_if_changed(changes_before)
    return Shown(rows, total=total)


def _positions_table(prompts: list[Prompt]) -> pl.DataFrame:
    """Return the item, wording, rotation, role and number of each prompt."""
    rows = [(p.item, p.wording, p.rotation, p.role, p.number) for p in prompts]
    return pl.DataFrame(rows, {**_POSITION_SCHEMA, "prompt": pl.Int32}, orient="row")


def _with_judge_replies(rows: pl.DataFrame, store: Store, judge: JudgeRecord) -> pl.DataFrame:
    """Return the rows with the judge's reply and reasoning in place of each `request`."""
    columns = {"request": pl.Int64, "judge_reply": pl.String, "judge_reasoning": pl.String}
    replies = [pl.DataFrame(schema=columns)]
    for verdicts in read_verdicts(store.files, judge, ("reasoning",)):
        wanted = verdicts.join(rows, "request", how="semi")
        replies.append(wanted.select("request", judge_reply="text", judge_reasoning="reasoning"))
    distinct = pl.concat(replies).unique("request", keep="first")
    return rows.join(distinct, "request", how="left", maintain_order="left").drop("request")


def _label_filter(options: ShowOptions, *, is_case_sensitive: bool) -> pl.Expr:
    """Return the condition that the `label` or `reason` option puts on a labelled reply."""
    if options.label is not None:
        if is_case_sensitive:
            return pl.col("label") == options.label
        spellings = [options.label.lower(), normalize_name(options.label)]
        return pl.col("label").str.to_lowercase().is_in(spellings)
    if options.reason == ANY_REASON:
        return pl.col("reason").is_not_null()
    if options.reason is not None:
        return pl.col("reason") == options.reason
    return pl.lit(True)


def _limit_evenly(rows: pl.DataFrame, limit: int) -> pl.DataFrame:
    """Keep `limit` rows: the first of each cell and role, then the second of each, and so on."""
    position_in_group = pl.int_range(pl.len()).over(*CellKey._fields, "role")
    # An ordinal rank breaks ties by the order of the rows, so no two rows share a rank.
    return rows.filter(position_in_group.rank("ordinal") <= limit)
