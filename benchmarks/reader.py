"""How often the answer reader is right, on a folder of replies with reference labels."""

import random
from typing import Any

SEED = 20261231
Row = dict[str, Any]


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
