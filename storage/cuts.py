# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from storage.censoring import CENSORING_COLUMNS as COLUMNS  # noqa
    from storage.censoring import CensoringReader as Cuts  # noqa
else:
    def __getattr__(name):
        moved = {'COLUMNS': ('storage.censoring', 'CENSORING_COLUMNS'), 'Cuts': ('storage.censoring', 'CensoringReader')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
