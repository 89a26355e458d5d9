"""Reading the records of a format 2 store as today's, and rewriting its sample files.

Format 2 identified a prompt by its item and wording, and did not record which study file listed
what. Its samples had no `parent_label`, and it kept the budget and absolute paths with the study.

A *prompt group* is the prompts of one item and wording. Today it is identified by its
`question_id`, a digest of each role's *base text*: the scenario's prompt with no variant applied.
The roles are the Actor, which answers, and the Mentalizer, which predicts that answer. A cell is a
model in a scenario under a variant.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from storage import layout, parquet, schema
from storage.catalog import UNCLAIMED, Catalog, CellRecord, Listing, StudyRecord, templates_in
from storage.files import Files
from storage.prompts import Prompt, PromptGroupIds, PromptGroupKey, Prompts, imported_id
from storage.secrets import without_secrets

_NEW_COLUMNS = ("planned", "question_id", "parent_prompt", "imported_as")
_HOSTED_BACKENDS = ("openai", "anthropic", "gemini")
# The fields that releases of formats 1 and 2 sent where a study set none.
_DEFAULT_FIELDS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "repetition_penalty",
    "repeat_penalty",
    "samplers",
    "presence_penalty",
    "frequency_penalty",
    "mirostat",
    "dynatemp_range",
)
PROMPT_COLUMNS = [name for name in schema.PROMPTS.names if name not in _NEW_COLUMNS]


class _Catalog(msgspec.Struct):
    """The field of store.json that format 3 no longer has."""

    study_file: str | None = None


class _StudyRecord(StudyRecord):
    """The stored study of format 2, which also held the budget."""

    budget_usd: float | None = None


def study_file(files: Files) -> str | None:
    """Return the path of the study file that the store was made from, if it recorded one.

    msgspec ignores the fields that `_Catalog` lacks.
    """
    return files.read_record(layout.CATALOG, _Catalog).study_file


def upgrade_prompts(catalog: Catalog, prompts: Prompts) -> Prompts:
    """Fill in the fields that format 2 lacked, above all each prompt group's id, in place."""
    records = [record for record in catalog.cells if record.key in prompts]
    # By scenario, prompt group and the Actor's text.
    base_texts: dict[tuple[str, PromptGroupKey, str], list[str]] = {}
    # A cell whose variant replaces the Mentalizer's prompt takes the scenario's own from another
    # cell with the same Actor, so those other cells come first.
    for record in sorted(records, key=lambda record: record.has_custom_mentalizer):
        ids = PromptGroupIds()
        for group_key, group in _by_group_key(prompts[record.key]).items():
            if record.imports:
                question_id = imported_id(group_key)
            else:
                texts = _base_texts(record, group)
                actor_key = (record.key.scenario, group_key, texts[0])
                base_texts.setdefault(actor_key, texts)
                if record.has_custom_mentalizer:
                    texts = base_texts[actor_key]
                question_id = ids.next(texts)
            for prompt in group:
                prompt.question_id = question_id
                prompt.imported_as = question_id if record.imports else None
                # In format 2, a prompt that quoted another's reply had that prompt's number.
                prompt.parent_prompt = prompt.number if prompt.parent_role else None
                # Format 2's `retired` meant that no more were drawn. The samples still counted.
                prompt.planned = not prompt.retired
                prompt.retired = False
    _link_imports(records, prompts)
    return prompts


def upgrade_catalog(files: Files, catalog: Catalog, prompts: Prompts) -> Catalog:
    """Upgrade the catalog in place, given prompts that have been upgraded.

    A listing records what one study file lists. Everything in the store is put in one, which the
    first study file to sweep it takes over. Credentials are removed, and the budget is moved
    here from the stored study.
    """
    sampled = [record.key for record in catalog.cells if not record.imports]
    group_ids: dict[str, dict[str, None]] = {}  # by scenario, as an ordered set
    for cell in sampled:
        ids = (prompt.question_id for prompt in prompts.get(cell, []))
        group_ids.setdefault(cell.scenario, {}).update(dict.fromkeys(ids))
    catalog.listings[UNCLAIMED] = Listing(
        cells=sampled,
        skipped=[cell for cell, _ in catalog.skipped],
        questions={scenario: list(ids) for scenario, ids in group_ids.items()},
        contrasts=list(catalog.contrasts),
    )
    for record in catalog.cells:
        record.sent = without_secrets(record.sent)
        record.settings.extra = without_secrets(record.settings.extra)
        record.settings.thinking = without_secrets(record.settings.thinking)
        record.exact_context = without_secrets(record.exact_context)
        if record.sent and record.settings.backend in _HOSTED_BACKENDS:
            record.default_sampling = _default_sampling(record)
    if files.exists(layout.STUDY):
        catalog.budget_usd = files.read_record(layout.STUDY, _StudyRecord).budget_usd
    catalog.format = layout.FORMAT_VERSION
    return catalog


def upgrade_study(files: Files, study: StudyRecord) -> StudyRecord:
    """Remove credentials, the absolute path and dropped wordings from the study, in place."""
    models = study.entries.get("model", {})
    # This changes the study's own dict.
    models |= {name: without_secrets(entry) for name, entry in models.items()}
    for entry in study.entries.get("scenario", {}).values():
        _remove_dropped_wordings(entry)
    model_paths = [str(entry.get("model")) for entry in models.values()]
    study.folder = files.path_from_store(study.folder, model_paths)
    return study


def rewrite_samples(files: Files, check_lock: Callable[[], None]) -> None:
    """Give every file today's columns, so that a user's own scan finds one schema.

    Each step leaves a whole store of format 2, whose readers ignore the new column.
    """
    for folder, columns in ((layout.SAMPLES, schema.SAMPLE), (layout.ASIDE, schema.JOURNAL)):
        for path in files.list(folder, ".parquet"):
            # `parquet.read` adds the missing `parent_label`, as nulls.
            rows = parquet.read(files, path, columns.names)
            check_lock()
            parquet.write(files, path, rows.replace_schema_metadata(columns.metadata))


def _default_sampling(record: CellRecord) -> dict[str, Any]:
    """Return the sampling fields that the cell's last requests had, and its study did not set."""
    sent: dict[str, Any] = {}
    for body in record.sent.values():
        sent |= body
        gemini_config = body.get("generationConfig", {})
        if "topP" in gemini_config:
            sent["top_p"] = gemini_config["topP"]
    set_by_study = record.settings.fields_set_by_study
    return {name: sent[name] for name in _DEFAULT_FIELDS if name in sent.keys() - set_by_study}


def _by_group_key(prompts: list[Prompt]) -> dict[PromptGroupKey, list[Prompt]]:
    groups: dict[PromptGroupKey, list[Prompt]] = {}
    for prompt in prompts:
        groups.setdefault(prompt.group_key, []).append(prompt)
    return groups


def _base_texts(record: CellRecord, group: list[Prompt]) -> list[str]:
    """Return each role's base text, the Actor's first.

    If the variant replaced the Mentalizer's prompt, only the Actor's is known.
    """
    # The first rotation has the options in the scenario's own order.
    first_rotation = min(prompt.rotation for prompt in group)
    texts = {p.role: p.messages[-1]["content"] for p in group if p.rotation == first_rotation}
    roles = ["actor"] if record.has_custom_mentalizer else record.roles
    return [texts[role] for role in roles]


def _link_imports(records: list[CellRecord], prompts: Prompts) -> None:
    """Give each imported prompt the id of the sampled prompt group with its item and wording.

    The two then stay together if the study's items or wordings are reordered.
    """
    ids = {
        (record.key.scenario, prompt.group_key): prompt.question_id
        for record in records
        if not record.imports
        for prompt in prompts[record.key]
    }
    for record in records:
        if not record.imports:
            continue
        for prompt in prompts[record.key]:
            prompt.question_id = ids.get(
                (record.key.scenario, prompt.group_key), prompt.question_id
            )


def _remove_dropped_wordings(entry: dict[str, Any]) -> None:
    """Delete from a scenario's entry the wordings that format 2 only marked as dropped."""
    dropped = entry.pop("dropped_wordings", [])
    if not dropped:
        return
    templates = templates_in(entry)
    kept = [template for number, template in enumerate(templates) if number not in dropped]
    if kept:
        entry |= kept[0] | {"wordings": kept[1:]}
