# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.model_entry import refused_settings as refusals  # noqa
else:
    def __getattr__(name):
        moved = {'refusals': ('pipeline.backends.model_entry', 'refused_settings')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
