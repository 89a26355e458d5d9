# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.report.page.cell_details import number_bars as bars_in_order  # noqa
else:
    def __getattr__(name):
        moved = {'bars_in_order': ('pipeline.report.page.cell_details', 'number_bars')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
