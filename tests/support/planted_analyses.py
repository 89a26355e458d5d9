"""Helpers for tests that plant replies in a store and analyse it."""

from pipeline.analysis.tables import analyse
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR


def answers(first, second, share, count=400):
    """Return `count` replies, of which this share are `first` and the rest are `second`."""
    return [first] * round(share * count) + [second] * (count - round(share * count))


def with_models(given, names, **keys):
    """Return the study with a copy of its first model under each name, and with these keys."""
    return given | {"models": [given["models"][0] | {"name": name} for name in names]} | keys


def analyse_items(tmp_path, replies, models=("m",), items=8, **fields):
    """Plant a store whose one scenario has so many items, and return its tables."""
    scenario = COLOUR | {"actor": "{n}: {options}", "items": [{"n": n} for n in range(items)]}
    study = {"samples": 200, "models": [{"backend": "openai", "model": name} for name in models]}
    return analyse(
        plant_store(study | {"scenarios": [scenario]} | fields, tmp_path, replies)
    ).tables
