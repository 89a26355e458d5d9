# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from storage.runs import Spend as Spend
    from storage.runs import total_spend as total_spend
else:
    def __getattr__(name):
        moved = {'Spend': ('storage.runs', 'Spend'), 'total_spend': ('storage.runs', 'total_spend')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
