"""The answer reader: how often it is right on replies with reference labels, and how fast it is.

python -m benchmarks.reader accuracy FOLDER [--part working|held-out] [--errors] [--pattern SET=REGEX ...]
python -m benchmarks.reader speed

FOLDER has a .jsonl file for each set. A row has `text` and `expected` (null if there is no one
answer), then a bundled `scenario` or else `answer` with any `options` or `range`, and perhaps
`group`, `status` and `clear` (false if a reader may leave it unread). `accuracy` prints each set's
counts, and how many of its replies are read in a CPU second. To write rules from a new set, look
only at its working part, and score the held-out third once.
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import polars as pl

from pipeline.reading.answers import _cached_reader, read_replies
from pipeline.study.file.load import load_reading
from tests.support.reading import (
    KINDS,
    REPLY_BYTES,
    SHAPES,
    Row,
    by_scenario,
    label_replies,
    read_rows,
    reply_of,
    split,
)

REPLIES = 10_000
TIMED_PASSES = 10
PARTS = ("working", "held-out")  # in the order in which `split` returns them


def replies_per_second(rows: list[Row], pattern: str | None) -> float:
    """Return the rate of the quickest of several passes, with each reader already built."""
    groups = by_scenario(rows, pattern)
    seconds = 0.0
    for scenario, alike in groups:
        statuses = [row.get("status", "ok") for row in alike]
        texts = [row["text"] for row in alike]
        times = []
        for _ in range(TIMED_PASSES + 1):
            _cached_reader.cache_clear()  # a new reader remembers nothing of the last pass
            read_replies([], [], scenario)
            began = time.process_time()
            read_replies(texts, statuses, scenario)
            times.append(time.process_time() - began)
        seconds += min(times[1:])  # the first pass compiles the patterns
    return len(rows) / seconds if seconds else 0.0


def accuracy(folder: Path, part: str | None, errors: bool, patterns: dict[str, str]) -> None:
    for path in sorted(folder.glob("*.jsonl")):
        with path.open(encoding="utf-8") as lines:
            rows = [json.loads(line) for line in lines if line.strip()]
        if part:
            rows = split(path.stem, rows)[PARTS.index(part)]
        pattern = patterns.get(path.stem)
        read = read_rows(rows, pattern)
        clear = [row for row in read if row["expected"] is not None and row.get("clear", True)]
        right = sum(row["agrees"] for row in clear)
        labelled = [row for row in read if row["label"] is not None]
        wrong = sum(not row["agrees"] for row in labelled)
        rules = Counter(row["rule"] for row in labelled).most_common()
        print(
            f"{path.stem}: read {len(labelled)} of {len(read)}; "
            f"wrong {wrong} ({wrong / max(1, len(read)):.1%}); "
            f"right {right} of {len(clear)} clear ({right / max(1, len(clear)):.1%}); "
            f"{replies_per_second(rows, pattern):,.0f} replies/s; {dict(rules)}"
        )
        for row in read if errors else ():
            if not row["agrees"]:
                found = row["label"] or row["reason"]
                print(f"  {row['expected']!r} read as {found!r}: {row['text'][-300:]!r}")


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
    scored.add_argument("--part", choices=PARTS, help="score only this part of each set")
    scored.add_argument("--errors", action="store_true", help="show each miss")
    scored.add_argument("--pattern", action="append", default=[], metavar="SET=REGEX")
    given = parser.parse_args()
    if given.command == "speed":
        speed(given.replies)
    elif not any(given.folder.glob("*.jsonl")):
        parser.error(f"{given.folder} has no .jsonl file; give a folder of labelled replies")
    else:
        patterns = dict(one.partition("=")[::2] for one in given.pattern)
        accuracy(given.folder, given.part, given.errors, patterns)


if __name__ == "__main__":
    main()
