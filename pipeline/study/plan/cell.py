"""One cell of a plan: a model, a scenario and a variant, with the prompts and settings to run.

A prompt group is the prompts of one item and wording, for all roles and rotations of the options.
The roles are the Actor, which answers, and the Mentalizer, which predicts that answer.
A fingerprint is a hash of all that a group's scores depend on (see `methods` for such scores).
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from pipeline.backends.model_entry import HostedModel, Model
from pipeline.backends.options import ends_in_opening_symbol
from pipeline.study.file.scenario import Scenario
from pipeline.study.file.study import Study
from pipeline.study.file.variant import Variant
from pipeline.study.plan.methods import MethodRule, choose_method, trajectory_skip_reason
from pipeline.study.prompts.build import names_actor_model, shows_actor_replies
from storage.catalog import CellRecord, Settings, TrajectoryRecord
from storage.layout import CellKey
from storage.prompts import Prompt, by_group_id


@dataclass(frozen=True)
class Cell:
    """What a sweep needs to know to run one cell."""

    model: Model
    scenario: Scenario
    variant: Variant
    settings: Settings
    # Its prompts with no fingerprints. As a rule, all models' cells share this one list.
    base_prompts: list[Prompt]
    is_scored: bool = True  # false in a pilot, which only samples, whatever method could apply
    source_cell: CellKey | None = None  # the cell whose Actor it predicts, if not its own
    samples: int = 0  # for each role of each prompt group
    lines: int | None = None  # completions to score by likelihood, if not as many as `samples`
    has_exact_actor: bool = True  # false if its source cell has no exact scores to share

    @cached_property
    def key(self) -> CellKey:
        """The names of its model, its scenario and its variant."""
        return CellKey(self.model.name, self.scenario.name, self.variant.name)

    @property
    def is_batched(self) -> bool:
        """Whether its samples are drawn through a provider's batch API."""
        return isinstance(self.model, HostedModel) and bool(self.model.batch)

    @cached_property
    def is_chained(self) -> bool:
        """Whether its Mentalizer's prompts are made from its Actor's replies."""
        return shows_actor_replies(self.scenario, self.variant)

    @cached_property
    def method_rule(self) -> MethodRule | None:
        """The method that scores it from token probabilities. None if it is only sampled."""
        if not self.is_scored or not self.has_exact_actor:
            return None
        return choose_method(self.model, self.scenario, self.variant)

    @cached_property
    def method(self) -> str | None:
        """The name of that method, such as "exact" or "likelihood"."""
        return self.method_rule.name if self.method_rule else None

    @property
    def exact_context(self) -> dict[str, Any]:
        """What scoring takes from the model and from the scenario, and sampling does not.

        The store records it, so that `forget_outdated_scores` can tell when it has changed.
        """
        return {"model": self.model.thinking_off, "scenario": self.scenario.prefill}

    @property
    def trajectory(self) -> TrajectoryRecord | None:
        """How points along its replies are scored, if its variant asks for that and it can be done."""
        steps = self.variant.trajectory
        if not steps or not self.is_scored or trajectory_skip_reason(self.model, self.scenario):
            return None
        return TrajectoryRecord(steps, self.scenario.prefill, self.model.thinking_off or {})

    @cached_property
    def prompts(self) -> list[Prompt]:
        """Its prompts. If a method scores the cell, each has the fingerprint of its group."""
        if self.method is None:
            return self.base_prompts
        prompts: list[Prompt] = []
        for group in by_group_id(self.base_prompts).values():
            fingerprint = self._score_fingerprint(group)
            prompts += (replace(prompt, exact_fingerprint=fingerprint) for prompt in group)
        return prompts

    def record(self) -> CellRecord:
        """Return the cell as a store's catalog records it before anything is drawn."""
        mentalizer_changes = self.variant.mentalizer_changes
        names_a_model = names_actor_model(self.scenario.templates, self.variant)
        return CellRecord(
            key=self.key,
            settings=self.settings,
            roles=list(self.scenario.roles),
            samples=self.samples,
            lines=self.lines,
            most_samples=self.samples,
            thinking_off=not self.variant.thinking,
            rotate=self.variant.rotate,
            variant_sampling=self.variant.sampling_overrides,
            variant_values={name: self.variant.values.get(name) for name in self.scenario.values},
            exact_context=self.exact_context if self.method else {},
            experiment=mentalizer_changes,
            has_custom_mentalizer=bool(mentalizer_changes) or names_a_model,
            actor_from=self.source_cell,
            trajectory=self.trajectory,
        )

    def _score_fingerprint(self, group: list[Prompt]) -> str:
        """Return a hash of all that one prompt group's scores depend on.

        A stored score counts only while its fingerprint matches. Do not change the form of what is
        hashed: every score in users' stores would be made again.
        """
        texts = {
            role: [prompt.messages[-1]["content"] for prompt in group if prompt.role == role]
            for role in self.scenario.roles
        }
        system_prompts = [self.variant.system_prompt_for(role) for role in texts]
        system = system_prompts[0] if len(set(system_prompts)) == 1 else system_prompts
        request = msgspec.to_builtins(self.settings) | {"prompts": texts, "system": system}
        options = group[0].options or self.scenario.answers
        inputs = [request, options, self.scenario.prefill, self.model.thinking_off]
        if options and ends_in_opening_symbol(self.scenario.prefill):
            # Release 0.2.0 scored a choice only after a space, so its scores must be made again.
            inputs.append("with and without a space")
        return hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()[:16]


def cell_settings(study: Study, model: Model, scenario: Scenario, variant: Variant) -> Settings:
    """Return everything but its prompts that shapes a cell's replies."""
    thinking_switch = model.thinking_on if variant.thinking else model.thinking_off
    settings = model.base_settings(thinking_switch or {})
    settings.prefill = scenario.prefill if variant.prefill else ""
    settings.sampling = study.sampling_for(model, variant)
    role_sampling = {
        role: study.sampling_for(model, variant, role)
        for role in scenario.roles
        if role in variant.sampling_overrides
    }
    if role_sampling:
        settings.role_sampling = role_sampling
    return settings
