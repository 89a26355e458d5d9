# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.reconcile.positions import Positions as Positions
    from pipeline.study.reconcile.positions import PositionConflict as Rivals  # noqa
    from pipeline.study.reconcile.positions import find_aliases as aliases_between  # noqa
    from pipeline.study.reconcile.positions import apply_aliases as apply_aliases
    from pipeline.study.reconcile.positions import assign_positions as assign_positions
    from pipeline.study.reconcile.positions import positions_in as positions_in
    from pipeline.study.reconcile.positions import find_conflicts as rivals_between  # noqa
else:
    def __getattr__(name):
        moved = {'Positions': ('pipeline.study.reconcile.positions', 'Positions'), 'Rivals': ('pipeline.study.reconcile.positions', 'PositionConflict'), 'aliases_between': ('pipeline.study.reconcile.positions', 'find_aliases'), 'apply_aliases': ('pipeline.study.reconcile.positions', 'apply_aliases'), 'assign_positions': ('pipeline.study.reconcile.positions', 'assign_positions'), 'positions_in': ('pipeline.study.reconcile.positions', 'positions_in'), 'rivals_between': ('pipeline.study.reconcile.positions', 'find_conflicts')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
