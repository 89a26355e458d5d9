"""Splitting a reply's reasoning from its answer, by the marks that each model family uses."""

import re
from functools import lru_cache
from typing import NamedTuple


class ReasoningMarks(NamedTuple):
    """The patterns that open and close a block of reasoning. They have no capturing group."""

    opening: str
    closing: str
    source: str  # the models that use them


# The rest of a tag such as <think>, <seed:think> or </thinking>, after its "<" or "</".
_TAG = r"(?:\w{1,12}[:|])?(?:think|thinking|thought|reasoning)(?:_faster|_fast|:\w{1,24})?>"
# The XML tags must come first, for `closing_for`.
# A source in lower case is a file in vLLM 0.32's parser/ or reasoning/ folder.
MARKS = (
    ReasoningMarks(
        f"<{_TAG}", f"</{_TAG}", "qwen3, seed_oss, minimax_m3, k2_horizon, hy_v4; Bedrock"
    ),
    ReasoningMarks(r"\[THINK\]", r"\[/THINK\]", "mistral"),
    ReasoningMarks(r"<\|channel>(?:thought\n?)?", r"<channel\|>", "gemma4"),
    ReasoningMarks(r"<\|START_THINKING\|>", r"<\|END_THINKING\|>", "cohere_command"),
    ReasoningMarks(r"<\|open\|> ?think ?<\|sep\|>", r"<\|close\|> ?think ?<\|sep\|>", "kimi_k3"),
    ReasoningMarks(r"<\|plamo:begin_think:plamo\|>", r"<\|plamo:end_think:plamo\|>", "plamo3"),
    ReasoningMarks(r"<\|content_thinking\|>", r"<\|content_text\|>", "inkling"),
    ReasoningMarks(r"to=self<\|message\|>", r"to=user<\|message\|>", "muse_glimmer"),
    ReasoningMarks("◁think▷", "◁/think▷", "Kimi-VL"),
    ReasoningMarks(r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>", "OpenThinker"),
    ReasoningMarks(r"<\|inner_prefix\|>", r"<\|inner_suffix\|>", "Apertus"),
    ReasoningMarks(r"<\|think\|>", r"<\|content\|>", "Solar Open"),
)
# Granite's marks are plain words, so they count only together and at the very start.
_GRANITE_MARKS = re.compile(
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
_OPENING_CHARACTERS = 60  # enough to hold any opening mark
_MARK = re.compile(f"({'|'.join(f'{marks.opening}|{marks.closing}' for marks in MARKS)})")
# The header of a message in gpt-oss's Harmony format. It captures the channel's name.
_CHANNEL = re.compile(
    r"(?:<\|start\|>assistant)?<\|channel\|>(\w*)(?:(?!<\|channel\|>).)*?(?:<\|message\|>|\Z)", re.S
)
_CHANNEL_END = re.compile(r"<\|(?:end|return|call)\|>|<\|start\|>(?:assistant)?")


def split_reasoning(text: str, opened: bool, is_truncated: bool) -> tuple[str, list[str]] | None:
    """Return the answer and the blocks of reasoning, or None if the text has no reasoning marks.

    `opened` says that the prompt ended by opening a block, so that the text begins inside it.
    `is_truncated` says that the reply hit its limit of tokens.
    """
    if opened or _may_have_marks(text):
        return _split(text, opened, is_truncated)
    return None


def answer_part(text: str) -> str:
    """Return a stored reply without reasoning, wrappers or anything after the end of its turn.

    Reasoning is split off when a reply is drawn, but an older release may not have known its marks.
    """
    if not _may_have_marks(text):
        return text
    answer, _ = _split(text, opened=False, is_truncated=False)
    return _WRAPPER.sub("", _TURN_END.split(answer, maxsplit=1)[0])


def closing_for(prompt: str) -> str | None:
    """If a rendered prompt ends by opening a block of reasoning, return the mark that closes it."""
    ending = prompt.rstrip()[-_OPENING_CHARACTERS:]
    for marks in MARKS:
        opening = re.search(rf"(?:{marks.opening})\Z", ending)
        if opening is None:
            continue
        is_xml_tag = marks is MARKS[0]
        if is_xml_tag:
            return f"</{opening[0][1:]}"
        # The other closing patterns are plain text but for their escapes and optional spaces.
        return marks.closing.replace(" ?", "").replace("\\", "")
    return None


def is_reasoning_mark(text: str) -> bool:
    return _MARK.fullmatch(text) is not None


def _may_have_marks(text: str) -> bool:
    """Return False if the text surely has no mark. Every mark has one of these strings in it."""
    return "<" in text or "◁" in text or "THINK]" in text or "my thought process:" in text


def _split(text: str, opened: bool, is_truncated: bool) -> tuple[str, list[str]]:
    """Return the answer and the blocks of reasoning. The parameters are those of `split_reasoning`."""
    if "<|channel|>" in text:
        return _split_channels(text)
    granite = _GRANITE_MARKS.match(text)
    # With no "Here is my response:", it is reasoning only if the reply was cut off before that.
    if granite and (is_truncated or granite[2] is not None):
        return granite[2] or "", [granite[1]]
    answer: list[str] = []
    reasoning: list[str] = []
    inside = opened
    for position, part in enumerate(_MARK.split(text)):
        is_mark = position % 2 == 1  # `split` puts each mark between two pieces of text
        if not is_mark:
            destination = reasoning if inside else answer
            destination.append(part)
        elif _opens(part):
            inside = True
        elif inside:
            inside = False
        else:  # a closing mark whose opening was in the prompt, so all before it was reasoning
            reasoning += answer
            answer = []
    return "".join(answer), reasoning


@lru_cache(maxsize=256)  # a reply stuck in a loop repeats one mark hundreds of times
def _opens(mark: str) -> bool:
    return _OPENING.fullmatch(mark) is not None


def _split_channels(text: str) -> tuple[str, list[str]]:
    """Split gpt-oss's Harmony format, in which only the channel `final` is the answer."""
    before, *parts = _CHANNEL.split(text)
    answer = [_CHANNEL_END.sub("", before)]
    reasoning: list[str] = []
    for channel, message in zip(parts[::2], parts[1::2], strict=True):
        destination = answer if channel == "final" else reasoning
        destination.append(_CHANNEL_END.sub("", message))
    return "".join(answer), reasoning
