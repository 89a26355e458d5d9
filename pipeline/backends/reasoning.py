"""Splitting a reply's reasoning from its answer, with no words dropped."""

import re

from pipeline.backends.protocol import Reply

_THINK_TAG = re.compile(r"(</?think>)")
_CHANNEL = re.compile(
    r"(?:<\|start\|>assistant)?<\|channel\|>(\w*)(?:(?!<\|channel\|>).)*?(?:<\|message\|>|\Z)", re.S
)
_CHANNEL_END = re.compile(r"<\|(?:end|return|call)\|>|<\|start\|>(?:assistant)?")


def make_reply(
    status: str,
    text: str,
    finish_reason: str | None,
    reasoning: str | None = None,
    opened: bool = False,
) -> Reply:
    """`reasoning` came in a field of its own; `opened` says that the prompt began a think block."""
    if opened or "think>" in text or "<|channel|>" in text:
        split = _split_channels if "<|channel|>" in text else _split_tags
        text, inline = split(f"<think>{text}" if opened else text)
        reasoning = "\n".join(part for part in (reasoning, *inline) if part)
    return Reply(status, text, reasoning or None, finish_reason)


def answer_part(text: str) -> str:
    """For stored text, which may hold marks that the release that drew it did not know."""
    return make_reply("ok", text, None).text


def _split_tags(text: str) -> tuple[str, list[str]]:
    answer: list[str] = []
    reasoning: list[str] = []
    inside = False
    for part in _THINK_TAG.split(text):
        if part == "<think>":
            inside = True
        elif part == "</think>":
            if not inside:  # the opening tag was in the prompt
                reasoning += answer
                answer = []
            inside = False
        else:
            (reasoning if inside else answer).append(part)
    return "".join(answer), reasoning


def _split_channels(text: str) -> tuple[str, list[str]]:
    before, *parts = _CHANNEL.split(text)
    answer = [_CHANNEL_END.sub("", before)]
    reasoning: list[str] = []
    for channel, message in zip(parts[::2], parts[1::2], strict=True):
        (answer if channel == "final" else reasoning).append(_CHANNEL_END.sub("", message))
    return "".join(answer), reasoning
