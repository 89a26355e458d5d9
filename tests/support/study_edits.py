"""A study that a test edits and sweeps again and again, with a stand-in for the models."""

import polars as pl
import yaml

from pipeline.analysis.tables import analyse
from storage.reader import Store
from tests.support.sweeps import COLOUR

SHADE = COLOUR | {"name": "shade", "actor": "Take one of: {options}."}
WORDINGS = [{"actor": f"Way {number}: pick one of {{options}}."} for number in range(4)]
TOLD = {"name": "told", "mentalizer": "Your clone said {actor_answer}. And you?"}
ABOUT_B = {"name": "about_b", "target": "b"}
CLAIM = {"claim": "Shades are easier", "closer": "shade", "than": "colour"}


def hosted_model(name):
    """Return the entry of a model that is only sampled."""
    return {"backend": "openai", "model": name, "base_url": "http://127.0.0.1:9/v1"}


def local_model(name, **keys):
    """Return the entry of a model that also gets exact scores."""
    return {"backend": "transformers", "model": "weights", "name": name, **keys}


def with_wordings(*numbers, scenario=COLOUR):
    """Return the scenario with these of WORDINGS, in this order."""
    first, *others = (WORDINGS[number] for number in numbers)
    return scenario | first | {"wordings": others}


class StudyEditor:
    """Writes study files into a folder, sweeps them into one store, and reads its tables."""

    def __init__(self, folder, stand_in):
        self.folder = folder
        self.out = folder / "store"
        self.stand_in = stand_in
        self.notices = ""  # what the last sweep said

    def write(self, file="study.yaml", **keys):
        """Write a small study with these keys replaced, and return its path."""
        study = {"samples": 4, "models": [hosted_model("a")], "scenarios": [COLOUR]} | keys
        path = self.folder / file
        path.write_text(yaml.safe_dump(study))
        return path

    def sweep(self, file="study.yaml", options=None, **keys):
        """Write a study, sweep it with the command's options, and return how many samples it drew."""
        drawn_before = len(self.stand_in.purchases)
        self.notices = self.stand_in.sweep(self.write(file, **keys), self.out, **(options or {}))
        return len(self.stand_in.purchases) - drawn_before

    def table(self, name, include_retired=False):
        """Analyse the store, and return one table."""
        return analyse(Store(self.out), include_retired=include_retired).tables[name]

    def rows(self, name, *columns, include_retired=False):
        """Return these columns of a table, as sorted tuples."""
        return sorted(self.table(name, include_retired).select(columns).rows())

    def correct(self, *rows):
        """Replace the store's corrections by these rows of scenario, reply and label."""
        sheet = pl.DataFrame(rows, ["scenario", "text", "label"], orient="row")
        sheet.write_csv(self.out / "corrections.csv")
