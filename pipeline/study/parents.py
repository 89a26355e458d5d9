# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.prompts.parents import PARENT_COLUMNS as COLUMNS  # noqa
    from pipeline.study.prompts.parents import ShownParent as Parent  # noqa
    from pipeline.study.prompts.parents import ParentReader as Parents  # noqa
    from pipeline.study.prompts.parents import ChildFilter as Wanted  # noqa
    from pipeline.study.prompts.parents import fill_slots as filled  # noqa
    from pipeline.study.prompts.parents import sample_ids as identities_of  # noqa
    from pipeline.study.prompts.parents import is_stale_child as is_stale  # noqa
else:
    def __getattr__(name):
        moved = {'COLUMNS': ('pipeline.study.prompts.parents', 'PARENT_COLUMNS'), 'Parent': ('pipeline.study.prompts.parents', 'ShownParent'), 'Parents': ('pipeline.study.prompts.parents', 'ParentReader'), 'Wanted': ('pipeline.study.prompts.parents', 'ChildFilter'), 'filled': ('pipeline.study.prompts.parents', 'fill_slots'), 'identities_of': ('pipeline.study.prompts.parents', 'sample_ids'), 'is_stale': ('pipeline.study.prompts.parents', 'is_stale_child')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
