# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.sampling.preflight import describe_risk as risk_of  # noqa
else:
    def __getattr__(name):
        moved = {'risk_of': ('pipeline.sampling.preflight', 'describe_risk')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
