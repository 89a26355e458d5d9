# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.reconcile.name_settings import NameSettings as Names  # noqa
    from pipeline.study.reconcile.name_settings import format_differences as listed  # noqa
else:
    def __getattr__(name):
        moved = {'Names': ('pipeline.study.reconcile.name_settings', 'NameSettings'), 'listed': ('pipeline.study.reconcile.name_settings', 'format_differences')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
