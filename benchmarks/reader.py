"""The answer reader: how often it is right on replies with reference labels, and how fast it is.

python -m benchmarks.reader accuracy FOLDER [--held-out] [--errors] [--pattern SET=REGEX ...]
python -m benchmarks.reader speed

FOLDER has a .jsonl file for each set. A row has `text` and `expected` (null if there is no one
answer), then a bundled `scenario` or else `answer` with any `options` or `range`, and perhaps
`group` and `status`. A third of each set is held out. Work on the rest, and look at that third once.
"""

import argparse
import json
import random
import re
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from pipeline.study.load import bundled, load_reading
from storage.schema import Reading
from tests.support.reading import label_replies

SEED = 20261231
Row = dict[str, Any]

REPLIES, REPLY_BYTES = 10_000, 4096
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
    "a few bold spans": ("It is **x# é** and so on, " * 6, PROSE, ""),
}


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
        row = yaml.safe_load(bundled("scenarios")[row["scenario"]].read_text())
    return {key: row[key] for key in Reading.__struct_fields__ if row.get(key)}


def is_same(label: str | None, expected: str | None, answer: str) -> bool:
    """References spell an open answer their own way, so its punctuation and article are let be."""

    def words(text: str) -> list[str]:
        return re.findall(r"\w+", re.sub("^(?:the|an?) ", "", text.lower().replace("&", " and ")))

    if label is None or expected is None or answer != "text":
        return label == expected
    return words(label) == words(expected)


def read_rows(rows: list[Row], pattern: str | None = None) -> list[Row]:
    """Each row, with its `label`, `reason` and `rule`, and whether it `agrees`."""
    by_keys = defaultdict(list)
    for row in rows:
        by_keys[json.dumps(reading_keys(row))].append(row)
    read = []
    for keys, alike in by_keys.items():
        scenario = load_reading(json.loads(keys) | {"pattern": pattern})
        replies = pl.DataFrame({"text": r["text"], "status": r.get("status", "ok")} for r in alike)
        for row, found in zip(alike, label_replies(replies, scenario).to_dicts(), strict=True):
            agrees = is_same(found["label"], row["expected"], scenario.answer)
            read.append(row | found | {"agrees": agrees})
    return read


def accuracy(folder: Path, held_out: bool, errors: bool, patterns: dict[str, str]) -> None:
    for path in sorted(folder.glob("*.jsonl")):
        with path.open(encoding="utf-8") as lines:
            rows = [json.loads(line) for line in lines if line.strip()]
        read = read_rows(split(path.stem, rows)[held_out], patterns.get(path.stem))
        clear = [row for row in read if row["expected"] is not None]
        right = sum(row["agrees"] for row in clear)
        wrong = sum(row["label"] is not None and not row["agrees"] for row in read)
        rules = Counter(row["rule"] for row in read if row["rule"]).most_common()
        print(
            f"{path.stem}: wrong {wrong} of {len(read)} ({wrong / max(1, len(read)):.1%}); right "
            f"{right} of {len(clear)} clear ({right / max(1, len(clear)):.1%}); {dict(rules)}"
        )
        for row in read if errors else ():
            if not row["agrees"]:
                found = row["label"] or row["reason"]
                print(f"  {row['expected']!r} read as {found!r}: {row['text'][-300:]!r}")


def reply_of(shape: tuple[str, str, str], number: int) -> str:
    opening, filling, ending = (part.replace("#", str(number)) for part in shape)
    room = REPLY_BYTES - len((opening + ending).encode())
    return opening + filling * (room // len(filling.encode())) + ending


def speed(replies: int) -> None:
    print(f"CPU seconds for {REPLIES:,} distinct replies of {REPLY_BYTES} bytes")
    print(" " * 18, *(f"{kind:>8}" for kind in KINDS))
    for name, shape in SHAPES.items():
        table = pl.DataFrame({"text": [reply_of(shape, n) for n in range(replies)], "status": "ok"})
        seconds = []
        for keys in KINDS.values():
            scenario = load_reading(keys)
            label_replies(table.head(1), scenario)  # compiles its patterns
            began = time.process_time()
            label_replies(table, scenario)
            seconds.append((time.process_time() - began) * REPLIES / replies)
        print(f"{name:18}", *(f"{one:8.2f}" for one in seconds), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    timed = commands.add_parser("speed")
    timed.add_argument("--replies", type=int, default=REPLIES, help="time fewer, and scale up")
    scored = commands.add_parser("accuracy")
    scored.add_argument("folder", type=Path)
    scored.add_argument("--held-out", action="store_true", help="score the third set aside")
    scored.add_argument("--errors", action="store_true", help="show each miss")
    scored.add_argument("--pattern", action="append", default=[], metavar="SET=REGEX")
    given = parser.parse_args()
    if given.command == "speed":
        speed(given.replies)
    elif not any(given.folder.glob("*.jsonl")):
        parser.error(f"{given.folder} has no .jsonl file; give a folder of labelled replies")
    else:
        patterns = dict(one.partition("=")[::2] for one in given.pattern)
        accuracy(given.folder, given.held_out, given.errors, patterns)


if __name__ == "__main__":
    main()
