# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.analysis.results import CellResult as CellResult
    from pipeline.analysis.scores.rows import PromptResult as PromptResult
    from pipeline.analysis.results import source_and_flags as marks_of  # noqa
else:
    def __getattr__(name):
        moved = {'CellResult': ('pipeline.analysis.results', 'CellResult'), 'PromptResult': ('pipeline.analysis.scores.rows', 'PromptResult'), 'marks_of': ('pipeline.analysis.results', 'source_and_flags')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
