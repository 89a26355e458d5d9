"""Makes all the files that people read: the page, the methods, the charts and the LaTeX tables."""

from pipeline.analysis.tables import Analysis
from pipeline.report.figures import make_figures
from pipeline.report.formatting import display_tables
from pipeline.report.latex import latex_tables
from pipeline.report.methods.document import methods_blocks, methods_markdown
from pipeline.report.opening import make_opening
from pipeline.report.page.contents import PageParts
from pipeline.report.page.render import render_page
from pipeline.report.wordings import gather_prompts
from storage.results import Chart, ReportFiles

_MAX_PROMPT_CHARACTERS = 2_000_000  # On the page, unless the first items alone have more.


class Report:
    """An analysis's report. Making one starts to draw its charts, in another process."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._opening = make_opening(analysis)
        self._figures = make_figures(analysis, self._opening.ranking)

    def files(self) -> ReportFiles:
        """Return the files' contents, once the charts are drawn."""
        analysis = self._analysis
        prompts = gather_prompts(analysis, _MAX_PROMPT_CHARACTERS)
        methods = methods_blocks(analysis)
        parts = PageParts(
            opening=self._opening,
            figures=self._figures,
            prompts=prompts,
            methods=methods,
            methods_markdown=methods_markdown(analysis.catalog.name, methods, prompts),
            latex=latex_tables(display_tables(analysis), self._opening),
        )
        return ReportFiles(
            page=render_page(analysis, parts),
            methods=parts.methods_markdown,
            charts={
                figure.name: Chart(figure.svg, figure.specification) for figure in self._figures
            },
            latex=parts.latex,
        )
