# FORWARD-BEGIN (temporary)
# fmt: off
# isort: off
import typing as _typing
if _typing.TYPE_CHECKING:
    from storage.prompts import QuestionIds as QuestionIds
    from storage.prompts import actor_digest as actor_digest
    from storage.prompts import could_be_same_question as could_be  # noqa
    from storage.prompts import imported_id as imported_id
    from storage.prompts import text_digest as text_digest
    from storage.prompts import unused_id as unused_id
else:
    def __getattr__(name):
        moved = {'QuestionIds': ('storage.prompts', 'QuestionIds'), 'actor_digest': ('storage.prompts', 'actor_digest'), 'could_be': ('storage.prompts', 'could_be_same_question'), 'imported_id': ('storage.prompts', 'imported_id'), 'text_digest': ('storage.prompts', 'text_digest'), 'unused_id': ('storage.prompts', 'unused_id')}  # noqa
        if name not in moved:
            raise AttributeError(name)
        return getattr(__import__(moved[name][0], fromlist=[moved[name][1]]), moved[name][1])
# FORWARD-END
