# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.sampling.local.resources import MAX_NODE_START_S as LONGEST_NODE_START_S  # noqa
    from pipeline.sampling.local.resources import is_node_starting as a_node_is_starting  # noqa
    from pipeline.sampling.local.resources import replica_resources as need_of  # noqa
else:
    def __getattr__(name):
        moved = {'LONGEST_NODE_START_S': ('pipeline.sampling.local.resources', 'MAX_NODE_START_S'), 'a_node_is_starting': ('pipeline.sampling.local.resources', 'is_node_starting'), 'need_of': ('pipeline.sampling.local.resources', 'replica_resources')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
