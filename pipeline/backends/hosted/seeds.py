# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.hosted.providers.openai.vllm_server import advance_random_stream as advance_random_stream
    from pipeline.backends.hosted.providers.openai.vllm_server import crashes_on_seeds as crashes_on_seeds
else:
    def __getattr__(name):
        moved = {'advance_random_stream': ('pipeline.backends.hosted.providers.openai.vllm_server', 'advance_random_stream'), 'crashes_on_seeds': ('pipeline.backends.hosted.providers.openai.vllm_server', 'crashes_on_seeds')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
