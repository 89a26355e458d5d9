# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.reading.kinds.numbers import number_in as number_in
else:
    def __getattr__(name):
        moved = {'number_in': ('pipeline.reading.kinds.numbers', 'number_in')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
