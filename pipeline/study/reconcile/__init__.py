"""Fitting a plan into a store that may already hold results. See docs/editing.md.

Start with `phases`, which does so for a sweep. A merge of two stores uses the same `matching`
and `positions`. `view` reads the outcome: the part of a store that the tables describe.
"""

# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.reconcile.phases import Reconciled as Reconciled
    from pipeline.study.reconcile.records import forget_outdated_scores as forget_outdated_scores
    from pipeline.study.reconcile.phases import reconcile as reconcile
    from pipeline.study.reconcile.records import with_unused_ids as set_apart  # noqa
else:
    def __getattr__(name):
        moved = {'Reconciled': ('pipeline.study.reconcile.phases', 'Reconciled'), 'forget_outdated_scores': ('pipeline.study.reconcile.records', 'forget_outdated_scores'), 'reconcile': ('pipeline.study.reconcile.phases', 'reconcile'), 'set_apart': ('pipeline.study.reconcile.records', 'with_unused_ids')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
