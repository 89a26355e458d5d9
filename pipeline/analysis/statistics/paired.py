# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.analysis.statistics.designs import PairedDesign as Paired  # noqa
    from pipeline.analysis.statistics.designs import chance_match_rate as by_chance  # noqa
else:
    def __getattr__(name):
        moved = {'Paired': ('pipeline.analysis.statistics.designs', 'PairedDesign'), 'by_chance': ('pipeline.analysis.statistics.designs', 'chance_match_rate')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
