"""The engine that runs a model with vLLM."""

# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.local.vllm.engine import VllmEngine as VllmEngine
else:
    def __getattr__(name):
        moved = {'VllmEngine': ('pipeline.backends.local.vllm.engine', 'VllmEngine')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
