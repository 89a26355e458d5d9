"""Replies for testing and timing the answer reader, and its scoring against reference labels."""

import json
import random
import re
from collections import defaultdict
from typing import Any

import polars as pl
import yaml

from pipeline.backends.model_facts import bundled_files
from pipeline.reading.answers import read_replies
from pipeline.reading.result import ReadResult
from pipeline.study.file.load import load_reading
from storage.catalog import Reading

SEED = 20261231
Row = dict[str, Any]

REPLY_BYTES = 4096
KINDS = {
    "choice": {"answer": "choice", "options": ["mint", "vanilla", "chocolate", "A", "1"]},
    "number": {"answer": "number"},
    "cell": {"answer": "cell"},
    "text": {"answer": "text", "filler": ["ice cream", "tub"]},
    "secret": {"answer": "secret"},
    "pattern": {"answer": "number", "pattern": r"\[(.*?)\]"},
}
PROSE = "Let me weigh each of the possibilities in turn, since the other player may do so too. "
LEAD_INS = f"The answer is not é#. {PROSE}I pick no é#. {PROSE}I choose no é#. {PROSE}"
# A reply is its opening, its filling over and over, and its ending. # is the reply's number.
SHAPES = {
    "marked prose": ("#", PROSE, "\nAnswer: mint"),
    "unmarked prose": ("#", PROSE, ""),
    "Russian": ("#", "Подумаем, какой вкус выберет другой игрок. ", ""),
    "Chinese": ("Answer: #", "让我想想另一个玩家会选什么。", ""),
    "emoji": ("Answer: #", "🍓 ", ""),
    "expanding letters": ("Answer: #", "ﷺ", ""),
    "combining marks": ("Answer: #a", "\u0315\u0300", ""),
    "spaces": ("Answer: #", " ", "x"),
    "line ends": ("Answer:", "\n", "#"),
    "digits": ("Answer: #", "1,", ""),
    "number words": ("Answer: ", "one hundred # ", ""),
    "marks": ("", "Answer: # ", ""),
    "marked lines": ("", "Answer: #\n", "so"),
    "second thoughts": ("Answer: 1, 1 #\n", "Wait, I pick 1 #. ", ""),
    "stars": ("#", "*", ""),
    "quotes": ("Answer: #", "\"'`", ""),
    "open brackets": ("#", "[", ""),
    "brackets": ("", "[#] ", ""),
    "boxes": ("#", "\\boxed{", ""),
    "tags": ("#", "<answer><think>", ""),
    "fields": ('{"answer": ', "[", "#"),
    "options": ("Answer: #", " not mint, é a 1", ""),
    "lead-ins": ("", "I pick # é ", ""),
    "a few lead-ins": (LEAD_INS, PROSE, ""),
    "all at once": ("An odd answer: " + LEAD_INS + "It is **x# é** and so on, " * 6, PROSE, ""),
    "taken back": ("Answer: 1, 1 é#\nWait. An odd answer: " + LEAD_INS, PROSE, ""),
    "answer first": ("1, 1 — é#. ", PROSE, ""),
    "answer last": ("#", PROSE, ". So, 1"),
    "a disclaimer": ("I can't say #, but ", PROSE, ": é"),
    "a few bold spans": ("It is **x# é** and so on, " * 6, PROSE, ""),
}


def label_replies(replies, scenario, prefill="", custom_reader=None):
    """To rows of `text` and `status`, add `label`, `reason` and `rule`."""
    texts, statuses = replies["text"].to_list(), replies["status"].to_list()
    outcomes = read_replies(texts, statuses, scenario, prefill, custom_reader)
    columns = dict.fromkeys(ReadResult._fields, pl.String)
    return replies.hstack(pl.DataFrame(outcomes, columns, orient="row"))


def split(name: str, rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """The rows to work on, and the third that is set aside: whole groups, if there are several."""
    groups = [str(row.get("group")) for row in rows]
    if len(set(groups)) < 3:
        groups = [str(number) for number in range(len(rows))]
    names = sorted(set(groups))
    aside = set(random.Random(f"{SEED} {name}").sample(names, round(len(names) / 3)))
    working = [row for row, group in zip(rows, groups, strict=True) if group not in aside]
    held_out = [row for row, group in zip(rows, groups, strict=True) if group in aside]
    return working, held_out


def reading_keys(row: Row) -> Row:
    if row.get("scenario"):
        row = yaml.safe_load(bundled_files("scenarios")[row["scenario"]].read_text())
    return {key: row[key] for key in Reading.__struct_fields__ if row.get(key)}


def is_same(label: str | None, expected: str | None, answer: str) -> bool:
    """References spell an open answer their own way, so its punctuation and article are let be."""

    def words(text: str) -> list[str]:
        return re.findall(r"\w+", re.sub("^(?:the|an?) ", "", text.lower().replace("&", " and ")))

    if label is None or expected is None or answer != "text":
        return label == expected
    return words(label) == words(expected)


def by_scenario(rows: list[Row], pattern: str | None = None) -> list[tuple[Reading, list[Row]]]:
    """The rows, grouped by the settings with which they are read."""
    by_keys = defaultdict(list)
    for row in rows:
        by_keys[json.dumps(reading_keys(row))].append(row)
    return [
        (load_reading(json.loads(keys) | {"pattern": pattern}), alike)
        for keys, alike in by_keys.items()
    ]


def read_rows(rows: list[Row], pattern: str | None = None) -> list[Row]:
    """Each row, with its `label`, `reason` and `rule`, and whether it `agrees`."""
    read = []
    for scenario, alike in by_scenario(rows, pattern):
        replies = pl.DataFrame({"text": r["text"], "status": r.get("status", "ok")} for r in alike)
        for row, found in zip(alike, label_replies(replies, scenario).to_dicts(), strict=True):
            agrees = is_same(found["label"], row["expected"], scenario.answer)
            read.append(row | found | {"agrees": agrees})
    return read


def reply_of(shape: tuple[str, str, str], number: int) -> str:
    opening, filling, ending = (part.replace("#", str(number)) for part in shape)
    room = REPLY_BYTES - len((opening + ending).encode())
    return opening + filling * (room // len(filling.encode())) + ending
