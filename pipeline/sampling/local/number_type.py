# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.sampling.local.stored_dtype import with_stored_dtype as with_stored_dtype
else:
    def __getattr__(name):
        moved = {'with_stored_dtype': ('pipeline.sampling.local.stored_dtype', 'with_stored_dtype')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
