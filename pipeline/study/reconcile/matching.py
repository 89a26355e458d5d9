"""Finding which of a cell's incoming prompts a store already holds, by comparing their content.

Samples are stored under a prompt's number. An incoming prompt that is paired with a stored one takes
that number, and so keeps its samples, wherever the study has moved it.

A prompt group is the prompts of one item and wording. A child is a prompt that shows the replies to
another prompt, its parent.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from storage.prompts import Prompt, PromptKey, by_group_id

# Several groups may have the same content. They are then paired in rounds: first those that also
# have the same id and item, then those with the same item and wording, and then any.
_TIE_BREAKERS: tuple[Callable[[Prompt], Hashable], ...] = (
    lambda prompt: (prompt.question_id, prompt.item),
    lambda prompt: prompt.group_key,
    lambda prompt: None,
)


class _Group(NamedTuple):
    content: Hashable  # of all its prompts
    prompts: list[Prompt]  # by rotation, and then by role


class PromptMatcher:
    """Pairs each incoming prompt with at most one stored prompt, so that no sample counts twice.

    Whole groups are paired on construction. `pair_singly` can then pair what is left, as when only
    one role's text was edited. Among equals, prompts that come first in their list go first.
    """

    def __init__(self, stored: list[Prompt], incoming: list[Prompt]) -> None:
        self._stored = {prompt.key: prompt for prompt in stored}
        self._incoming = {prompt.key: prompt for prompt in incoming}
        self.pairs: dict[PromptKey, Prompt] = {}  # the stored prompt, by the incoming one's key
        self._taken: set[PromptKey] = set()  # the keys of the stored prompts that are paired
        if stored:
            self._pair_whole_groups()

    def pair_singly(self, stored: Iterable[Prompt], incoming: Iterable[Prompt]) -> None:
        """Pair those of these prompts that are still unpaired, whatever groups they are in."""
        candidates: dict[Hashable, list[Prompt]] = defaultdict(list)
        for prompt in stored:
            if prompt.key not in self._taken:
                candidates[_content_with_parent(prompt, self._stored)].append(prompt)
        if not candidates:
            return
        # Children go first, since their samples are of use only with the same parent's.
        children_first = sorted(incoming, key=lambda prompt: prompt.parent_role is None)
        for prompt in children_first:
            if prompt.key in self.pairs:
                continue
            for candidate in candidates.get(_content_with_parent(prompt, self._incoming), []):
                if candidate.key not in self._taken and self._try_pair_parents(prompt, candidate):
                    self._pair(prompt, candidate)
                    break

    def unpair(self, incoming: Iterable[Prompt]) -> None:
        """Undo any pairs that these incoming prompts are in."""
        for prompt in incoming:
            if prompt.key in self.pairs:
                self._taken.remove(self.pairs.pop(prompt.key).key)

    def unpaired_stored(self) -> list[Prompt]:
        """Return the stored prompts that no incoming prompt is paired with."""
        return [prompt for key, prompt in self._stored.items() if key not in self._taken]

    def numbers(self) -> dict[PromptKey, int]:
        """Return each incoming prompt's number in the store: its pair's, or else an unused one."""
        first_unused = 1 + max((prompt.number for prompt in self._stored.values()), default=-1)
        new_by_old: dict[int, int] = {}  # so that roles which shared a number go on sharing one
        numbers = {}
        for key, prompt in self._incoming.items():
            if key in self.pairs:
                numbers[key] = self.pairs[key].number
            else:
                numbers[key] = new_by_old.setdefault(prompt.number, first_unused + len(new_by_old))
        return numbers

    def _pair_whole_groups(self) -> None:
        """Pair the prompts of each incoming group with those of a stored group of equal content."""
        stored_groups = list(_self_contained_groups(self._stored.values()))
        incoming_groups = list(_self_contained_groups(self._incoming.values()))
        for tie_breaker in _TIE_BREAKERS:
            unpaired: dict[Hashable, deque[list[Prompt]]] = defaultdict(deque)
            for content, prompts in stored_groups:
                if prompts[0].key not in self._taken:
                    unpaired[content, tie_breaker(prompts[0])].append(prompts)
            for content, prompts in incoming_groups:
                candidates = unpaired.get((content, tie_breaker(prompts[0])))
                if candidates and prompts[0].key not in self.pairs:
                    for incoming, stored in zip(prompts, candidates.popleft(), strict=True):
                        self._pair(incoming, stored)

    def _try_pair_parents(self, incoming: Prompt, stored: Prompt) -> bool:
        """Pair the two prompts' parents, if they have any. Return False if that cannot be done.

        It cannot if either parent is already paired with another prompt.
        """
        if incoming.parent_role is None:
            return True
        if incoming.parent_key is None or stored.parent_key is None:
            return False
        if incoming.parent_key not in self.pairs and stored.parent_key not in self._taken:
            self._pair(self._incoming[incoming.parent_key], self._stored[stored.parent_key])
        return self.pairs.get(incoming.parent_key) is self._stored[stored.parent_key]

    def _pair(self, incoming: Prompt, stored: Prompt) -> None:
        self.pairs[incoming.key] = stored
        self._taken.add(stored.key)


def _self_contained_groups(prompts: Iterable[Prompt]) -> Iterator[_Group]:
    """Yield the prompt groups, except any that has a child whose parent is in another group.

    Each is sorted by rotation (the order of the options) and role, so that equal groups line up.
    """
    for group in by_group_id(prompts).values():
        keys = {prompt.key for prompt in group}
        if all(prompt.parent_key in keys for prompt in group if prompt.parent_role):
            group.sort(key=lambda prompt: (prompt.rotation, prompt.role))
            yield _Group(tuple(prompt.content for prompt in group), group)


def _content_with_parent(prompt: Prompt, cell_prompts: dict[PromptKey, Prompt]) -> Hashable:
    """Return the prompt's content together with its parent's, or with None if it has no parent."""
    if prompt.parent_key is None:
        return prompt.content, None
    return prompt.content, cell_prompts[prompt.parent_key].content
