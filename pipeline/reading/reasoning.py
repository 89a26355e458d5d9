"""Splitting a reply's reasoning from its answer, with no words dropped."""

import re
from functools import lru_cache
from typing import NamedTuple


class Marks(NamedTuple):
    opening: str  # patterns, with no capturing group
    closing: str
    source: str


_TAG = r"(?:\w{1,12}[:|])?(?:think|thinking|thought|reasoning)(?:_faster|_fast|:\w{1,24})?>"
# A source in lower case is a file in vLLM 0.32's parser/ or reasoning/ folder.
MARKS = (
    Marks(f"<{_TAG}", f"</{_TAG}", "qwen3, seed_oss, minimax_m3, k2_horizon, hy_v4; Bedrock"),
    Marks(r"\[THINK\]", r"\[/THINK\]", "mistral"),
    Marks(r"<\|channel>(?:thought\n?)?", r"<channel\|>", "gemma4"),
    Marks(r"<\|START_THINKING\|>", r"<\|END_THINKING\|>", "cohere_command"),
    Marks(r"<\|open\|> ?think ?<\|sep\|>", r"<\|close\|> ?think ?<\|sep\|>", "kimi_k3"),
    Marks(r"<\|plamo:begin_think:plamo\|>", r"<\|plamo:end_think:plamo\|>", "plamo3"),
    Marks(r"<\|content_thinking\|>", r"<\|content_text\|>", "inkling"),
    Marks(r"to=self<\|message\|>", r"to=user<\|message\|>", "muse_glimmer"),
    Marks("◁think▷", "◁/think▷", "Kimi-VL"),
    Marks(r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>", "OpenThinker"),
    Marks(r"<\|inner_prefix\|>", r"<\|inner_suffix\|>", "Apertus"),
    Marks(r"<\|think\|>", r"<\|content\|>", "Solar Open"),
)
# In plain words, so they count only together and at the very start (granite).
_SPOKEN = re.compile(
    r"\s*Here(?:'s| is) my thought process:(.*?)(?:Here(?:'s| is) my response:(.*))?\Z", re.S
)
# What some of those families put around the answer.
_WRAPPER = re.compile(
    r"<\|START_(?:RESPONSE|TEXT)\|>|<\|open\|> ?response ?<\|sep\|>|</?response>|<\|(?:begin|end)_of_solution\|>"
)
# A turn's end, which a server should have taken off. What follows it is an invented turn.
_TURN_END = re.compile(
    r"<(?:eos|end_of_turn|turn\||seed:eos|｜end▁of▁sentence｜)>|</s>\s*\Z"
    r"|<\|(?:im_end|eot_id|eot|endoftext|end_of_text|end|return|end_message|close|END_\w{1,20})\|>"
)
_OPENING = re.compile("|".join(marks.opening for marks in MARKS))
_MARK = re.compile(f"({'|'.join(f'{marks.opening}|{marks.closing}' for marks in MARKS)})")
_CHANNEL = re.compile(
    r"(?:<\|start\|>assistant)?<\|channel\|>(\w*)(?:(?!<\|channel\|>).)*?(?:<\|message\|>|\Z)", re.S
)
_CHANNEL_END = re.compile(r"<\|(?:end|return|call)\|>|<\|start\|>(?:assistant)?")


def split_reasoning(text: str, opened: bool, is_cut_off: bool) -> tuple[str, list[str]] | None:
    """Return the answer and the blocks of reasoning, or None if the text has no reasoning marks."""
    if opened or _may_have_marks(text):
        return _split(text, opened, is_cut_off)
    return None


def answer_part(text: str) -> str:
    """For stored text, which may hold marks that the release that drew it did not know."""
    if not _may_have_marks(text):
        return text
    answer, _ = _split(text, opened=False, is_cut_off=False)
    return _WRAPPER.sub("", _TURN_END.split(answer, maxsplit=1)[0])


def closing_for(prompt: str) -> str | None:
    """If a rendered prompt ends by opening a block of reasoning, the mark that would close it."""
    ending = prompt.rstrip()[-60:]
    for marks in MARKS:
        if opening := re.search(rf"(?:{marks.opening})\Z", ending):
            is_tag = marks is MARKS[0]
            return (
                f"</{opening[0][1:]}"
                if is_tag
                else marks.closing.replace(" ?", "").replace("\\", "")
            )
    return None


def is_reasoning_mark(text: str) -> bool:
    return _MARK.fullmatch(text) is not None


def _may_have_marks(text: str) -> bool:
    return "<" in text or "◁" in text or "THINK]" in text or "my thought process:" in text


def _split(text: str, opened: bool, is_cut_off: bool) -> tuple[str, list[str]]:
    if "<|channel|>" in text:
        return _split_channels(text)
    if (spoken := _SPOKEN.match(text)) and (is_cut_off or spoken[2] is not None):
        return spoken[2] or "", [spoken[1]]
    answer: list[str] = []
    reasoning: list[str] = []
    inside = opened
    for position, part in enumerate(_MARK.split(text)):
        if position % 2 == 0:
            (reasoning if inside else answer).append(part)
        elif _opens(part):
            inside = True
        elif inside:
            inside = False
        else:  # the opening mark was in the prompt
            reasoning += answer
            answer = []
    return "".join(answer), reasoning


@lru_cache(maxsize=256)  # a reply stuck in a loop repeats one mark hundreds of times
def _opens(mark: str) -> bool:
    return _OPENING.fullmatch(mark) is not None


def _split_channels(text: str) -> tuple[str, list[str]]:
    before, *parts = _CHANNEL.split(text)
    answer = [_CHANNEL_END.sub("", before)]
    reasoning: list[str] = []
    for channel, message in zip(parts[::2], parts[1::2], strict=True):
        (answer if channel == "final" else reasoning).append(_CHANNEL_END.sub("", message))
    return "".join(answer), reasoning
