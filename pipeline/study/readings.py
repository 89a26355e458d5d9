# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.file.for_import import StudyForImport as Readings  # noqa
    from pipeline.study.file.for_import import ImportRules as Rules  # noqa
    from pipeline.study.file.for_import import load_study_for_import as load_readings  # noqa
else:
    def __getattr__(name):
        moved = {'Readings': ('pipeline.study.file.for_import', 'StudyForImport'), 'Rules': ('pipeline.study.file.for_import', 'ImportRules'), 'load_readings': ('pipeline.study.file.for_import', 'load_study_for_import')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
