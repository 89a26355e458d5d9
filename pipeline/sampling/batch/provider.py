# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.sampling.batch.endpoint import BatchEndpoint as Provider  # noqa
else:
    def __getattr__(name):
        moved = {'Provider': ('pipeline.sampling.batch.endpoint', 'BatchEndpoint')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
