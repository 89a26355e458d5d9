# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.local.engine import describe_error as describe  # noqa
    from pipeline.backends.local.engine import is_deterministic as is_deterministic
else:
    def __getattr__(name):
        moved = {'describe': ('pipeline.backends.local.engine', 'describe_error'), 'is_deterministic': ('pipeline.backends.local.engine', 'is_deterministic')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
