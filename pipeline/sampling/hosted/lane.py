# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.sampling.hosted.rate_limit_group import RateLimitGroup as Lane  # noqa
    from pipeline.sampling.hosted.rate_limit_group import most_in_flight as most_in_flight
else:
    def __getattr__(name):
        moved = {'Lane': ('pipeline.sampling.hosted.rate_limit_group', 'RateLimitGroup'), 'most_in_flight': ('pipeline.sampling.hosted.rate_limit_group', 'most_in_flight')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
