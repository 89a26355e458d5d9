# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.sampling.reply_history import ReplyHistory as Measures  # noqa
else:
    def __getattr__(name):
        moved = {'Measures': ('pipeline.sampling.reply_history', 'ReplyHistory')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
