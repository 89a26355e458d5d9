# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.analysis.labels.encoding import decode_dictionaries as plain  # noqa
else:
    def __getattr__(name):
        moved = {'plain': ('pipeline.analysis.labels.encoding', 'decode_dictionaries')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
