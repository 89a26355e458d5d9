# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing  # noqa
if _typing.TYPE_CHECKING:
    from pipeline.study.listings import deletions_so_far as deletions_so_far  # noqa
    from pipeline.study.listings import listed_prompts as listed_prompts  # noqa
    from pipeline.study.listings import mark_retired as mark_retired  # noqa
    from pipeline.study.listings import merged_listings as merged_listings  # noqa
    from pipeline.study.listings import with_additions as with_additions  # noqa
else:
    def __getattr__(name):
        moved = {'deletions_so_far': ('pipeline.study.listings', 'deletions_so_far'), 'listed_prompts': ('pipeline.study.listings', 'listed_prompts'), 'mark_retired': ('pipeline.study.listings', 'mark_retired'), 'merged_listings': ('pipeline.study.listings', 'merged_listings'), 'with_additions': ('pipeline.study.listings', 'with_additions')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
