"""Telling a response cache by the ids of its replies, which it repeats."""

from collections import Counter, defaultdict

from pipeline.sampling.queue import Task

_REMEMBERED = 32  # a cache on several nodes may take turns
# Ollama draws its ids from 999 numbers, so a few repeats prove nothing.
_REPEATS_IN_A_ROW = 10


class Replays:
    """A reply is withheld for its id alone, never for its text, so that this biases nothing."""

    def __init__(self, known: set[str]) -> None:
        """`known` has the ids that a cache was seen to hold in earlier sweeps."""
        self._known = known
        self._recent: dict[Task, dict[str, int]] = defaultdict(dict)  # id: text hash, oldest first
        self._in_a_row: Counter[Task] = Counter()
        self._reusing_ids: set[str] = set()  # models whose ids were seen with two texts

    def is_repeat(self, task: Task, reply_id: str, text_hash: int) -> bool:
        model, recent = task.cell.key.model, self._recent[task]
        if model in self._reusing_ids:
            return False
        earlier = recent.get(reply_id)
        if earlier is None:
            recent[reply_id] = text_hash
            if len(recent) > _REMEMBERED:
                del recent[next(iter(recent))]
        elif earlier != text_hash:
            self._reusing_ids.add(model)
        repeats = earlier is not None or reply_id in self._known
        self._in_a_row[task] = self._in_a_row[task] + 1 if repeats else 0
        return repeats

    def is_cached(self, task: Task) -> bool:
        return (
            self._in_a_row[task] >= _REPEATS_IN_A_ROW
            and task.cell.key.model not in self._reusing_ids
        )

    def ids_of(self, model: str) -> list[str]:
        own = (recent for task, recent in self._recent.items() if task.cell.key.model == model)
        return [reply_id for recent in own for reply_id in recent]
