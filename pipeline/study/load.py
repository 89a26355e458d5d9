"""From a path, a bundled name or a dict to a checked study."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from pipeline.backends.model_entry import HostedModel, Model
from pipeline.backends.model_facts import JOBS
from pipeline.config.fields import FieldError, Spec, suggestion, whole_number
from pipeline.config.yaml_text import Document, Place
from pipeline.errors import InputError
from pipeline.study.scenario import ReadingKeys, Scenario
from pipeline.study.spec import Study
from pipeline.study.stored import Stored, read_stored
from storage.layout import CellKey
from storage.reader import Store
from storage.schema import Reading

_LISTS = ("models", "scenarios", "variants")
_MAX_PROBLEMS = 10
_PLAIN_WORDS = {
    "missing": "missing; add it",
    "list_type": "expected a list, such as [a, b]",
    "tuple_type": "expected a pair, such as [a, b]",
    "dict_type": "expected `key: value` pairs",
    "model_type": "expected `key: value` pairs",
    "string_type": "expected text; put it in quotes",
    "float_parsing": "expected a number such as 1250.5, with no commas or units",
}

Entry = TypeVar("Entry", bound=Spec)


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """What a command changes in a study, and which part of the study it runs.

    Each field is the command-line option of the same name, as the user gave it. A name may be
    several names with commas between them. None leaves the study as it is written.
    """

    samples: int | str | None = None
    budget: float | str | None = None  # in USD, or "none" to lift the store's budget
    wordings: int | str | None = None
    batch: bool = False
    allow: str | Sequence[str] | None = None  # models that may do what needs permission
    models: str | Sequence[str] | None = None
    scenarios: str | Sequence[str] | None = None
    variants: str | Sequence[str] | None = None


@dataclass(frozen=True)
class StudySource:
    """A study, where it came from, and the options that it was given with."""

    study: Study
    written: Study  # without --batch and --budget, which hold for one sweep and for the store
    document: Document
    selected: dict[str, set[str]]
    out: str | None
    folder: Path  # which its relative paths start from
    stored: Stored | None = None  # if it came from a store
    allowed: frozenset[str] = frozenset()  # its models that may do what needs permission
    own_samples: Mapping[CellKey, int] = field(default_factory=dict)
    budget_option: float | None = None  # infinite for --budget none

    def allows(self, model: str) -> bool:
        return model in self.allowed

    @property
    def file_name(self) -> str:
        return file_name_of(self.document)

    @cached_property
    def whole_scenarios(self) -> dict[str, Scenario]:
        """The scenarios by name, with the bundled wordings too that the study did not ask for."""
        scenarios = {scenario.name: scenario for scenario in self.study.scenarios}
        for number, scenario in enumerate(self.study.scenarios):
            written = self.document.content["scenarios"][number]
            entry = _expanded(self.document, "scenarios", number, written, wants_wordings=True)
            if entry.get("wordings") and not scenario.wordings:
                # The user's own items may lack a column that a bundled wording needs.
                with suppress(ValidationError):
                    located = _with_items_located(entry, self.folder)
                    scenarios[scenario.name] = Scenario.model_validate(located)
        return scenarios

    @property
    def is_named(self) -> bool:
        return "name" in self.document.content

    def selects(self, kind: str, name: str) -> bool:
        return kind not in self.selected or name in self.selected[kind]

    def model_error(self, name: str, key: str, problem: str) -> InputError:
        position = [model.name for model in self.study.models].index(name)
        return self.document.error(("models", position, key), problem)


def file_name_of(document: Document) -> str:
    """Return the name that a store knows a study by. One given as a dict goes by its `name`."""
    return document.path.name if document.path else str(document.content.get("name") or "study")


@cache
def bundled(kind: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((JOBS / kind).glob("*.yaml"))}


def load_study(
    source: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    options: LoadOptions | int | str | None = None,
    *positional: Any,
    **keywords: Any,
) -> StudySource:
    """Read a study, with the command's overrides and its choice of models and so on."""
    if not isinstance(options, LoadOptions):
        given = (options, *positional) if options is not None or positional else ()
        names = ("samples", "budget", "wordings", "batch", "allow")
        options = LoadOptions(**dict(zip(names, given, strict=False)), **keywords)
    samples, batch, allow = options.samples, options.batch, options.allow
    selection = {
        "models": options.models,
        "scenarios": options.scenarios,
        "variants": options.variants,
    }
    overrides = _overrides(samples, options.wordings)
    budget_option = _budget_option(options.budget)
    document, folder, stored = study_document(source, overrides.get("wordings"))
    content = {"name": document.path.stem if document.path else "study"} | document.content
    written = checked(Study, expanded_content(document, content | overrides, folder), document)
    study = written
    if batch:
        study = study.model_copy(update={"models": list(map(_in_batches, study.models))})

    def chosen(option: str, given: str | Sequence[str], kind: str) -> set[str]:
        return chosen_names(option, given, [one.name for one in getattr(study, kind)], "the study")

    selected = {
        kind: chosen(kind, names, kind) for kind, names in selection.items() if names is not None
    }
    allowed = frozenset(chosen("allow", allow, "models") if allow else ())
    location = os.fspath(out) if out is not None else stored.location if stored else None
    own_samples = stored.samples if stored and samples is None else {}
    return StudySource(
        study=study,
        written=written,
        document=document,
        selected=selected,
        out=location,
        folder=folder,
        stored=stored,
        allowed=allowed,
        own_samples=own_samples,
        budget_option=budget_option,
    )


def store_named(source: str | os.PathLike[str] | Mapping[str, Any]) -> Store | None:
    """If it is one, and not a study. A bundled study's name always means that study."""
    if isinstance(source, Mapping) or (name := os.fspath(source)) in bundled("studies"):
        return None
    return Store(name) if "://" in name or (name and Path(name).expanduser().is_dir()) else None


def study_document(
    source: str | os.PathLike[str] | Mapping[str, Any], wordings: int | None
) -> tuple[Document, Path, Stored | None]:
    """With the folder that its relative paths start from."""
    if store := store_named(source):
        stored = read_stored(store, wordings)
        return Document(stored.content), Path(stored.folder), stored
    document = Document(source if isinstance(source, Mapping) else _locate(os.fspath(source)))
    return document, (document.path.parent if document.path else Path()).absolute(), None


def expanded_content(
    document: Document, content: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """With presets filled in, and files of items located."""
    expanded, wants_wordings = dict(content), content.get("wordings") is not None
    for kind in _LISTS:
        if isinstance(content.get(kind), list | tuple):
            expanded[kind] = [
                _with_items_located(_expanded(document, kind, n, entry, wants_wordings), folder)
                for n, entry in enumerate(content[kind])
            ]
    return expanded


def _in_batches(model: Model) -> Model:
    """If it can be, and does not say otherwise."""
    takes_them = isinstance(model, HostedModel) and model.batch is None and model.can_batch
    return model.model_copy(update={"batch": True}) if takes_them else model


def load_reading(keys: Mapping[str, Any], role: str = "actor", stated: bool = False) -> Reading:
    reading = checked(ReadingKeys, keys, Document(keys)).reading
    if role not in ("actor", "mentalizer"):
        raise InputError("role: give actor or mentalizer")
    if stated and reading.answer != "choice":
        raise InputError("stated: percentages are over options; give `answer: choice`")
    return reading.for_role("mentalizer" if stated else role, stated)


def checked(kind: type[Entry], content: Mapping[str, Any], document: Document) -> Entry:
    try:
        return kind.model_validate(content)
    except ValidationError as invalid:
        problems = [_explained(document, error) for error in invalid.errors()[:_MAX_PROBLEMS]]
        raise InputError("\n".join(problems)) from None


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    studies = bundled("studies")
    if source in studies:
        return studies[source]
    raise InputError(
        f"{source}: no such study file. Give a YAML file's path, a store, or a bundled study: "
        f"{', '.join(studies)}."
    )


@cache
def _preset(path: Path) -> dict[str, Any]:
    return {"name": path.stem, **Document(path).content}


def _expanded(
    document: Document, kind: str, position: int, entry: Any, wants_wordings: bool
) -> Any:
    """A bare name is a bundled entry; `preset:` is one with some fields replaced."""
    if isinstance(entry, str):
        entry = {"preset": entry}
    elif (
        isinstance(entry, dict) and entry.keys() == {"name"} and str(entry["name"]) in bundled(kind)
    ):
        entry = {"preset": entry["name"]}
    if not isinstance(entry, dict) or "preset" not in entry:
        return entry
    changes = dict(entry)
    name, presets = str(changes.pop("preset")), bundled(kind)
    if name not in presets:
        raise document.error(
            (kind, position),
            f"no bundled {kind[:-1]} is called `{name}`; {suggestion(name, list(presets))}",
        )
    preset = _preset(presets[name])
    for key in ("sampling", "engine", "metadata", "headers"):
        if isinstance(changes.get(key), dict):
            changes[key] = preset.get(key, {}) | changes[key]
    # Bundled wordings are used only if asked for, and would not fit a prompt that was replaced.
    if not wants_wordings or changes.keys() & {"actor", "mentalizer"}:
        preset = {key: value for key, value in preset.items() if key != "wordings"}
    return preset | changes


def _with_items_located(entry: Any, folder: Path) -> Any:
    if not isinstance(entry, dict) or not isinstance(entry.get("items"), str | os.PathLike):
        return entry
    return entry | {"items": folder / os.path.expanduser(entry["items"])}


def _overrides(samples: int | str | None, wordings: int | str | None) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for name, count in (("samples", samples), ("wordings", wordings)):
        if count is None:
            continue
        try:
            overrides[name] = whole_number(str(count))
        except ValueError as error:
            raise InputError(f"--{name}: {error}") from None
        if overrides[name] < 1:
            raise InputError(f"--{name}: give a count of 1 or more")
    return overrides


def _budget_option(budget: float | str | None) -> float | None:
    if budget is None:
        return None
    if str(budget).strip().lower() == "none":
        return math.inf
    with suppress(ValueError, TypeError):
        if 0 <= float(budget) < math.inf:
            return float(budget)
    raise InputError("--budget: give an amount in USD of 0 or more, such as 12.50, or `none`")


def _explained(document: Document, error: Any) -> str:
    place: Place = tuple(error["loc"])
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, FieldError):
        place += cause.place
    problem = str(cause) if cause else _PLAIN_WORDS.get(error["type"], error["msg"])
    if error["type"] == "literal_error":
        problem = f"`{str(error['input'])[:40]}` is unknown; use {error['ctx']['expected']}"
    return str(document.error(place, problem.replace("Input should", "it should")))


def chosen_names(
    option: str, arguments: str | Sequence[str], known: list[str], owner: str
) -> set[str]:
    """Each argument is a name, or several with commas between."""
    names = {
        name
        for argument in ([arguments] if isinstance(arguments, str) else arguments)
        for name in ([argument] if argument in known else map(str.strip, argument.split(",")))
    }
    if not names:
        raise InputError(f"--{option}: the list is empty; name some, or leave it out for all")
    for name in sorted(names - set(known)):
        cure = suggestion(name, known[:1000]) if known else "leave it out"
        raise InputError(f"--{option}: {owner} has no `{name}`; {cure:.1000}")
    return names
