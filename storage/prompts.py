"""The record of a prompt, and the ids that tie prompts together across cells.

A *prompt group* is the prompts of one item of a scenario in one wording. In a cell it has a prompt
for each role (Actor or Mentalizer) and each *rotation*, an order in which the options are listed.
Its id is stored as `question_id`. A *child* prompt is completed with a reply to another prompt,
its *parent*.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Literal, NamedTuple

from msgspec import Struct, field

from storage.layout import CellKey

Message = dict[str, str]  # the chat `role` (system, user or assistant) and the `content`
PromptKey = tuple[str, int]  # a role and a number, which identify a prompt within its cell
FullPromptKey = tuple[str, str, str, str, int]  # model, scenario, variant, role and number

_IMPORTED_ID_PREFIX = "imported-"


class PromptGroupKey(NamedTuple):
    """The position of a prompt group in its scenario. The tables call each group a prompt."""

    item: str | None
    wording: int

    def __str__(self) -> str:
        item = "" if self.item is None else f"item {self.item}, "
        return f"{item}wording {self.wording}"


class Slot(Struct, frozen=True, gc=False):
    """A placeholder in a child prompt, to be filled from the parent's sample of the same index."""

    message: int  # which of the prompt's messages holds the placeholder
    start: int  # the placeholder's offset in that message
    role: str  # the parent's role
    part: Literal["reply", "answer"]  # the parent's whole reply, or only its label

    @property
    def placeholder(self) -> str:
        """The placeholder's text, such as `{actor_answer}`."""
        return f"{{{self.role}_{self.part}}}"


class Prompt(Struct, gc=False):
    """The messages that one role of a cell is sent.

    Within its cell and role, a prompt keeps its number for as long as its content is the same. Its
    `item` and `wording` only say where the study now has it.
    """

    role: str
    number: int = field(name="prompt")
    messages: list[Message]
    item: str | None = None
    wording: int = 0
    rotation: int = 0  # of the order in which the options are listed
    rotations: int = 1  # how many its prompt group has
    options: list[str] | None = None  # set if its item has other options than the scenario
    # A hash of all that its options' probabilities or its scored completions depend on. Stored
    # scores with another fingerprint are out of date.
    exact_fingerprint: str | None = None
    retired: bool = False  # no study file lists it, so the tables leave it out
    # Whether the last sweep of its cell asked for it. If not, as after the study's `wordings` was
    # lowered, it gets no more samples, but those that it has still count.
    planned: bool = True
    slots: list[Slot] = []
    question_id: str = ""  # its prompt group's id, which is the same in every cell
    parent_prompt: int | None = None  # the number of the prompt whose replies fill its slots
    imported_as: str | None = None  # stands for the content of an imported prompt

    @property
    def key(self) -> PromptKey:
        return self.role, self.number

    @property
    def parent_key(self) -> PromptKey | None:
        """The key of the prompt whose replies fill its slots, or None if it is not a child."""
        if self.parent_role is None or self.parent_prompt is None:
            return None
        return self.parent_role, self.parent_prompt

    @property
    def content(self) -> Hashable:
        """A value that is equal for two prompts of a cell if they can share their samples.

        The rotation is part of it, because it decides which sample indices the prompt is given.
        """
        if self.imported_as is not None:
            return self.role, self.imported_as
        messages = tuple((message["role"], message["content"]) for message in self.messages)
        return self.role, self.rotation, self.rotations, messages, tuple(self.slots)

    @property
    def is_wanted(self) -> bool:
        """Whether a sweep should bring it to its cell's number of samples."""
        return self.planned and not self.retired

    @property
    def shows_a_label(self) -> bool:
        """Whether it quotes its parent's label, which a correction can change later."""
        return any(slot.part == "answer" for slot in self.slots)

    @property
    def parent_role(self) -> str | None:
        """The role whose replies fill its slots, or None if it is not a child."""
        return self.slots[0].role if self.slots else None  # all its slots have one parent

    @property
    def group_key(self) -> PromptGroupKey:
        return PromptGroupKey(self.item, self.wording)


Prompts = dict[CellKey, list[Prompt]]


def by_group_id(prompts: Iterable[Prompt]) -> dict[str, list[Prompt]]:
    """Return a cell's prompt groups by their `question_id`. Each keeps the order of `prompts`."""
    groups: dict[str, list[Prompt]] = {}
    for prompt in prompts:
        groups.setdefault(prompt.question_id, []).append(prompt)
    return groups


def first_turn(system: str | None, user: str) -> list[Message]:
    """Return the messages that open a chat: the system prompt, if any, and the user's message."""
    messages = [{"role": "user", "content": user}]
    if system:
        messages.insert(0, {"role": "system", "content": system})
    return messages


def system_prompt(messages: list[Message]) -> str | None:
    return messages[0]["content"] if messages[0]["role"] == "system" else None


class PromptGroupIds:
    """Makes the ids of one scenario's prompt groups, from their text and not from their position.

    An id joins a digest of each role's text with hyphens, the Actor's first. It is the same under
    every variant, so it tells which prompt groups of different cells correspond. A text that is
    listed again gets the suffix `#2`, `#3` and so on, and thus samples of its own.
    """

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def next(self, texts: Iterable[str]) -> str:
        """Return the id of the next prompt group, given each role's text with no variant applied."""
        digests = "-".join(map(text_digest, texts))
        self._seen[digests] += 1
        occurrence = self._seen[digests]
        return digests if occurrence == 1 else f"{digests}#{occurrence}"


def text_digest(text: str) -> str:
    """Return a short hash of the text. Stores keep it in their ids, so it must never change."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:14]


def actor_digest(question_id: str) -> str:
    """Return the part of a prompt group's id that comes from the Actor's text."""
    return re.split("[-#~]", question_id, maxsplit=1)[0]


def imported_id(group_key: PromptGroupKey) -> str:
    """Return the id of an imported prompt group, of which only the position is known."""
    return _IMPORTED_ID_PREFIX + text_digest(repr(tuple(group_key)))


def unused_id(question_id: str, taken: set[str]) -> str:
    """Return the id with a suffix `~1`, `~2` and so on that is not `taken`.

    No study lists such an id. It is for prompts whose own id has come to mean other content.
    """
    count = 1
    while f"{question_id}~{count}" in taken:
        count += 1
    return f"{question_id}~{count}"


def could_be_same_group(partial_id: str, full_id: str) -> bool:
    """Return whether two ids may be of one prompt group, where the first was made from less text.

    An import has no text at all, so it may be any group. A store from before format 3 may have only
    the Actor's text, and then the Actor's digests must agree.
    """
    if partial_id.startswith(_IMPORTED_ID_PREFIX):
        return True
    has_only_actor = "-" not in partial_id
    has_both_roles = "-" in full_id
    return has_only_actor and has_both_roles and actor_digest(partial_id) == actor_digest(full_id)
