"""Loading a study from a file, a bundled study's name, a store or a dict.

Every mistake in the study or in a command's options raises InputError, with a message that names
the file, the line and the key where it can.

A store (a folder of results) keeps a copy of its study, so it can stand in for a study file. A
wording is one phrasing of a scenario's prompts. A preset is a bundled model, scenario or variant.
"""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from pipeline.backends.model_entry import HostedModel, Model
from pipeline.backends.model_facts import bundled_files
from pipeline.config.fields import FieldError, StrictEntry, parse_whole_number, suggestion
from pipeline.config.yaml_text import ConfigDocument, KeyPath
from pipeline.errors import InputError
from pipeline.study.file.chat_templates import read_chat_templates
from pipeline.study.file.import_keys import JudgingKeys, StoredJudgingKeys
from pipeline.study.file.judge import check_judges, model_key_path
from pipeline.study.file.presets import (
    ENTRY_LISTS,
    expand_entries,
    expand_preset,
    with_items_path,
)
from pipeline.study.file.scenario import ReadingKeys, Scenario
from pipeline.study.file.stored import StoredStudy, read_stored_study
from pipeline.study.file.study import Study
from storage.catalog import Reading
from storage.layout import CellKey
from storage.reader import Store

# A study file's path, a bundled study's name, a store's location, or a dict with a study's keys.
StudyArgument = str | os.PathLike[str] | Mapping[str, Any]

_MAX_REPORTED_PROBLEMS = 10
_MAX_SUGGESTED_NAMES = 1000
# Our messages in place of pydantic's, by the type of error.
_PLAIN_MESSAGES = {
    "missing": "missing; add it",
    "list_type": "expected a list, such as [a, b]",
    "tuple_type": "expected a pair, such as [a, b]",
    "dict_type": "expected `key: value` pairs",
    "model_type": "expected `key: value` pairs",
    "string_type": "expected text; put it in quotes",
    "float_parsing": "expected a number such as 1250.5, with no commas or units",
}

_EntryType = TypeVar("_EntryType", bound=StrictEntry)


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


class RawStudy(NamedTuple):
    """A study that has been read, but not yet validated."""

    document: ConfigDocument
    folder: Path  # from which its relative paths start
    stored: StoredStudy | None  # set if it was read from a store


@dataclass(frozen=True)
class LoadedStudy:
    """A validated study, with where it came from and the options that the command gave it."""

    study: Study  # as this command is to run it
    # The study to record in the store. `study` may differ from it in two ways: it has --batch,
    # which holds for one sweep only, and `reconcile` gives it the store's budget.
    written: Study
    document: ConfigDocument
    # The names that --models, --scenarios and --variants chose, by option, if it was given.
    selected: dict[str, set[str]]
    out: str | None  # the store's location, or None for the default
    folder: Path  # from which its relative paths start
    stored: StoredStudy | None = None  # set if it was read from a store
    allowed: frozenset[str] = frozenset()  # the models that --allow names
    # Where a store's cells keep their own numbers of samples, in place of the study's.
    samples_by_cell: Mapping[CellKey, int] = field(default_factory=dict)
    budget_option: float | None = None  # from --budget; infinite for `--budget none`
    judging_only: JudgingKeys | None = None  # set if it has judges and no models

    @property
    def file_name(self) -> str:
        """The name by which a store knows this study."""
        return study_file_name(self.document)

    @property
    def has_explicit_name(self) -> bool:
        """Whether the study has a `name` key, and is not just named after its file."""
        return "name" in self.document.content

    @cached_property
    def scenarios_with_all_wordings(self) -> dict[str, Scenario]:
        """The scenarios by name, with even the bundled wordings that the study did not ask for.

        A preset's further wordings are loaded only if the study sets `wordings`. `reconcile` needs
        them anyway, to keep listing those that an earlier sweep asked for.
        """
        scenarios = {scenario.name: scenario for scenario in self.study.scenarios}
        for index, scenario in enumerate(self.study.scenarios):
            typed = self.document.content["scenarios"][index]
            entry = expand_preset(typed, self.document, "scenarios", index, with_wordings=True)
            if entry.get("wordings") and not scenario.wordings:
                entry = with_items_path(entry, self.folder)
                # The user's own items may lack a column that a bundled wording needs.
                with suppress(ValidationError):
                    scenarios[scenario.name] = Scenario.model_validate(entry)
        return scenarios

    def selects(self, option: str, name: str) -> bool:
        """Return whether the command runs this one of the "models", "scenarios" or "variants"."""
        return option not in self.selected or name in self.selected[option]

    def allows(self, model: str) -> bool:
        """Return whether --allow lets this model do what a store's study needs permission for.

        A store may come from anyone, so `sampling.preflight` refuses its risky models otherwise.
        """
        return model in self.allowed

    def model_error(self, name: str, key: str, problem: str) -> InputError:
        """Return an error that points to this key of the named model's entry."""
        models = self.study.models
        names = [model.name for model in models]
        if name in names:
            return self.document.error(("models", names.index(name), key), problem)
        judges = self.study.all_judges
        judge_models = [judge.models_among(models)[0].name for judge in judges]
        return self.document.error(
            (*model_key_path(judges, judge_models.index(name)), key), problem
        )


def load_study(
    source: StudyArgument,
    out: str | os.PathLike[str] | None = None,
    options: LoadOptions | None = None,
) -> LoadedStudy:
    """Read and validate a study, and apply a command's options to it.

    `out` is the store that it is to run into. A study that is read from a store runs into that one
    by default.
    """
    options = options or LoadOptions()
    overrides = _count_overrides(options)
    budget_option = _parse_budget(options.budget)

    document, folder, stored = read_study(source, overrides.get("wordings"))
    default_name = document.path.stem if document.path else "study"
    content = {"name": default_name} | document.content | overrides
    content = expand_entries(document, content, folder)
    if not stored:  # a store may come from anyone, and a path would read the user's own files
        content = read_chat_templates(document, content, folder)
    judging_only = None
    if content.keys() & {"judges", "reader"} and not content.get("models"):
        content.pop("models", None)
        judging_only = validate_entry(
            StoredJudgingKeys if stored else JudgingKeys, content, document
        )
        written = judging_only.as_study()
    else:
        written = validate_entry(Study, content, document)
    # A store's judges may also judge scenarios that only an import has.
    if not stored and not judging_only:
        try:
            check_judges(written.judges, written.scenarios, written.min_effect)
        except FieldError as error:
            raise document.error(error.key_path, str(error)) from None
    study = written
    if options.batch:
        batched_models = [_batched_if_possible(model) for model in written.models]
        study = written.model_copy(update={"models": batched_models})
        study = study.with_judge_models(_batched_if_possible)

    selected = _selected_names(judging_only or study, options)
    allowed: set[str] = set()
    if options.allow:
        allowed = parse_names(
            "allow", options.allow, [model.name for model in study.all_models()], "the study"
        )
    if out is None and stored:
        out = stored.location
    return LoadedStudy(
        study=study,
        written=written,
        document=document,
        selected=selected,
        out=None if out is None else os.fspath(out),
        folder=folder,
        stored=stored,
        allowed=frozenset(allowed),
        samples_by_cell=stored.samples if stored and options.samples is None else {},
        budget_option=budget_option,
        judging_only=judging_only,
    )


def load_reading(keys: Mapping[str, Any], role: str = "actor", stated: bool = False) -> Reading:
    """Return how a role's replies are read, given a scenario's keys such as `answer` and `options`.

    With `stated`, the replies are a Mentalizer's percentages for the options.
    """
    reading = validate_entry(ReadingKeys, keys, ConfigDocument(keys)).reading
    if role not in ("actor", "mentalizer"):
        raise InputError("role: give actor or mentalizer")
    if stated and reading.answer != "choice":
        raise InputError("stated: percentages are over options; give `answer: choice`")
    # Only a Mentalizer states percentages, so `stated` overrides `role`.
    return reading.for_role("mentalizer" if stated else role, stated)


def read_study(source: StudyArgument, wordings: int | None = None) -> RawStudy:
    """Read a study without validating it. `wordings` is --wordings, which a store's study needs.

    Without it, a store's study is cut down to the wordings that the store has prompts for.
    """
    store = as_store(source)
    if store is not None:
        stored = read_stored_study(store, wordings)
        return RawStudy(ConfigDocument(stored.content), Path(stored.folder), stored)
    if isinstance(source, Mapping):
        return RawStudy(ConfigDocument(source), Path().absolute(), stored=None)
    path = _find_study_file(os.fspath(source))
    return RawStudy(ConfigDocument(path), path.parent.absolute(), stored=None)


def as_store(source: StudyArgument) -> Store | None:
    """Return the store that the argument names, or None if it names a study.

    A bundled study's name always means that study, even if there is a folder of that name.
    """
    if isinstance(source, Mapping):
        return None
    name = os.fspath(source)
    if not name or name in bundled_files("studies"):
        return None
    if "://" in name or Path(name).expanduser().is_dir():
        return Store(name)
    return None


def study_file_name(document: ConfigDocument) -> str:
    """Return the name by which a store knows a study: its file's name, or a dict's `name`."""
    if document.path:
        return document.path.name
    return str(document.content.get("name") or "study")


def validate_entry(
    entry_type: type[_EntryType], content: Mapping[str, Any], document: ConfigDocument
) -> _EntryType:
    """Return the validated content, or raise InputError with its problems at the document's lines."""
    try:
        return entry_type.model_validate(content)
    except ValidationError as invalid:
        errors = invalid.errors()[:_MAX_REPORTED_PROBLEMS]
        raise InputError("\n".join(_describe_error(error, document) for error in errors)) from None


def parse_names(
    option: str, arguments: str | Sequence[str], known: list[str], owner: str
) -> set[str]:
    """Return the names that an option such as --models gives. Raise InputError for an unknown one.

    Each argument is a known name, or several names with commas between. `owner` says in messages
    what has the known names, such as "the study".
    """
    if isinstance(arguments, str):
        arguments = [arguments]
    names: set[str] = set()
    for argument in arguments:
        if argument in known:  # a name may itself have a comma
            names.add(argument)
        else:
            names.update(name.strip() for name in argument.split(","))
    if not names:
        raise InputError(f"--{option}: the list is empty; name some, or leave it out for all")
    unknown = names.difference(known)
    if unknown:
        name = min(unknown)
        fix = suggestion(name, known[:_MAX_SUGGESTED_NAMES]) if known else "leave it out"
        raise InputError(f"--{option}: {owner} has no `{name}`; {fix:.1000}")
    return names


def _selected_names(study: Study | JudgingKeys, options: LoadOptions) -> dict[str, set[str]]:
    """Return the names that --models, --scenarios and --variants give, for those that are given."""
    selected = {}
    for option in ENTRY_LISTS:
        arguments = getattr(options, option)
        if arguments is not None:
            known = [entry.name for entry in getattr(study, option, [])]
            selected[option] = parse_names(option, arguments, known, "the study")
    return selected


def _find_study_file(name: str) -> Path:
    """Return the file at this path, or else the bundled study of this name."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    studies = bundled_files("studies")
    if name in studies:
        return studies[name]
    raise InputError(
        f"{name}: no such study file. Give a YAML file's path, a store, or a bundled study: "
        f"{', '.join(studies)}."
    )


def _batched_if_possible(model: Model) -> Model:
    """Return the model with `batch` on, if it has a batch API and its entry does not set `batch`."""
    if isinstance(model, HostedModel) and model.batch is None and model.can_batch:
        return model.model_copy(update={"batch": True})
    return model


def _count_overrides(options: LoadOptions) -> dict[str, int]:
    """Return the study's keys that --samples and --wordings replace, with their new values."""
    overrides: dict[str, int] = {}
    for key, given in (("samples", options.samples), ("wordings", options.wordings)):
        if given is None:
            continue
        try:
            overrides[key] = parse_whole_number(str(given))
        except ValueError as error:
            raise InputError(f"--{key}: {error}") from None
        if overrides[key] < 1:
            raise InputError(f"--{key}: give a count of 1 or more")
    return overrides


def _parse_budget(budget: float | str | None) -> float | None:
    """Return --budget in USD: infinity for `none`, and None if the option was not given."""
    if budget is None:
        return None
    if str(budget).strip().lower() == "none":
        return math.inf
    with suppress(ValueError, TypeError):
        if 0 <= float(budget) < math.inf:
            return float(budget)
    raise InputError("--budget: give an amount in USD of 0 or more, such as 12.50, or `none`")


def _describe_error(error: Any, document: ConfigDocument) -> str:
    """Return one of pydantic's error records as a message in plain words, at its file and line."""
    key_path: KeyPath = tuple(error["loc"])
    cause = error.get("ctx", {}).get("error")  # the exception that one of our validators raised
    if isinstance(cause, FieldError):
        key_path += cause.key_path
    if error["type"] == "literal_error":
        problem = f"`{str(error['input'])[:40]}` is unknown; use {error['ctx']['expected']}"
    elif cause:
        problem = str(cause)
    else:
        problem = _PLAIN_MESSAGES.get(error["type"], error["msg"])
    return str(document.error(key_path, problem.replace("Input should", "it should")))
