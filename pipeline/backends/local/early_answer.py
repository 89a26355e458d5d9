"""Making a model answer early: give it the start of its own reply, and close that off.

A store keeps a reply's reasoning without the marks that were around it, such as think tags. So they
are found again here, as the model's own chat template writes them.
"""

import re
from datetime import datetime
from typing import Any, NamedTuple

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local.tokenizer import (
    ANSWER_MARKER,
    THINKING_TURN,
    THOUGHT_MARKER,
    apply_template,
    is_mistral_tokenizer,
)
from pipeline.backends.protocol import Query, ReplyStart
from pipeline.reading.reasoning import MARKS, closing_for

_PARAGRAPH_BREAK = "\n\n"
_OPENING = "|".join(marks.opening for marks in MARKS)
_CLOSING = "|".join(marks.closing for marks in MARKS)
# How a template ends its prompt when thinking is off, as in "<think>\n\n</think>\n".
_EMPTY_BLOCK = re.compile(rf"({_OPENING})(\s*)((?:{_CLOSING})\s*)\Z")


class ThinkBlock(NamedTuple):
    """The text around a model's reasoning. The white space after `opening` is the reasoning's own."""

    opening: str  # empty if the prompt has already opened the block
    closing: str


class EarlyAnswer(NamedTuple):
    """What follows a prompt, in three parts, of which only the middle one is the reply's own."""

    before: str
    reply: str
    after: str  # it ends with the answer's prefix


def early_answer(
    tokenizer: Any, query: Query, start: ReplyStart, prompt: str, today: datetime
) -> EarlyAnswer:
    """Return what makes the model answer after the `start` of its reply to the templated `prompt`.

    Raise a Failure if the reply has reasoning, and nothing shows which marks the model puts around it.
    """
    if start.reasoning is None:
        before = skip_thinking(prompt).removeprefix(prompt)
    else:
        opening, closing = _find_think_block(tokenizer, query, start, prompt, today)
        if start.has_reasoning:
            return EarlyAnswer(opening, start.reasoning, closing + query.prefill)
        before = opening + start.reasoning + closing
    separator = _PARAGRAPH_BREAK if start.text else ""
    return EarlyAnswer(before, start.text, separator + query.prefill)


def skip_thinking(prompt: str) -> str:
    """Return the prompt with whatever makes the model's next token begin its final answer."""
    closing_tag = closing_for(prompt)  # of a think block that the template has left open
    if closing_tag == "</think>":
        return f"{prompt}\n</think>\n\n"
    if closing_tag:
        return prompt + closing_tag
    if prompt.endswith("<|start|>assistant"):  # gpt-oss would choose its reasoning channel next
        return f"{prompt}<|channel|>final<|message|>"
    return prompt


def _find_think_block(
    tokenizer: Any, query: Query, start: ReplyStart, prompt: str, today: datetime
) -> ThinkBlock:
    """Return the model's marks, from the most direct evidence that there is."""
    if is_mistral_tokenizer(tokenizer):
        raise Failure(
            FailureKind.REFUSED,
            "Mistral's tokenizer cannot write the marks around reasoning; on vLLM, set `engine: "
            "{tokenizer_mode: hf}`",
        )
    block = (
        _block_of_a_finished_turn(tokenizer, query, prompt, today)
        or _block_with_thinking_off(tokenizer, query._replace(extra=start.thinking_off), today)
        or _block_of_a_named_mark(tokenizer, prompt)
    )
    if block is None:
        raise Failure(
            FailureKind.REFUSED,
            "neither its chat template nor its vocabulary shows the marks around its reasoning; "
            "give it a `chat_template` that writes a turn's `reasoning_content` between them",
        )
    return block._replace(opening="") if closing_for(prompt) else block


def _block_of_a_finished_turn(
    tokenizer: Any, query: Query, prompt: str, today: datetime
) -> ThinkBlock | None:
    """Return the marks of a template that writes out a turn's reasoning, as Qwen3's does."""
    messages = [*query.messages, THINKING_TURN]
    try:
        conversation = apply_template(
            tokenizer, messages, query.extra, today, query.chat_template, is_finished=True
        ).text
    except Failure:
        return None
    before, _, after = conversation.partition(THOUGHT_MARKER)
    closing, answer, _ = after.partition(ANSWER_MARKER)
    if not answer or not (before.startswith(prompt) or closing_for(prompt)):
        return None
    return ThinkBlock(before.removeprefix(prompt).rstrip(), closing)


def _block_with_thinking_off(tokenizer: Any, query: Query, today: datetime) -> ThinkBlock | None:
    """Return the marks of a template that turns thinking off with an empty block, as SmolLM3's does."""
    prompt = apply_template(tokenizer, query.messages, query.extra, today, query.chat_template).text
    match = _EMPTY_BLOCK.search(prompt)
    if match is None:
        return None
    opening, inside, closing = match.groups()
    # Half of the white space would come before the reasoning, and half after it.
    return ThinkBlock(opening, inside[len(inside) // 2 :] + closing)


def _block_of_a_named_mark(tokenizer: Any, prompt: str) -> ThinkBlock | None:
    """Return the block of the prompt's last opening mark, or else of one that is a token of its own."""
    in_prompt = re.findall(_OPENING, prompt)
    in_vocabulary = [text for text in tokenizer.get_added_vocab() if re.fullmatch(_OPENING, text)]
    openings = [*reversed(in_prompt), *in_vocabulary]
    if not openings:
        return None
    return ThinkBlock(openings[0], skip_thinking(openings[0]).removeprefix(openings[0]))
