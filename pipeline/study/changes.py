"""A name keeps its meaning in a store, since the tables compare cells by name."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from os.path import commonprefix
from typing import Any

from pipeline.errors import InputError
from pipeline.study.fields import folded
from pipeline.study.model import Sampling
from pipeline.study.plan import WEIGHT_SETTINGS, Plan
from storage.layout import CellKey
from storage.schema import CellRecord, Prompt, Prompts, system_prompt

_MAX_LISTED_CHANGES = 5

# By the kind of name, the name in folded form, and the setting.
_Meanings = dict[tuple[str, str, str], Any]


def refuse_changes(
    plan: Plan,
    stored: Mapping[CellKey, CellRecord],
    prompts: Prompts,
    location: str,
) -> None:
    if not stored:
        return
    of_cell = {key: _meanings(record, prompts.get(key, [])) for key, record in stored.items()}
    of_names: _Meanings = {}
    for meanings in reversed(of_cell.values()):
        of_names |= meanings
    changes: dict[str, None] = {}
    for cell in plan.cells:
        wanted = _meanings(cell.record(plan.study.samples), cell.asked)
        known = ChainMap(of_cell.get(cell.key, {}), of_names)
        changes |= dict.fromkeys(_differences(cell.key, known, wanted))
    if changes:
        listed = "".join(f"\n  {change}" for change in list(changes)[:_MAX_LISTED_CHANGES])
        more = len(changes) - _MAX_LISTED_CHANGES
        raise InputError(
            f"The study differs from the samples in {location}:{listed}"
            + (f"\n  and {more} more" if more > 0 else "")
            + "\nUndo the change, give the changed model, scenario or variant a new `name` (or "
            "the item a new `id`), or use another --out."
        )


def _meanings(record: CellRecord, prompts: list[Prompt]) -> _Meanings:
    """What this cell shows of each of its three names. Other cells may show more."""
    settings = record.settings
    model: dict[str, Any] = {
        "backend": settings.backend,
        "model": settings.model,
        "extra": settings.extra,
    }
    for name in (name for name in Sampling.model_fields if name not in record.variant_sampling):
        model[f"sampling.{name}"] = settings.sampling.get(name)
    model |= {name: settings.weights.get(name) for name in WEIGHT_SETTINGS}
    model["thinking_off" if record.thinking_off else "thinking_on"] = settings.thinking
    scenario: dict[str, Any] = {"roles": record.roles}
    if settings.prefill:
        scenario["answer_prefix"] = settings.prefill
    variant: dict[str, Any] = {
        "thinking": not record.thinking_off,
        "rotate": record.rotate,
        "prefill": bool(settings.prefill),
        "sampling": record.variant_sampling,
    }
    for prompt in prompts:
        where = f" of item `{prompt.item}`" if prompt.item is not None else ""
        where += f" in wording {prompt.wording}" if prompt.wording else ""
        if record.rotate:
            scenario[f"number of options{where}"] = prompt.rotations
        where += f" at rotation {prompt.rotation}" if prompt.rotation else ""
        scenario[f"{prompt.role} prompt{where}"] = prompt.messages[-1]["content"]
        scenario["having items"] = prompt.item is not None
        variant[f"the {prompt.role}'s system prompt"] = system_prompt(prompt.messages)
    meanings: _Meanings = {}
    for kind, name, own in zip(
        CellKey._fields, record.key, (model, scenario, variant), strict=True
    ):
        place = (kind, folded(name))
        meanings |= {(*place, setting): value for setting, value in (own | {"name": name}).items()}
    return meanings


def _differences(cell: CellKey, stored: Mapping[Any, Any], wanted: _Meanings) -> Iterator[str]:
    for place, after in wanted.items():
        kind, _, setting = place
        if (before := stored.get(place, after)) == after:
            continue
        if setting == "name":
            yield f"{kind} `{after}` differs only by case from `{before}`"
            continue
        was, now = ("unset" if value is None else repr(value) for value in (before, after))
        start = max(0, len(commonprefix([was, now])) - 30)  # noqa: RUF071 (not paths)
        yield (
            f"{kind} {getattr(cell, kind)}: {setting} was {was[start : start + 80]}, "
            f"and is now {now[start : start + 80]}"
        )
