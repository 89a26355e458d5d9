# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.reading.options import listed_answers as listed_answers
else:
    def __getattr__(name):
        moved = {'listed_answers': ('pipeline.reading.options', 'listed_answers')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
