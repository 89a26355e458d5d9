# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.analysis.scores.likelihood import score_completions as score_lines  # noqa
else:
    def __getattr__(name):
        moved = {'score_lines': ('pipeline.analysis.scores.likelihood', 'score_completions')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
