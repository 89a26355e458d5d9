# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.sampling.missing_work import release_children as release_children
else:
    def __getattr__(name):
        moved = {'release_children': ('pipeline.sampling.missing_work', 'release_children')}
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
