# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.analysis.statistics.sensitivity import least_favourable_counts as brought_closest  # noqa
else:
    def __getattr__(name):
        moved = {'brought_closest': ('pipeline.analysis.statistics.sensitivity', 'least_favourable_counts')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
