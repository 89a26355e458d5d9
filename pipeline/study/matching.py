"""Finding a cell's incoming prompts among those that it holds, by their content."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator

from storage.schema import Prompt, PromptKey, by_question

# Where several questions have the same content, the one that is most alike is preferred.
_LIKENESSES: tuple[Callable[[Prompt], Hashable], ...] = (
    lambda prompt: (prompt.question_id, prompt.item),
    lambda prompt: prompt.question,
    lambda prompt: None,
)


class Matching:
    """Pairs each incoming prompt with at most one held prompt, so that no sample counts twice.

    Whole questions are paired on construction. `pair_singly` then pairs what is left, as when only
    one role's text was edited. Among equals, prompts that come first in their list go first.
    """

    def __init__(self, held: list[Prompt], incoming: list[Prompt]) -> None:
        self._held = {prompt.key: prompt for prompt in held}
        self._incoming = {prompt.key: prompt for prompt in incoming}
        self.pairs: dict[PromptKey, Prompt] = {}  # the held prompt, by the incoming one's key
        self._taken: set[PromptKey] = set()
        if held:
            self._pair_questions()

    def unpaired_held(self) -> list[Prompt]:
        return [prompt for key, prompt in self._held.items() if key not in self._taken]

    def pair_singly(self, held: Iterable[Prompt], incoming: Iterable[Prompt]) -> None:
        """Pair those of these prompts that are still free, whatever their questions."""
        free: dict[Hashable, list[Prompt]] = defaultdict(list)
        for prompt in held:
            if prompt.key not in self._taken:
                free[_lineage(prompt, self._held)].append(prompt)
        # Children go first, since their samples are of use only with the same parent's.
        for prompt in sorted(incoming, key=lambda prompt: prompt.parent is None) if free else []:
            if prompt.key in self.pairs:
                continue
            for candidate in free.get(_lineage(prompt, self._incoming), []):
                if candidate.key not in self._taken and self._pair_parents(prompt, candidate):
                    self._pair(prompt, candidate)
                    break

    def unpair(self, incoming: Iterable[Prompt]) -> None:
        for prompt in incoming:
            if held := self.pairs.pop(prompt.key, None):
                self._taken.remove(held.key)

    def numbers(self) -> dict[PromptKey, int]:
        """Return each incoming prompt's number in the store: its pair's, or a new one."""
        first_new = 1 + max((number for _, number in self._held), default=-1)
        new: dict[int, int] = {}  # roles that shared a number go on sharing one
        numbers = {}
        for key, prompt in self._incoming.items():
            if key in self.pairs:
                numbers[key] = self.pairs[key].number
            else:
                numbers[key] = new.setdefault(prompt.number, first_new + len(new))
        return numbers

    def _pair_questions(self) -> None:
        held = list(_questions(self._held.values()))
        incoming = list(_questions(self._incoming.values()))
        for likeness in _LIKENESSES:
            free: dict[Hashable, deque[list[Prompt]]] = defaultdict(deque)
            for content, question in held:
                if question[0].key not in self._taken:
                    free[content, likeness(question[0])].append(question)
            for content, question in incoming:
                candidates = free.get((content, likeness(question[0])))
                if candidates and question[0].key not in self.pairs:
                    for prompt, candidate in zip(question, candidates.popleft(), strict=True):
                        self._pair(prompt, candidate)

    def _pair_parents(self, child: Prompt, candidate: Prompt) -> bool:
        """Pair the two prompts' parents if they have any. Return False if that cannot be done."""
        if child.parent is None:
            return True
        if child.parent_key is None or candidate.parent_key is None:
            return False
        if child.parent_key not in self.pairs and candidate.parent_key not in self._taken:
            self._pair(self._incoming[child.parent_key], self._held[candidate.parent_key])
        return self.pairs.get(child.parent_key) is self._held[candidate.parent_key]

    def _pair(self, incoming: Prompt, held: Prompt) -> None:
        self.pairs[incoming.key] = held
        self._taken.add(held.key)


def _questions(prompts: Iterable[Prompt]) -> Iterator[tuple[Hashable, list[Prompt]]]:
    """Yield the content and the prompts of each question that has its children's parents in it."""
    for question in by_question(prompts).values():
        keys = {prompt.key for prompt in question}
        if all(prompt.parent_key in keys for prompt in question if prompt.parent):
            question.sort(key=lambda prompt: (prompt.rotation, prompt.role))
            yield tuple(prompt.content for prompt in question), question


def _lineage(prompt: Prompt, siblings: dict[PromptKey, Prompt]) -> Hashable:
    """Return the prompt's content together with that of its parent."""
    parent = None if prompt.parent_key is None else siblings[prompt.parent_key]
    return prompt.content, None if parent is None else parent.content
