# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.reading.rules.pattern import check_pattern as check_pattern
else:
    def __getattr__(name):
        moved = {'check_pattern': ('pipeline.reading.rules.pattern', 'check_pattern')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
