# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.analysis.statistics.designs import STATED_METHOD as METHOD  # noqa
    from pipeline.analysis.statistics.designs import StatedDesign as Stated  # noqa
else:
    def __getattr__(name):
        moved = {'METHOD': ('pipeline.analysis.statistics.designs', 'STATED_METHOD'), 'Stated': ('pipeline.analysis.statistics.designs', 'StatedDesign')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
