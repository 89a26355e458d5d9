# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.hosted.finish_reasons import STATUS_BY_FINISH as STATUS_BY_FINISH
else:
    def __getattr__(name):
        moved = {'STATUS_BY_FINISH': ('pipeline.backends.hosted.finish_reasons', 'STATUS_BY_FINISH')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
