# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.hosted.http import BatchClient as Client  # noqa
else:
    def __getattr__(name):
        moved = {'Client': ('pipeline.backends.hosted.http', 'BatchClient')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
