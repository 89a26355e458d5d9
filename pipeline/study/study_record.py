# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.reconcile.study_record import joined_study as joined_study
    from pipeline.study.reconcile.study_record import moved_study as moved_study
    from pipeline.study.reconcile.study_record import without_unlisted as without_unlisted
else:
    def __getattr__(name):
        moved = {'joined_study': ('pipeline.study.reconcile.study_record', 'joined_study'), 'moved_study': ('pipeline.study.reconcile.study_record', 'moved_study'), 'without_unlisted': ('pipeline.study.reconcile.study_record', 'without_unlisted')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
