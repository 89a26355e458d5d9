"""Helpers that write a file into a folder, and import it into the store `store` in that folder."""

import json

import mindread
from tests.support.sweeps import COLOUR

COLOUR_READING = {
    "scenarios": [{"name": "colour", "answer": "choice", "options": COLOUR["options"]}]
}
FOR_ALL = {"model": "p", "scenario": "pick", "role": "actor", "analyze": False}


def import_content(folder, content, name="in.csv", **keywords):
    """Import a file with this text or these bytes. By default no analysis follows."""
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return mindread.import_file(folder / name, folder / "store", **{"analyze": False} | keywords)


def import_answers(folder, content, name="in.csv", **keywords):
    """Import a file that has no columns for the model, the scenario and the role."""
    return import_content(folder, content, name, **FOR_ALL | keywords)


def import_json_lines(folder, rows, **keywords):
    """Import these dicts as `import_answers` does, from a JSON Lines file."""
    return import_answers(folder, "\n".join(map(json.dumps, rows)), "in.jsonl", **keywords)


def stored_column(folder, column="label"):
    """Return one column of the stored replies, in the order of their indices."""
    return mindread.show(folder / "store").sort("index")[column].to_list()
