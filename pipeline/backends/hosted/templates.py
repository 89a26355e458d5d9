# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.hosted.template_check import Retry as Retry
    from pipeline.backends.hosted.template_check import TemplateCheck as TemplateCheck
else:
    def __getattr__(name):
        moved = {'Retry': ('pipeline.backends.hosted.template_check', 'Retry'), 'TemplateCheck': ('pipeline.backends.hosted.template_check', 'TemplateCheck')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
