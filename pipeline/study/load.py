# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.file.load import LoadOptions as LoadOptions
    from pipeline.study.file.load import LoadedStudy as StudySource  # noqa
    from pipeline.study.file.presets import bundled_files as bundled  # noqa
    from pipeline.study.file.load import parse_names as chosen_names  # noqa
    from pipeline.study.file.load import load_reading as load_reading
    from pipeline.study.file.load import load_study as load_study
    from pipeline.study.file.load import as_store as store_named  # noqa
else:
    def __getattr__(name):
        moved = {'LoadOptions': ('pipeline.study.file.load', 'LoadOptions'), 'StudySource': ('pipeline.study.file.load', 'LoadedStudy'), 'bundled': ('pipeline.study.file.presets', 'bundled_files'), 'chosen_names': ('pipeline.study.file.load', 'parse_names'), 'load_reading': ('pipeline.study.file.load', 'load_reading'), 'load_study': ('pipeline.study.file.load', 'load_study'), 'store_named': ('pipeline.study.file.load', 'as_store')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
