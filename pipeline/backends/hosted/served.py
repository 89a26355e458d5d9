# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.hosted.model_names import is_another_model as is_another_model
else:
    def __getattr__(name):
        moved = {'is_another_model': ('pipeline.backends.hosted.model_names', 'is_another_model')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
