"""Detect a response cache between us and a hosted model, by the reply ids that it repeats.

A gateway that caches responses replays one reply for every identical request, and the copies would
pass for independent samples. A task is the samples of one prompt, so its requests are identical.
"""

from collections import Counter, defaultdict

from pipeline.sampling.queue import Task

_IDS_KEPT_PER_TASK = 32  # a cache on several nodes may rotate among several replies
# Ollama draws its ids from 999 numbers, so a few repeats prove nothing.
_REPEATS_THAT_PROVE_A_CACHE = 10


class ResponseCacheDetector:
    """Remembers recent reply ids, and says which replies repeat one.

    The caller withholds such a reply from the store, and draws it again. That depends on its id
    alone, never on its text, so it cannot favour one answer over another.
    """

    def __init__(self, known_cached_ids: set[str]) -> None:
        """`known_cached_ids` are the ids that a cache was seen to hold in earlier sweeps."""
        self._known_cached_ids = known_cached_ids
        # For each task, the hash of each recent reply's text by the reply's id, oldest first.
        self._recent_replies: dict[Task, dict[str, int]] = defaultdict(dict)
        self._repeats_in_a_row: Counter[Task] = Counter()
        self._models_that_reuse_ids: set[str] = set()

    def is_repeat(self, task: Task, reply_id: str, text_hash: int) -> bool:
        """Record a reply, and return whether its id was seen before, so that it must be withheld.

        Once a model has given one id to two texts, its later ids are known to mean nothing.
        """
        model = task.cell.key.model
        recent = self._recent_replies[task]
        if model in self._models_that_reuse_ids:
            return False
        earlier_hash = recent.get(reply_id)
        if earlier_hash is None:
            recent[reply_id] = text_hash
            if len(recent) > _IDS_KEPT_PER_TASK:
                oldest_id = next(iter(recent))
                del recent[oldest_id]
        elif earlier_hash != text_hash:
            self._models_that_reuse_ids.add(model)

        is_repeat = earlier_hash is not None or reply_id in self._known_cached_ids
        if is_repeat:
            self._repeats_in_a_row[task] += 1
        else:
            self._repeats_in_a_row[task] = 0
        return is_repeat

    def is_cached(self, task: Task) -> bool:
        """Return whether so many of a task's replies in a row were repeats that a cache is sure."""
        return (
            self._repeats_in_a_row[task] >= _REPEATS_THAT_PROVE_A_CACHE
            and task.cell.key.model not in self._models_that_reuse_ids
        )

    def recent_ids(self, model: str) -> list[str]:
        """Return the recent reply ids of all of a model's tasks, for later sweeps to recognise."""
        reply_ids: list[str] = []
        for task, recent in self._recent_replies.items():
            if task.cell.key.model == model:
                reply_ids.extend(recent)
        return reply_ids
