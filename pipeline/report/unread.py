# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.report.page.invalid_replies import REASON_EXPLANATIONS as _CAUSES  # noqa
else:
    def __getattr__(name):
        moved = {'_CAUSES': ('pipeline.report.page.invalid_replies', 'REASON_EXPLANATIONS')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
