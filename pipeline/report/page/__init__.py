"""The page `report.html`: one file, with no script and nothing to fetch."""

# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.report.page.render import render_report as render_report
else:
    def __getattr__(name):
        moved = {'render_report': ('pipeline.report.page.render', 'render_report')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
