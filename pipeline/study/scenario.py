# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.file.scenario import MAX_WORDINGS as MAX_WORDINGS
else:
    def __getattr__(name):
        moved = {'MAX_WORDINGS': ('pipeline.study.file.scenario', 'MAX_WORDINGS')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
