"""The main tables as LaTeX, for `\\input` in a paper. They need only the `booktabs` package.

Each is a bare `tabular`, so that the paper gives its own caption. A comment above it has its key.
"""

import math
import re
from collections.abc import Iterable, Sequence

from pipeline.analysis.verdict import CANNOT_TELL, CLOSE, DIFFERS
from pipeline.report.described import format_measure, measure_panels
from pipeline.report.formatting import Row, Tables, flag_signs, format_number, signs_key
from pipeline.report.opening import Opening
from pipeline.report.score_grid import ScoreGrid, score_grids
from pipeline.text import printable

_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "·": r"$\cdot$",
        "−": "$-$",
        "∞": r"$\infty$",
        "\n": " ",
        # After the end of a row, a bracket or a star would be read as that command's argument.
        "[": "{[}",
        "*": "{*}",
    }
)
_VERDICT_MARKS = {CLOSE: r"$^{\approx}$", DIFFERS: r"$^{\ast}$", CANNOT_TELL: ""}


def latex_tables(tables: Tables, opening: Opening) -> dict[str, str]:
    """Return the text of each file by its name. It is empty if the study has nothing for that table."""
    return {
        "ranking": _ranking_table(opening),
        "findings": _findings_table(opening),
        "kl": "\n".join(map(_gap_table, score_grids(tables["kl"]))),
        "measures": "\n".join(_measure_tables(tables)),
    }


def escape(text: str) -> str:
    """Return LaTeX that prints this text, and runs none of it."""
    return printable(text).translate(_ESCAPES)


def _ranking_table(opening: Opening) -> str:
    ranking = opening.ranking
    if ranking is None:
        return ""
    rows = [
        [escape(entry.name), _numbers(f"{ranking.format_entry(entry)} {entry.signs}")]
        for entry in ranking.entries
    ]
    key = signs_key(entry.flags for entry in ranking.entries)
    notes = [f"{ranking.title}. {ranking.coverage}", ranking.score.meaning, key]
    return _tabular(["", f"{ranking.score.name} [95% interval]"], rows, "lr", notes)


def _findings_table(opening: Opening) -> str:
    lines = [*opening.findings, *opening.model_pairs]
    rows = [
        [
            escape(line.text.statement + (f" ({line.sides})" if line.sides else "")),
            escape(line.text.answer),
            _numbers(f"{line.effect.size_text} {line.signs}") if line.effect else "",
        ]
        for line in lines
    ]
    notes = [
        "An effect is the side that is named first, less the other.",
        opening.shared_basis,
        signs_key(line.flags for line in lines),
        f"findings.csv has {opening.unlisted:,} more." if opening.unlisted else "",
    ]
    columns = r"p{0.38\linewidth}p{0.17\linewidth}p{0.33\linewidth}"
    return _tabular(["claim", "verdict", "effect [95% interval]"], rows, columns, notes)


def _gap_table(grid: ScoreGrid) -> str:
    rows = [[escape(model), *map(_gap, cells)] for model, cells in grid.rows.items()]
    notes = [
        f"The gap (KL) in nats, under the variant {grid.variant}, by the {grid.method} method.",
        "A star marks a real gap, and the sign for approximately marks one that is surely under 0.1.",
        "A score in parentheses is unreliable, and is in no mean.",
        signs_key(cell["flags"] for cells in grid.rows.values() for cell in cells if cell),
    ]
    return _tabular(["model", *grid.scenarios], rows, "l" + "r" * len(grid.scenarios), notes)


def _gap(row: Row | None) -> str:
    if row is None:
        return ""
    value = r"$\infty$" if row["kl"] == math.inf else format_number(row["kl"])
    if row["left_out"]:
        return f"({value}) {escape(flag_signs(row))}".rstrip()
    return f"{value}{_VERDICT_MARKS[row['verdict']]} {escape(flag_signs(row))}".rstrip()


def _measure_tables(tables: Tables) -> Iterable[str]:
    names = ["model", "scenario", "variant", "method"]
    for panel in measure_panels(tables, with_games=True):
        rows = [
            [*(escape(row[name]) for name in names), _numbers(format_measure(row))]
            for row in panel.rows.to_dicts()
        ]
        notes = [panel.title, signs_key(panel.rows["flags"])]
        yield _tabular([*names, "value [95% interval]"], rows, "llllr", notes)


def _numbers(text: str) -> str:
    """Escape a text, and give its numbers a true minus sign."""
    return re.sub(r"(?<!\w)-(?=\d)", "$-$", escape(text.strip()))


def _tabular(
    header: Sequence[str], rows: Sequence[Sequence[str]], columns: str, notes: Sequence[str]
) -> str:
    """Return a table of rows that are already escaped, or "" if there are none."""
    if not rows:
        return ""
    lines = [f"% {' '.join(printable(note).split())}" for note in notes if note]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines += [" & ".join(map(escape, header)) + r" \\", r"\midrule"]
    lines += [" & ".join(row) + r" \\" for row in rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
