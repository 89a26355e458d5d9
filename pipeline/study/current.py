# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.reconcile.view import StoreView as View  # noqa
else:
    def __getattr__(name):
        moved = {'View': ('pipeline.study.reconcile.view', 'StoreView')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
