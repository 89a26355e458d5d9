# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from storage.completions import COMPLETION_KEY as IDENTITY  # noqa
    from storage.completions import read_completions as read_lines  # noqa
else:
    def __getattr__(name):
        moved = {'IDENTITY': ('storage.completions', 'COMPLETION_KEY'), 'read_lines': ('storage.completions', 'read_completions')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
