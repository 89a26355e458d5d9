# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.reconcile.location import store_location as store_location
else:
    def __getattr__(name):
        moved = {'store_location': ('pipeline.study.reconcile.location', 'store_location')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
