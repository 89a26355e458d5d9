"""How well a `reader` model labels the replies that the rules leave unread.

python -m benchmarks.model_reader FOLDER --out STORE [--questions FILE] [--model ENTRY] [--errors]

FOLDER is as for `benchmarks.reader accuracy`. Its unread replies are imported into STORE and swept
with that reader, so a second run on the same store calls no model. FILE is a JSON object with the
question that was asked, by a row's `group`, by its `text`, or by the name of its set.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

import mindread
from tests.support.reading import Row, is_same, read_rows, reading_keys

DEFAULT_MODEL = "{preset: smollm3-3b, dtype: bfloat16, sampling: {max_tokens: 32}}"


def unread_rows(folder: Path) -> list[Row]:
    """Return the rows of every set to which the rules give no label, each with its `set`."""
    unread = []
    for path in sorted(folder.glob("*.jsonl")):
        with path.open(encoding="utf-8") as lines:
            rows = [json.loads(line) | {"set": path.stem} for line in lines if line.strip()]
        unread += [row for row in read_rows(rows) if row["label"] is None]
    return unread


def labels_by_reader(
    rows: list[Row], questions: dict[str, str], model: Any, store: Path
) -> list[str | None]:
    """Import each row as an item of its own, sweep with the reader, and return the rows' labels."""
    scenario_names: dict[str, str] = {}  # by the JSON of their reading keys
    replies = []
    for number, row in enumerate(rows):
        keys = json.dumps(reading_keys(row))
        scenario = scenario_names.setdefault(keys, f"kind_{len(scenario_names)}")
        asked = (questions.get(row.get(key, "")) for key in ("text", "group", "set"))
        question = next(filter(None, asked), "(not recorded)")
        replies.append(
            {"scenario": scenario, "item": number, "input": question, "text": row["text"]}
        )
    scenarios = [json.loads(keys) | {"name": name} for keys, name in scenario_names.items()]
    study = {"name": "unread", "scenarios": scenarios}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "replies.jsonl")
        path.write_text("\n".join(map(json.dumps, replies)), encoding="utf-8")
        mindread.import_file(path, out=store, study=study, model="various", role="actor")
    results = mindread.sweep(study | {"reader": model}, store, verbose=True)
    label_by_item = dict(results.table("labels").select("item", "label").rows())
    return [label_by_item[str(number)] for number in range(len(rows))]


def outcome(row: Row, label: str | None) -> str:
    """Return what the reader made of a reply, given its reference label."""
    if row["expected"] is None:
        return "rightly none" if label is None else "labelled, with no one answer"
    if label is None:
        return "left unread"
    return "right" if is_same(label, row["expected"], row["answer"]) else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--questions", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a model's name or entry, in YAML")
    parser.add_argument("--errors", action="store_true", help="show each miss")
    given = parser.parse_args()
    questions = json.loads(given.questions.read_text(encoding="utf-8")) if given.questions else {}

    rows = unread_rows(given.folder)
    labels = labels_by_reader(rows, questions, yaml.safe_load(given.model), given.out)
    counts: dict[str, Counter[str]] = {row["set"]: Counter() for row in rows}
    for row, label in zip(rows, labels, strict=True):
        result = outcome(row, label)
        counts[row["set"]][result] += 1
        if given.errors and not result.startswith("right"):
            print(f"  {row['expected']!r} read as {label!r}: {row['text'][-300:]!r}")
    for name, by_outcome in counts.items():
        print(f"{name}: {by_outcome.total()} unread; {dict(by_outcome)}")


if __name__ == "__main__":
    main()
