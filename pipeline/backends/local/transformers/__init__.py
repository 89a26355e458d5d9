"""The engine that runs a model with Hugging Face transformers, on a CPU, CUDA or an Apple GPU."""

# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.local.transformers.engine import TransformersEngine as TransformersEngine
else:
    def __getattr__(name):
        moved = {'TransformersEngine': ('pipeline.backends.local.transformers.engine', 'TransformersEngine')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
