"""The text that an analysis leaves in the terminal: the page's own opening, cut to fit one screen."""

import textwrap

import polars as pl

from pipeline.analysis.tables import Analysis
from pipeline.analysis.verdict import CANNOT_TELL
from pipeline.report.formatting import signs_key
from pipeline.report.opening import FindingLine, Opening, make_opening
from pipeline.report.ranking import RankedEntry, Ranking, position_on_axis
from pipeline.report.unread import reading_lines
from pipeline.text import printable
from storage.layout import CellKey

WIDTH = 80
_MAX_RANKED = 6  # Of more, the first and the last few are shown.
_LAST_RANKED = 2
_MAX_FINDINGS = 8
_LONGEST_NAME = 32
_LONGEST_STATEMENT = 150
_NARROWEST_BAR = 8
_WIDEST_BAR = 30


def summary_text(analysis: Analysis) -> str:
    """Return the whole text. A part that has nothing to show is left out."""
    opening = make_opening(analysis)
    findings = opening.findings[:_MAX_FINDINGS]
    entries = opening.ranking.entries if opening.ranking else []
    key = signs_key([*(entry.flags for entry in entries), *(line.flags for line in findings)])
    parts = [
        [_wrap(sentence) for sentence in opening.unfinished],
        _ranking_lines(opening),
        _finding_lines(opening, findings),
        [_wrap(f"Brackets hold 95% intervals.{f' Warnings: {key}.' if key else ''}")]
        if entries
        else [],
        _unusable_score_lines(analysis.tables["kl"]),
        [_wrap(line, indent="  ") for line in reading_lines(analysis)],
    ]
    return "".join("\n" + "\n".join(lines) + "\n" for lines in parts if lines)


def _ranking_lines(opening: Opening) -> list[str]:
    """Return the ranking as a small chart, and the sentences on it."""
    ranking = opening.ranking
    if ranking is None:
        suggestions = (line.text.suggestion for line in opening.findings)
        advice = next(filter(None, suggestions), "The report says why.")
        return [_wrap(f"There is no reliable score to show yet. {advice}")]
    entries, omitted = ranking.entries, len(ranking.entries) - _MAX_RANKED
    if omitted > 1:
        entries = entries[: _MAX_RANKED - _LAST_RANKED] + entries[-_LAST_RANKED:]
    names = [_shorten(entry.name, _LONGEST_NAME) for entry in entries]
    values = [f"{ranking.format_entry(entry)} {entry.signs}".rstrip() for entry in entries]
    name_width, value_width = max(map(len, names)), max(map(len, values))
    bar_width = min(_WIDEST_BAR, WIDTH - name_width - value_width - 6)
    rows = [
        f"  {name:{name_width}}  {value:{value_width}}  {_bar(ranking, entry, bar_width)}".rstrip()
        for name, value, entry in zip(names, values, entries, strict=True)
    ]
    if omitted > 1:
        rows.insert(-_LAST_RANKED, f"  … {omitted:,} more …")
    if ranking.unranked:
        rows.append(
            f"  {len(ranking.unranked):,} more cannot be ranked, for lack of a reliable score."
        )
    score = ranking.score
    title = ranking.title + (f" ({score.name}; {score.better} is better)" if score.meaning else "")
    return [_wrap(title), *rows, _wrap(" ".join([ranking.coverage, *opening.headline]))]


def _bar(ranking: Ranking, entry: RankedEntry, width: int) -> str:
    """Draw an entry's interval as a line, with a dot at its value."""
    if width < _NARROWEST_BAR or len(ranking.entries) == 1:
        return ""
    ticks = ranking.ticks
    low, value, high = (
        round((width - 1) * position_on_axis(entry.value if number is None else number, ticks))
        for number in (entry.low, entry.value, entry.high)
    )
    return " " * min(low, value) + "─" * (value - low) + "●" + "─" * (high - value)


def _finding_lines(opening: Opening, shown: list[FindingLine]) -> list[str]:
    """Return each finding as its statement, and below that its answer and its effect.

    The first undecided claim also gets a suggestion. One screen has no room for more.
    """
    if not shown:
        return []
    lines = [opening.findings_title]
    # With no ranking, `_ranking_lines` has already given a suggestion.
    first_undecided_claim = (
        next(filter(_is_undecided_claim, shown), None) if opening.ranking else None
    )
    for line in shown:
        statement = _shorten(line.text.statement, _LONGEST_STATEMENT).rstrip(".")
        result = line.text.answer.upper()
        if line.effect is not None:
            result += (
                f": {_shorten(line.effect.size_text, _LONGEST_STATEMENT)} {line.signs}".rstrip()
            )
            result += f" ({_shorten(line.sides, _LONGEST_STATEMENT)})" if line.sides else ""
        on_one_line = f"  {statement}. {result}"
        if len(on_one_line) <= WIDTH:
            lines.append(on_one_line)
        else:
            lines += [
                _wrap(f"  {statement}.", indent="  "),
                _wrap(f"      {result}", indent="      "),
            ]
        if line is first_undecided_claim:
            lines.append(_wrap(f"      {line.text.suggestion}", indent="      "))
    if len(opening.findings) > len(shown):
        lines.append(f"  The report has {len(opening.findings) - len(shown):,} more.")
    return lines


def _is_undecided_claim(line: FindingLine) -> bool:
    """Return whether this is a claim that the data do not settle, and it has a suggestion."""
    return bool(line.row["claim"] and line.mark == CANNOT_TELL and line.text.suggestion)


def _unusable_score_lines(kl: pl.DataFrame) -> list[str]:
    """Count the cells whose gap is missing or left out, and say what would fix the first."""
    is_unusable = pl.col("kl").is_null() | pl.col("left_out").is_not_null()
    rows = kl.filter(is_unusable).drop_nulls("verdict_reason")
    if rows.is_empty():
        return []
    first = rows.row(0, named=True)
    cell = _shorten(str(CellKey.of(first)), _LONGEST_STATEMENT)
    count = f"Missing or left out: {len(rows):,} of {len(kl):,} scores."
    return [_wrap(f"{count} In {cell}, {first['verdict_reason']}.", indent="  ")]


def _shorten(text: str, length: int) -> str:
    """Return a user's text on one line, with its middle cut out if it is too long."""
    text = printable(" ".join(text.split()))
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(printable(text), WIDTH, subsequent_indent=indent, break_on_hyphens=False)
