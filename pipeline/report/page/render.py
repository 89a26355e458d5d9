"""Rendering `report.html` from its templates, with less detail if it would be too large.

A cell is one model, scenario and variant. The reader can open a cell to see its details, such as
its prompts and example replies, and those are what a large report shortens or leaves out.
"""

import re
from functools import partial
from itertools import chain
from typing import NamedTuple

import jinja2
from markupsafe import Markup, escape

from pipeline.analysis.statistics.clustered_mean import LIKE_THESE, ONLY_THESE
from pipeline.analysis.tables import Analysis
from pipeline.analysis.trust import plain_words
from pipeline.report import formatting
from pipeline.report.charts import kl_shade
from pipeline.report.described import format_difference, format_measure
from pipeline.report.downloads import table_downloads, text_download
from pipeline.report.formatting import group_by
from pipeline.report.page.cell_details import TextEnds, cell_detail
from pipeline.report.page.contents import (
    MAX_TABLE_ROWS,
    PageContents,
    PageParts,
    page_contents,
    section_titles,
)
from pipeline.report.page.html_table import html_table
from pipeline.report.ranking import position_on_axis
from pipeline.report.wordings import ScenarioPrompts
from pipeline.text import printable
from storage.layout import CellKey
from storage.prompts import PromptGroupKey

MAX_PAGE_BYTES = 9_500_000
MAX_DETAILED_CELLS = 400  # Only the first cells can be opened.
_MAX_DOWNLOAD_BYTES = 3_000_000  # Of all the tables together.
_MAX_TEXT_DOWNLOAD = 400_000  # Characters of the methods, or of one LaTeX table.
_SCOPE_WORDS = {LIKE_THESE: "prompts like these", ONLY_THESE: "these prompts only"}
_CODE_SPAN = re.compile(r"`([^`\n]+)`")
_INTERVAL = re.compile(r"\[[-+\d?][^\[\]<>]{0,40}\]")

# An opened cell's table of prompts shows a number of rows in this range, by the level of detail.
_MAX_PROMPT_ROWS = 40
_MIN_PROMPT_ROWS = 2
_MIN_KEPT_AT_EACH_END = 15  # A clipped text keeps at least this many characters from each end.
_OMISSION_NOTE_LENGTH = 30  # Cutting fewer characters than this would not shorten a text.


class _DetailLevel(NamedTuple):
    text_scale: float  # Multiplies the length to which each reply, prompt and name is clipped.
    cell_share: float  # The share of the cells that can be opened.


# These are tried in turn until the page is small enough. The last is used even if it is not.
_DETAIL_LEVELS = (
    _DetailLevel(text_scale=1.0, cell_share=1.0),
    _DetailLevel(text_scale=0.4, cell_share=1.0),
    _DetailLevel(text_scale=0.15, cell_share=1.0),
    _DetailLevel(text_scale=0.05, cell_share=1.0),
    _DetailLevel(text_scale=0.05, cell_share=0.4),
    _DetailLevel(text_scale=0.05, cell_share=0.1),
    _DetailLevel(text_scale=0.05, cell_share=0.0),
)


def render_page(analysis: Analysis, parts: PageParts) -> str:
    """Return the page's HTML."""
    results_by_cell = group_by(analysis.results, lambda result: result.key)
    details = [
        cell_detail(analysis, record, results_by_cell[record.key])
        for record in analysis.catalog.cells[:MAX_DETAILED_CELLS]
    ]
    contents = page_contents(analysis)
    figures_by_section = group_by(parts.figures, lambda figure: figure.section)
    tables = {name: table for name, table in contents.downloadable.items() if table is not None}
    texts = {f"{name}.tex": text for name, text in parts.latex.items() if text}
    texts["methods.md"] = parts.methods_markdown
    variables = (
        vars(contents)
        | vars(parts)
        | {
            "figures": figures_by_section,
            "sections": section_titles(contents, parts, figures_by_section),
            "downloads": table_downloads(tables, _MAX_DOWNLOAD_BYTES),
            "text_downloads": {
                name: text_download(name, text)
                for name, text in texts.items()
                if len(text) <= _MAX_TEXT_DOWNLOAD
            },
            "prompt_anchors": _prompt_anchors(parts.prompts),
        }
    )

    for level in _DETAIL_LEVELS:
        shown = details[: round(level.cell_share * len(details))]
        template = _template_environment(level.text_scale).get_template("report.html.j2")
        anchors = {detail.record.key: f"cell-{number}" for number, detail in enumerate(shown)}
        html = template.render(
            variables, details=shown, anchors=anchors, first_tiles=_first_tiles(contents, anchors)
        )
        if len(html.encode()) <= MAX_PAGE_BYTES:
            break
    return html


def _prompt_anchors(prompts: list[ScenarioPrompts]) -> dict[tuple[str, PromptGroupKey], str]:
    """Return the anchor of each prompt that the page has, by its scenario, and its item and wording."""
    keys = ((scenario.name, group.key) for scenario in prompts for group in scenario.groups)
    return {key: f"prompt-{number}" for number, key in enumerate(keys)}


def _first_tiles(contents: PageContents, anchors: dict[CellKey, str]) -> dict[CellKey, str]:
    """Return the method of the first tile of each cell that can be opened. "Back" leads to that tile."""
    methods: dict[CellKey, str] = {}
    for grid in contents.score_grids:
        for row in filter(None, chain.from_iterable(grid.rows.values())):
            methods.setdefault(row["cell"], grid.method)
    return {cell: method for cell, method in methods.items() if cell in anchors}


def _template_environment(text_scale: float) -> jinja2.Environment:
    """Return the templates with their filters and constants. All values are escaped as HTML."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "clip": partial(_clip, text_scale=text_scale),
        "printable": printable,
        "number": formatting.format_number,
        "change": formatting.format_change,
        "amount": formatting.format_amount,
        "flag_signs": formatting.flag_signs,
        "warning_marks": formatting.warning_marks,
        "format_score": formatting.format_score,
        "overlap_percent": formatting.overlap_percent,
        "format_overlap": formatting.format_overlap,
        "format_share": formatting.format_share,
        "format_payoff_or_fit": formatting.format_payoff_or_fit,
        "format_measure": format_measure,
        "format_difference": format_difference,
        "kl_shade": kl_shade,
        "cell_key": CellKey.of,
        "prose": _prose,
        "scope_words": lambda scope: _SCOPE_WORDS.get(scope, ""),
        "plain_words": plain_words,
        "position_on_axis": position_on_axis,
        "block_kind": lambda block: type(block).__name__,
    }
    environment.globals |= {
        "html_table": html_table,
        "verdict_marks": formatting.VERDICT_MARKS,
        "max_rows": MAX_TABLE_ROWS,
        "max_prompt_rows": max(_MIN_PROMPT_ROWS, int(_MAX_PROMPT_ROWS * text_scale**2)),
        "overlap_meaning": formatting.OVERLAP_MEANING,
        "verdict_meanings": formatting.VERDICT_MEANINGS,
        "method_descriptions": formatting.METHOD_DESCRIPTIONS,
    }
    return environment


def _prose(text: str) -> Markup:
    """Escape a sentence. Set what it has in backticks as code, and keep each interval on one line."""
    html = _CODE_SPAN.sub(r"<code>\1</code>", str(escape(printable(text))))
    return Markup(_INTERVAL.sub(r'<span class="word">\g<0></span>', html))


def _clip(text: TextEnds | str | None, length: int, *, text_scale: float) -> str:
    """Cut the middle out of a text that is well over `length * text_scale` characters long.

    `TextEnds` is a text that has already lost its middle. A note says how much is missing in all.
    Control codes are spelt out, and None gives an empty string.
    """
    if isinstance(text, TextEnds):
        shown, full_length = text.kept, text.length
    else:
        shown = text or ""
        full_length = len(shown)
    at_each_end = max(_MIN_KEPT_AT_EACH_END, int(length * text_scale) // 2)
    omitted = full_length - 2 * at_each_end
    if omitted > _OMISSION_NOTE_LENGTH:
        shown = f"{shown[:at_each_end]} [… {omitted:,} characters …] {shown[-at_each_end:]}"
    return printable(shown.replace("\t", "    "))
