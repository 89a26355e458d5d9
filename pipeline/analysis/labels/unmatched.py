# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.analysis.labels.labelling import unmatched_correction_notes as unmatched_notes  # noqa
else:
    def __getattr__(name):
        moved = {'unmatched_notes': ('pipeline.analysis.labels.labelling', 'unmatched_correction_notes')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
