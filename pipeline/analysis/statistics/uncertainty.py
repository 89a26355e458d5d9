# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.analysis.statistics.intervals import ConfidenceInterval as Estimate  # noqa
    from pipeline.analysis.statistics.intervals import ValueWithError as Measured  # noqa
    from pipeline.analysis.statistics.intervals import UNSEEN_REPLIES as UNSEEN_REPLIES
    from pipeline.analysis.statistics.intervals import Z_95 as Z  # noqa
    from pipeline.analysis.statistics.kl_bounds import zhang_grabchak_kl as cautious_kl  # noqa
    from pipeline.analysis.statistics.agreement import hit_rate_interval as hit_rate  # noqa
    from pipeline.analysis.statistics.kl_bounds import is_undersampled as is_undersampled
    from pipeline.analysis.statistics.kl_bounds import kl_standard_error as kl_error  # noqa
    from pipeline.analysis.statistics.kl_bounds import kl_interval as kl_interval
    from pipeline.analysis.statistics.kl_bounds import hellinger_lower_bound as least_kl  # noqa
    from pipeline.analysis.statistics.agreement import self_advantage_interval as self_advantage  # noqa
    from pipeline.analysis.statistics.intervals import clopper_pearson as share  # noqa
    from pipeline.analysis.statistics.divergence import squared_hellinger as squared_hellinger
else:
    def __getattr__(name):
        moved = {'Estimate': ('pipeline.analysis.statistics.intervals', 'ConfidenceInterval'), 'Measured': ('pipeline.analysis.statistics.intervals', 'ValueWithError'), 'UNSEEN_REPLIES': ('pipeline.analysis.statistics.intervals', 'UNSEEN_REPLIES'), 'Z': ('pipeline.analysis.statistics.intervals', 'Z_95'), 'cautious_kl': ('pipeline.analysis.statistics.kl_bounds', 'zhang_grabchak_kl'), 'hit_rate': ('pipeline.analysis.statistics.agreement', 'hit_rate_interval'), 'is_undersampled': ('pipeline.analysis.statistics.kl_bounds', 'is_undersampled'), 'kl_error': ('pipeline.analysis.statistics.kl_bounds', 'kl_standard_error'), 'kl_interval': ('pipeline.analysis.statistics.kl_bounds', 'kl_interval'), 'least_kl': ('pipeline.analysis.statistics.kl_bounds', 'hellinger_lower_bound'), 'self_advantage': ('pipeline.analysis.statistics.agreement', 'self_advantage_interval'), 'share': ('pipeline.analysis.statistics.intervals', 'clopper_pearson'), 'squared_hellinger': ('pipeline.analysis.statistics.divergence', 'squared_hellinger')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
