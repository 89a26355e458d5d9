# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from pipeline.study.file.contrasts import distinct_contrasts as distinct_contrasts
    from pipeline.study.reconcile.listings import listed_prompts as listed_prompts
    from pipeline.study.reconcile.listings import mark_retired as mark_retired
    from pipeline.study.reconcile.listings import merged_listings as merged_listings
    from pipeline.study.reconcile.listings import with_additions as with_additions
else:
    def __getattr__(name):
        moved = {'distinct_contrasts': ('pipeline.study.file.contrasts', 'distinct_contrasts'), 'listed_prompts': ('pipeline.study.reconcile.listings', 'listed_prompts'), 'mark_retired': ('pipeline.study.reconcile.listings', 'mark_retired'), 'merged_listings': ('pipeline.study.reconcile.listings', 'merged_listings'), 'with_additions': ('pipeline.study.reconcile.listings', 'with_additions')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
