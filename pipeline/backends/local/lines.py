# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.local.likelihood import MAX_COMPLETION_TOKENS as LONGEST_LINE  # noqa
    from pipeline.backends.local.likelihood import ScoredCompletion as ScoredLine  # noqa
    from pipeline.backends.local.likelihood import make_completion_job as line_job  # noqa
    from pipeline.backends.local.likelihood import draw_scored_completions as scored_lines  # noqa
else:
    def __getattr__(name):
        moved = {'LONGEST_LINE': ('pipeline.backends.local.likelihood', 'MAX_COMPLETION_TOKENS'), 'ScoredLine': ('pipeline.backends.local.likelihood', 'ScoredCompletion'), 'line_job': ('pipeline.backends.local.likelihood', 'make_completion_job'), 'scored_lines': ('pipeline.backends.local.likelihood', 'draw_scored_completions')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
