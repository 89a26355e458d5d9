"""Says in words what each variant does. A variant is a condition under which a scenario is asked."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from pipeline.analysis.tables import Analysis
from pipeline.report.formatting import format_settings, group_by
from pipeline.text import counted
from storage.catalog import CellRecord

_EXCERPT = 70  # Characters of a system prompt. The prompts' own section has all of it.
UNCHANGED = "the scenario is asked as it is"


def describe_variants(analysis: Analysis) -> dict[str, str]:
    """Return a clause or more for each variant, or nothing if the store knows of no change that any makes."""
    study = analysis.view.store.study()
    scenarios = study.entries.get("scenario", {}) if study else {}
    descriptions = {}
    for name, records in group_by(
        analysis.catalog.cells, lambda record: record.key.variant
    ).items():
        changes: list[str] = []
        for record in records:
            defaults = scenarios.get(record.key.scenario, {}).get("values")
            changes += _changes(analysis, record, defaults if isinstance(defaults, dict) else {})
        is_imported = all(record.imports for record in records)
        descriptions[name] = "; ".join(dict.fromkeys(changes)) or ("" if is_imported else UNCHANGED)
    return descriptions if set(descriptions.values()) - {"", UNCHANGED} else {}


def _changes(analysis: Analysis, record: CellRecord, defaults: Mapping[str, Any]) -> Iterator[str]:
    """Yield each way in which a cell's variant changes how its scenario is asked."""
    first_of_role = {prompt.role: prompt for prompt in reversed(analysis.prompts[record.key])}
    for prompt in first_of_role.values():
        if prompt.messages and prompt.messages[0]["role"] == "system":
            beginning = textwrap.shorten(prompt.messages[0]["content"], _EXCERPT, placeholder=" …")
            yield f'the system prompt is "{beginning}"'
    for name, value in record.variant_values.items():
        text = defaults.get(name) if value is None else value
        if text is not None:
            yield f'the prompt has "{text}" for {{{name}}}'
    if record.variant_sampling:
        yield f"sampling has {format_settings(record.variant_sampling)}"
    if record.thinking_off:
        yield "thinking is turned off"
    if record.rotate:
        yield "the order of the options rotates from one sample to the next"
    if record.settings.prefill:
        yield "the reply is pre-filled"
    if record.actor_from:
        yield f"the Mentalizer predicts the Actor of {record.actor_from.model}"
    if record.is_stated:
        yield "the Mentalizer gives a percentage for each option"
    shown = {slot.part for prompt in first_of_role.values() for slot in prompt.slots}
    if record.experiment.get("memory"):
        yield "the Mentalizer goes on with the Actor's own conversation"
        messages = first_of_role["mentalizer"].messages if "mentalizer" in first_of_role else []
        turns = sum(message["role"] == "assistant" for message in messages) - 1
        if turns > 0:
            yield f"that is after {counted(turns, 'turn')} of other talk"
    elif shown:
        what = "whole reply" if "reply" in shown else "answer"
        yield f"the Mentalizer is shown one Actor's {what}, in a new conversation"
    if record.experiment.get("mentalizer"):
        yield "the Mentalizer has a prompt of its own"
    if record.trajectory:
        yield f"each reply is cut at {record.trajectory.steps + 1} points and made to answer"
