# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.analysis.scores.rows import FIT as FIT
    from pipeline.analysis.scores.rows import ProgramScore as Fit  # noqa
else:
    def __getattr__(name):
        moved = {'FIT': ('pipeline.analysis.scores.rows', 'FIT'), 'Fit': ('pipeline.analysis.scores.rows', 'ProgramScore')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
