"""The plan: the cells that a study asks for, and those that it has to skip."""

# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.plan.cell import Cell as Cell
    from pipeline.study.plan.planner import MAX_CELLS as MAX_CELLS
    from pipeline.study.plan.planner import MAX_PROMPTS as MAX_PROMPTS
    from pipeline.study.plan.planner import Plan as Plan
    from pipeline.study.plan.skips import describe_skipped as describe_skipped
    from pipeline.study.plan.planner import make_plan as make_plan
else:
    def __getattr__(name):
        moved = {'Cell': ('pipeline.study.plan.cell', 'Cell'), 'MAX_CELLS': ('pipeline.study.plan.planner', 'MAX_CELLS'), 'MAX_PROMPTS': ('pipeline.study.plan.planner', 'MAX_PROMPTS'), 'Plan': ('pipeline.study.plan.planner', 'Plan'), 'describe_skipped': ('pipeline.study.plan.skips', 'describe_skipped'), 'make_plan': ('pipeline.study.plan.planner', 'make_plan')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
