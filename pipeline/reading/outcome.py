# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.reading.result import CORRECTED_TO_NONE as CORRECTED_TO_NONE
    from pipeline.reading.result import ReadResult as Outcome  # noqa
    from pipeline.reading.result import REASONS as REASONS
    from pipeline.reading.result import TRUNCATED as TRUNCATED
else:
    def __getattr__(name):
        moved = {'CORRECTED_TO_NONE': ('pipeline.reading.result', 'CORRECTED_TO_NONE'), 'Outcome': ('pipeline.reading.result', 'ReadResult'), 'REASONS': ('pipeline.reading.result', 'REASONS'), 'TRUNCATED': ('pipeline.reading.result', 'TRUNCATED')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
