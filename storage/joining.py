# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from storage.merging import MergeSource as Source  # noqa
    from storage.merging import merge_cell as join_cell  # noqa
else:
    def __getattr__(name):
        moved = {'Source': ('storage.merging', 'MergeSource'), 'join_cell': ('storage.merging', 'merge_cell')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
