# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.hosted.batch_api import BatchApi as BatchApi
    from pipeline.backends.hosted.batch_api import DAY_S as DAY_S
    from pipeline.backends.hosted.batch_api import RemoteBatch as Remote  # noqa
    from pipeline.backends.hosted.batch_api import BatchResult as Result  # noqa
else:
    def __getattr__(name):
        moved = {'BatchApi': ('pipeline.backends.hosted.batch_api', 'BatchApi'), 'DAY_S': ('pipeline.backends.hosted.batch_api', 'DAY_S'), 'Remote': ('pipeline.backends.hosted.batch_api', 'RemoteBatch'), 'Result': ('pipeline.backends.hosted.batch_api', 'BatchResult')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
