# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.file.rows import TableRow as Row  # noqa
    from pipeline.study.file.rows import read_rows as file_rows  # noqa
    from pipeline.study.file.rows import read_first_rows as first_rows  # noqa
else:
    def __getattr__(name):
        moved = {'Row': ('pipeline.study.file.rows', 'TableRow'), 'file_rows': ('pipeline.study.file.rows', 'read_rows'), 'first_rows': ('pipeline.study.file.rows', 'read_first_rows')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
