"""A one-model study, and stores of it."""

from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR

THINGS = {
    "name": "things",
    "answer": "text",
    "actor": "Name a {thing}.",
    "mentalizer": "Guess: {actor_prompt}",
    "items": [{"thing": "river"}, {"thing": "citty"}, {"thing": "fish"}],
}


def study(scenarios=(COLOUR,), variants=("default",), **model):
    models = [{"backend": "openai", "model": "m", "base_url": "http://127.0.0.1:9/v1", **model}]
    return {
        "name": "s",
        "samples": 6,
        "models": models,
        "scenarios": scenarios,
        "variants": variants,
    }


def plant(out, answer="red", count=6, **keys):
    def replies(cell, role, question=None):
        return [f"Answer: {question.item if question else answer}"] * count

    return plant_store(study(**keys), out, replies)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
