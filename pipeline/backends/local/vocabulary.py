# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.backends.local.tokenizer import newline_tokens as line_ends  # noqa
else:
    def __getattr__(name):
        moved = {'line_ends': ('pipeline.backends.local.tokenizer', 'newline_tokens')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
