# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.local.chat import check_variant as check_variant
else:
    def __getattr__(name):
        moved = {'check_variant': ('pipeline.backends.local.chat', 'check_variant')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
