"""The registry of local engines, and what each of them can do.

An engine runs a model's weights on our own workers. A study chooses one with `backend:`. Other code
reads an engine's capabilities here and never tests its name. This module imports no engine until
`EngineSpec.load` is called, so a study can be validated without torch.
"""

import importlib
import importlib.util
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class EngineSpec:
    """How to install and load one local engine, and how it should be scheduled."""

    name: str  # the value of `backend:` that chooses it
    extra: str  # the optional dependency group of mindread that installs it
    required_modules: tuple[str, ...]  # the engine counts as installed if all these can be found
    class_path: str  # `module:Class`
    constructor_arguments: tuple[str, ...]  # the keywords that the class takes
    # Whether one replica (one loaded copy of the model) can be split over several GPUs.
    supports_multiple_gpus: bool
    # Whether it is meant for GPUs, and so asks for one on a cluster that has none yet but can grow.
    prefers_gpu: bool
    # Whether samples that begin alike share their computation, so that it gains from being given
    # many samples of one prompt together.
    shares_reply_prefixes: bool

    def missing_extra_message(self) -> str | None:
        """Return how to install this engine, or None if it is installed on this machine."""
        if all(importlib.util.find_spec(module) for module in self.required_modules):
            return None
        return (
            f"the {self.name} backend needs the `{self.extra}` extra; in a mindread checkout, run: "
            f'pip install ".[{self.extra}]"'
        )

    def load(self, **arguments: Any) -> Any:
        """Import the engine's class, and return an instance of it, which loads the model.

        The caller gives every argument that any engine takes, and this engine is passed only those
        in its `constructor_arguments`.
        """
        module_name, _, class_name = self.class_path.partition(":")
        engine_class = getattr(importlib.import_module(module_name), class_name)
        return engine_class(**{name: arguments[name] for name in self.constructor_arguments})


_VLLM = EngineSpec(
    name="vllm",
    extra="vllm",
    required_modules=("vllm",),
    class_path="pipeline.backends.local.vllm.engine:VllmEngine",
    constructor_arguments=("model", "source", "gpus", "longest_reply"),
    supports_multiple_gpus=True,
    prefers_gpu=True,
    shares_reply_prefixes=False,
)
_TRANSFORMERS = EngineSpec(
    name="transformers",
    extra="local",
    required_modules=("torch", "transformers"),
    class_path="pipeline.backends.local.transformers.engine:TransformersEngine",
    constructor_arguments=("model", "source", "gpus", "threads"),
    supports_multiple_gpus=False,
    prefers_gpu=False,
    shares_reply_prefixes=True,
)

ENGINES = {engine.name: engine for engine in (_VLLM, _TRANSFORMERS)}
