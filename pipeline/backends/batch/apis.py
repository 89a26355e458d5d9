# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.hosted.registry import BATCH_APIS as APIS  # noqa
else:
    def __getattr__(name):
        moved = {'APIS': ('pipeline.backends.hosted.registry', 'BATCH_APIS')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
