"""The answer reader: how often it is right on replies with reference labels, and how fast it is.

python -m benchmarks.reader accuracy FOLDER [--held-out] [--errors] [--pattern SET=REGEX ...]
python -m benchmarks.reader speed

FOLDER has a .jsonl file for each set. A row has `text` and `expected` (null if there is no one
answer), then a bundled `scenario` or else `answer` with any `options` or `range`, and perhaps
`group` and `status`. A third of each set is held out. Work on the rest, and look at that third once.
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import polars as pl

from pipeline.study.file.load import load_reading
from tests.support.reading import (
    KINDS,
    REPLY_BYTES,
    SHAPES,
    label_replies,
    read_rows,
    reply_of,
    split,
)

REPLIES = 10_000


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
