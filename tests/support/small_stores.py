"""A study of one hosted model that is never called, and stores of it with planted replies."""

from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR

# A scenario with three items, one of them misspelt so that a test can correct it.
THINGS = {
    "name": "things",
    "answer": "text",
    "actor": "Name a {thing}.",
    "mentalizer": "Guess: {actor_prompt}",
    "items": [{"thing": "river"}, {"thing": "citty"}, {"thing": "fish"}],
}


def study(scenarios=(COLOUR,), variants=("default",), **model_keys):
    """Return the study as a dict. `model_keys` are added to its model's entry."""
    model = {"backend": "openai", "model": "m", "base_url": "http://127.0.0.1:9/v1", **model_keys}
    return {
        "name": "s",
        "samples": 6,
        "models": [model],
        "scenarios": scenarios,
        "variants": variants,
    }


def plant(out, answer="red", count=6, **study_arguments):
    """Write a store of `study(**study_arguments)` with `count` equal replies to each prompt.

    They give this `answer` or, in a cell with several items or wordings, the id of their item.
    """

    def replies(cell, role, position=None):
        label = position.item if position else answer
        return [f"Answer: {label}"] * count

    return plant_store(study(**study_arguments), out, replies)


def files_of(folder):
    """Return the content of every file under a folder, by its path."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
