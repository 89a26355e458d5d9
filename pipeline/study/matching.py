# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.reconcile.matching import PromptMatcher as Matching  # noqa
else:
    def __getattr__(name):
        moved = {'Matching': ('pipeline.study.reconcile.matching', 'PromptMatcher')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
