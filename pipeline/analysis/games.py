# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.analysis.scores.rows import SHARE_OF as SHARE_OF
else:
    def __getattr__(name):
        moved = {'expected_payoff': ('pipeline.analysis.scores.games', 'expected_payoff'), 'sampled_payoff': ('pipeline.analysis.scores.games', 'sampled_payoff'), 'SHARE_OF': ('pipeline.analysis.scores.rows', 'SHARE_OF')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
