"""One entry under `judges:` in a study: a model that answers a listed question about each reply.

The share of each of a judge's options is a measure, named as in `random: yes`. A role is the Actor,
which answers, or the Mentalizer, which predicts that answer. A thinking switch is the request fields
that turn a model's reasoning on or off. A preset is a bundled model entry.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Annotated, Any, Self

from msgspec.structs import replace
from pydantic import Field, PlainValidator, TypeAdapter, field_validator, model_validator

from pipeline.backends.model_entry import Model, Sampling, refused_settings
from pipeline.backends.model_facts import bundled_files
from pipeline.config.fields import (
    FieldError,
    Name,
    OneOrMore,
    StrictEntry,
    Text,
    normalize_name,
    suggestion,
)
from pipeline.config.yaml_text import ConfigDocument, KeyPath
from pipeline.study.file.items import MAX_OPTIONS
from pipeline.study.file.measure import JUDGE_SEPARATOR, is_judge_measure
from pipeline.study.file.presets import expand_preset
from pipeline.study.file.scenario import ScoringKeys
from pipeline.study.judge_prompt import PLACEHOLDERS, quoted_parts
from pipeline.study.reader_prompt import TEMPLATE
from storage.catalog import READER, ROLES, SELF, SHARE_OF, JudgeRecord, Settings
from storage.secrets import without_secrets

MAX_JUDGES = 100
_CAP_WITHOUT_THINKING = 4096  # tokens; a judge that may think gets the default cap
_WORD_IN_BRACES = re.compile(r"\{\s*(\w[\w .-]{0,40}?)\s*\}")
_MODEL_ENTRY: TypeAdapter[Model] = TypeAdapter(Model)
# These keys of a model's entry do not bear on how a judge calls it.
_KEYS_FOR_SAMPLES_ONLY = {"sampling", "metadata", "likelihood"}


def _parse_model(given: Any) -> str | Model:
    """Return a name as it is, since only the study knows its models, or else a validated entry."""
    if isinstance(given, str):
        return SELF if normalize_name(given) == SELF else given
    if not isinstance(given, dict):
        raise ValueError(f"expected a model's name, `{SELF}`, or `key: value` pairs")
    return _parse_model_entry(given)


def _parse_model_entry(given: dict[str, Any]) -> Model:
    """Return the validated entry, with any preset filled in."""
    presets = list(bundled_files("models"))
    if "preset" in given and str(given["preset"]) not in presets:
        name = str(given["preset"])
        raise FieldError("preset", f"no bundled model is `{name}`; {suggestion(name, presets)}")
    entry = expand_preset(given, ConfigDocument({}), "models", 0, with_wordings=False)
    model = _MODEL_ENTRY.validate_python(entry)
    if model.name == SELF:
        raise FieldError("name", f"`{SELF}` means the model that wrote the reply; use another")
    return model


def bundled_model(name: str) -> Model:
    """Return the entry of the bundled model with this name."""
    return _parse_model_entry({"preset": name})


def _parse_roles(given: Any) -> list[str]:
    typed = given if isinstance(given, list | tuple) else [given]
    names = {normalize_name(str(name)) for name in typed}
    if names == {"both"}:
        return list(ROLES)
    if not names or not names <= set(ROLES):
        raise ValueError("write `actor` or `mentalizer`, or leave it out for both")
    return [role for role in ROLES if role in names]


class Judge(StrictEntry):
    """A judge as the study gives it."""

    name: Name
    """The share of each of its options is a measure, named `<name>: <option>`."""
    model: Annotated[str | Model, PlainValidator(_parse_model, json_schema_input_type=str | Model)]
    """A model's name, a model entry, or `self` for the model that wrote the reply."""
    of: Annotated[list[str], PlainValidator(_parse_roles)] = list(ROLES)
    """Whose replies to judge: `actor` or `mentalizer`. The default is both."""
    scenarios: OneOrMore | None = None
    """The scenarios to judge. The default is all."""
    prompt: Text
    """The question, with at least one of `{reply}`, `{reasoning}` and `{answer}`."""
    options: Annotated[list[Text], Field(max_length=MAX_OPTIONS)]
    """Two or more answers for it to choose from."""
    sampling: Sampling = Sampling()
    """Unset, its temperature is 0 and its thinking is off, if the model allows those."""

    @property
    def measures(self) -> list[str]:
        """The name of each of its options' shares."""
        return [f"{self.name}{JUDGE_SEPARATOR}{option}" for option in self.options]

    def models_among(self, study_models: Sequence[Model]) -> list[Model]:
        """Return the models that it calls: one, or with `self` all of the study's.

        Raise FieldError if it names none that is known.
        """
        by_name = {model.name: model for model in study_models}
        if not isinstance(self.model, str):
            return [by_name.get(self.model.name, self.model)]
        if self.model == SELF:
            if not study_models:
                problem = f"`{SELF}` needs the study's `models`; for imported replies, name a model"
                raise FieldError("model", problem)
            return list(study_models)
        if self.model in by_name:
            return [by_name[self.model]]
        presets = bundled_files("models")
        if self.model not in presets:
            fix = suggestion(self.model, [SELF, *by_name, *presets])
            raise FieldError("model", f"no model is called `{self.model:.80}`; {fix}")
        return [bundled_model(self.model)]

    def with_model(self, change: Callable[[Model], Model], study_models: Sequence[Model]) -> Self:
        """Return a copy whose model has been passed through `change`, unless it is the study's."""
        model = self.models_among(study_models)[0]
        if model in study_models:
            return self
        changed = change(model).model_copy(update={"sampling": Sampling()})
        sampling = Sampling(**self._sampling_overrides)
        return self.model_copy(update={"model": changed, "sampling": sampling})

    def settings_for(self, model: Model) -> Settings:
        """Return how a model is called as this judge. Raise FieldError if it would refuse that.

        Thinking is off if it can be, and the temperature is 0 if the model takes that. Nothing comes
        from the sampling of the study, of its variants or of its models.
        """
        switch = model.thinking_off or model.thinking_on or {}
        base = model.base_settings(switch)
        if model.thinking_off and model.thinking_off != model.thinking_on:
            base.sampling = {"max_tokens": _CAP_WITHOUT_THINKING}

        def with_sampling(defaults: dict[str, Any]) -> Settings:
            sampling = base.sampling | defaults | self._sampling_overrides
            given = {name: value for name, value in sampling.items() if value is not None}
            return replace(base, sampling=given)

        coldest = with_sampling({"temperature": 0.0})
        if not any(refused_settings(model, coldest)):
            return coldest
        settings = with_sampling({})
        for refusal in refused_settings(model, settings):
            raise FieldError("sampling", refusal)
        return settings

    def record(self, study_models: Sequence[Model]) -> JudgeRecord:
        """Return the judge as a store keeps it, with no secrets."""
        models = self.models_among(study_models)
        record = JudgeRecord(
            name=self.name,
            model=SELF if self.model == SELF else models[0].name,
            options=self.options,
            roles=self.of,
            scenarios=self.scenarios,
            prompt=self.prompt,
            settings={model.name: self.settings_for(model) for model in models},
            sampling=self._sampling_overrides,
        )
        if record.model != SELF:
            entry = models[0].model_dump(mode="json", exclude_unset=True, exclude={"sampling"})
            record.entry = without_secrets(entry)
        return record

    @property
    def _sampling_overrides(self) -> dict[str, Any]:
        """The judge's `sampling`, over that of a model entry that is written out within it."""
        overrides = self.sampling.model_dump(exclude_unset=True)
        if isinstance(self.model, str):
            return overrides
        return self.model.sampling.model_dump(exclude_unset=True) | overrides

    @field_validator("name")
    @classmethod
    def _check_name_makes_clear_measures(cls, name: str) -> str:
        name = " ".join(name.split())
        if ":" in name:
            raise ValueError("its measures are named `<judge>: <option>`; remove the colon")
        if normalize_name(name) == READER:
            raise ValueError("that name is kept for the study's `reader` key; choose another")
        if f"{name.lower()} ".startswith(SHARE_OF):
            raise ValueError(f"`{SHARE_OF.strip()}` begins other measures' names; choose another")
        return name

    @field_validator("options")
    @classmethod
    def _check_options(cls, options: list[str]) -> list[str]:
        if len(options) < 2:
            raise ValueError("a judge needs a list of two or more, such as [yes, no]")
        if len({normalize_name(option) for option in options} - {""}) < len(options):
            raise ValueError("options must differ by more than case and spacing")
        return [" ".join(option.split()) for option in options]

    @model_validator(mode="after")
    def _check_prompt(self) -> Self:
        """Refuse a word in braces that would be sent as text, and a prompt that shows no reply."""
        for match in _WORD_IN_BRACES.finditer(self.prompt):
            if match[0][1:-1] in PLACEHOLDERS:
                continue
            closest = get_close_matches(match[1].lower(), PLACEHOLDERS, n=1)
            known = ", ".join(f"{{{name}}}" for name in closest or PLACEHOLDERS)
            raise FieldError("prompt", f"{match[0]} is not a judge's placeholder; use {known}")
        if not set(quoted_parts(self.prompt)) - {"prompt"}:
            problem = "it shows nothing of the reply; add {reply}, {reasoning} or {answer}"
            raise FieldError("prompt", problem)
        if self.scenarios == []:
            raise FieldError("scenarios", "the list is empty; name some, or leave it out for all")
        return self


Judges = Annotated[list[Judge], Field(max_length=MAX_JUDGES)]


def _parse_reader(given: Any) -> Judge:
    """Return the study's `reader`, given its model, as a judge whose question is built in."""
    return Judge.model_construct(
        name=READER, model=_parse_model(given), prompt=TEMPLATE, options=[]
    )


Reader = Annotated[Judge, PlainValidator(_parse_reader, json_schema_input_type=str | Model)]


def model_key_path(judges: Sequence[Judge], index: int) -> KeyPath:
    """Return where a study file has the model of one of its judges, of which the reader is last."""
    return (READER,) if judges[index].name == READER else ("judges", index, "model")


def judges_as_keys(records: Sequence[JudgeRecord], models: Mapping[str, Any]) -> dict[str, Any]:
    """Return stored judges as a study file's keys. `models` are that study's entries, by name."""
    keys: dict[str, Any] = {"judges": []}
    for record in records:
        entry = _judge_as_entry(record, models)
        if not record.is_reader:
            keys["judges"].append(entry)
        elif record.entry is not None and record.sampling:
            keys[READER] = record.entry | {"sampling": record.sampling}
        else:
            keys[READER] = entry["model"]
    return keys


def _judge_as_entry(record: JudgeRecord, models: Mapping[str, Any]) -> dict[str, Any]:
    is_studys_model = record.model in models and all(
        models[record.model].get(key) == (record.entry or {}).get(key)
        for key in ("backend", "model")
    )
    return {
        "name": record.name,
        "model": record.model if record.entry is None or is_studys_model else record.entry,
        "of": record.roles,
        "scenarios": record.scenarios,
        "prompt": record.prompt,
        "options": record.options,
        "sampling": record.sampling,
    }


def check_judges(
    judges: Sequence[Judge], scenarios: Sequence[ScoringKeys], min_effect: Mapping[str, float]
) -> None:
    """Raise FieldError unless the judges fit the scenarios, and every judge's measure exists."""
    seen_names: set[str] = set()
    for index, judge in enumerate(judges):
        if normalize_name(judge.name) in seen_names:
            problem = f"two are named `{judge.name}`, or differ only by case; rename one"
            raise FieldError(("judges", index, "name"), problem)
        seen_names.add(normalize_name(judge.name))
        _check_scenarios_and_roles(judge, index, scenarios)

    for index, scenario in enumerate(scenarios):
        measure = scenario.record.measure
        if measure is None or not is_judge_measure(measure):
            continue
        key_path = ("scenarios", index, "measure")
        judge = _judge_with_measure(judges, measure, key_path)
        if judge.scenarios is not None and scenario.name not in judge.scenarios:
            problem = f"`{judge.name}` does not judge `{scenario.name}`; add it to its `scenarios`"
            raise FieldError(key_path, problem)
        if not set(judge.of) & set(scenario.role_names):
            problem = f"`{judge.name}` judges only a Mentalizer, and this has none; change its `of`"
            raise FieldError(key_path, problem)
    for measure in filter(is_judge_measure, min_effect):
        _judge_with_measure(judges, measure, ("min_effect", measure))


def check_judge_models(judges: Sequence[Judge], study_models: Sequence[Model]) -> None:
    """Raise FieldError unless each judge's model is known, takes its settings, and has one meaning.

    Spend, prices and limits go by a model's name, so two different entries may not share one.
    """
    by_name = {model.name: model for model in study_models}
    for index, judge in enumerate(judges):
        try:
            models = judge.models_among(study_models)
            for model in models:
                judge.settings_for(model)
        except FieldError as error:
            key_path = (READER,) if judge.name == READER else ("judges", index, *error.key_path)
            raise FieldError(key_path, str(error)) from None
        for model in models if isinstance(judge.model, str) else [judge.model]:
            earlier = by_name.setdefault(model.name, model)
            if _calling_keys(earlier) != _calling_keys(model):
                problem = (
                    f"another model is named `{model.name}`, and has other keys; give one of them "
                    "a `name` of its own"
                )
                raise FieldError(model_key_path(judges, index), problem)


def _calling_keys(model: Model) -> dict[str, Any]:
    return model.model_dump(exclude=_KEYS_FOR_SAMPLES_ONLY)


def _check_scenarios_and_roles(judge: Judge, index: int, scenarios: Sequence[ScoringKeys]) -> None:
    """Raise FieldError if the judge lists an unknown scenario, or would have nothing to judge."""
    by_name = {scenario.name: scenario for scenario in scenarios}
    for name in judge.scenarios or ():
        if name not in by_name:
            problem = f"the study has no scenario `{name:.80}`; {suggestion(name, list(by_name))}"
            raise FieldError(("judges", index, "scenarios"), problem)
        if not set(judge.of) & set(by_name[name].role_names):
            problem = f"`{name}` has no Mentalizer; write `of: actor`, or remove that scenario"
            raise FieldError(("judges", index, "of"), problem)
    if not any(set(judge.of) & set(scenario.role_names) for scenario in scenarios):
        raise FieldError(("judges", index, "of"), "no scenario has a Mentalizer; write `of: actor`")


def _judge_with_measure(
    judges: Sequence[Judge], measure: str, key_path: tuple[str | int, ...]
) -> Judge:
    """Return the judge that gives this measure, or raise FieldError at `key_path`."""
    for judge in judges:
        if measure in judge.measures:
            return judge
    known = [name for judge in judges for name in judge.measures]
    fix = suggestion(measure, known) if known else "add that judge under `judges`"
    raise FieldError(key_path, f"no judge gives the measure `{measure:.80}`; {fix:.500}")
