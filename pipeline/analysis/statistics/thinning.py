# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.analysis.statistics.sensitivity import needs_thinning as needs_thinning
    from pipeline.analysis.statistics.sensitivity import thinned_kl_excess as thinned_excess  # noqa
else:
    def __getattr__(name):
        moved = {'needs_thinning': ('pipeline.analysis.statistics.sensitivity', 'needs_thinning'), 'thinned_excess': ('pipeline.analysis.statistics.sensitivity', 'thinned_kl_excess')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
