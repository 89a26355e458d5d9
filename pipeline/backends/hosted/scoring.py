# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.hosted.providers.openai.vllm_server import option_probabilities as option_probabilities
else:
    def __getattr__(name):
        moved = {'option_probabilities': ('pipeline.backends.hosted.providers.openai.vllm_server', 'option_probabilities')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
