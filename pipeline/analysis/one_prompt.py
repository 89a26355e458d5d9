# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.analysis.labels.counts import RoleCounts as Answers  # noqa
    from pipeline.analysis.scores.guess_prompt import score_samples as score_samples
else:
    def __getattr__(name):
        moved = {'Answers': ('pipeline.analysis.labels.counts', 'RoleCounts'), 'score_samples': ('pipeline.analysis.scores.guess_prompt', 'score_samples')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
