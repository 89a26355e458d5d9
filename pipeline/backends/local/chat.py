"""Turn a conversation into a local engine's prompt, and the engine's tokens into a reply.

A variant is a condition of the study, such as a system prompt or thinking turned off. This file also
checks that a variant survives the model's chat template. If it did not, its results would silently
be a copy of the default variant's. For a local model, a query's `extra` is its thinking switch: the
model's `thinking_on` or `thinking_off`.

The `today` arguments are the date that templates print. It is fixed for a store (a study's saved
results), so that a prompt is the same on every day.
"""

from datetime import datetime
from typing import Any, NamedTuple

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local.early_answer import early_answer, skip_thinking
from pipeline.backends.local.engine import NEUTRAL_SAMPLING, Engine, GeneratedSample
from pipeline.backends.local.tokenizer import TemplatedPrompt, apply_template, decode
from pipeline.backends.local.turns import end_at_stop_text, turn_format
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import Query, Reply, make_reply
from pipeline.reading.reasoning import closing_for

_TOKENS_FOR_AN_OPTION = 32  # of the context, left free after an early answer's prefix


class RenderedPrompt(NamedTuple):
    """A prompt after its chat template, with its complete sampling parameters."""

    text: str
    tokens: list[int]
    # Under a study's `chat_template`, it also has `stop`: the texts at which a reply is over.
    sampling: dict[str, Any]
    # The end of `text` that was encoded in one piece. Text that follows must be encoded with it.
    tail: str
    separator: str = ""  # a space with which the template expects the reply to begin

    @property
    def opens_thinking(self) -> bool:
        """Whether the prompt ends inside a think block, so that the reply begins as reasoning."""
        return closing_for(self.text) is not None


def render_prompt(
    engine: Engine, query: Query, today: datetime, answer_now: bool = False
) -> RenderedPrompt:
    """Apply the chat template and any pre-filled start of the reply, and encode the result.

    With a pre-fill or `answer_now`, the prompt skips the model's thinking. With a `reply_start`, the
    pre-fill follows that. The token cap is lowered to what is left of the context, and a Failure is
    raised if nothing is left.
    """
    tokenizer = engine.tokenizer
    leading_tokens, tail = _templated(tokenizer, query, today)
    turns = turn_format(tokenizer, query.chat_template, today)
    tail, separator = turns.end_prompt(tail)
    if query.reply_start is not None:
        tail += separator
        before, reply, after = early_answer(tokenizer, query, query.reply_start, tail, today)
        room = engine.context_length - len(leading_tokens) - _TOKENS_FOR_AN_OPTION
        tail = _join_to_fit(tokenizer, tail + before, reply, after, room)
        separator = ""
    elif query.prefill:
        tail = skip_thinking(tail) + separator + query.prefill
        separator = ""
    elif answer_now:
        tail = skip_thinking(tail)
    text = decode(tokenizer, leading_tokens) + tail
    tokens = leading_tokens + tokenizer.encode(tail, add_special_tokens=False)

    context_left = engine.context_length - len(tokens)
    if context_left < 1:
        raise Failure(
            FailureKind.REFUSED,
            f"the prompt has {len(tokens):,} tokens and the model's context holds "
            f"{engine.context_length:,}; shorten it, or on vLLM raise `max_model_len` in `engine`",
        )
    max_tokens = min(context_left, query.max_tokens)
    sampling = NEUTRAL_SAMPLING | query.sampling | {"max_tokens": max_tokens}
    if turns.stop_texts:
        sampling["stop"] = turns.stop_texts
    return RenderedPrompt(text, tokens, sampling, tail, separator)


def read_sample(engine: Engine, prompt: RenderedPrompt, sample: GeneratedSample) -> Reply:
    """Decode a sample of `prompt` into a reply, with its reasoning apart from its text."""
    text = decode(engine.tokenizer, sample.tokens)
    text, has_ended = end_at_stop_text(
        engine.tokenizer, text, prompt.sampling.get("stop", ()), sample.finish_reason == "stop"
    )
    text = text.removeprefix(prompt.separator)
    if has_ended:
        return make_reply("ok", text, "stop", opened=prompt.opens_thinking)
    return make_reply("truncated", text, sample.finish_reason, opened=prompt.opens_thinking)


def check_variant(tokenizer: Any, model: LocalModel, query: Query, today: datetime) -> None:
    """Raise a Failure if the chat template ignores one of the query's messages or `thinking_off`."""
    if query.messages[0]["role"] == "system":  # a system message is always the first
        _check_system_prompt(tokenizer, query, today)
    _check_messages(tokenizer, query, today)

    thinking_on = model.thinking_on or {}
    turns_thinking_off = query.extra == model.thinking_off and query.extra != thinking_on
    # A pre-filled reply is past its thinking, whatever becomes of the switch.
    if turns_thinking_off and not query.prefill:
        without_thinking = _templated(tokenizer, query, today)
        with_thinking = _templated(tokenizer, query._replace(extra=thinking_on), today)
        if without_thinking == with_thinking:
            raise Failure(
                FailureKind.NOT_APPLIED,
                "the chat template gives the same prompt with `thinking_off` as without; check "
                "the model's `thinking_on` and `thinking_off` against the template",
            )


def _templated(tokenizer: Any, query: Query, today: datetime) -> TemplatedPrompt:
    return apply_template(tokenizer, query.messages, query.extra, today, query.chat_template)


def _join_to_fit(tokenizer: Any, before: str, reply: str, after: str, most_tokens: int) -> str:
    """Join the texts, leaving out as much of the reply's end as is needed to fit in `most_tokens`.

    A reply that was truncated by the model's context leaves no room for an answer otherwise.
    """
    while True:
        text = before + reply + after
        excess = len(tokenizer.encode(text, add_special_tokens=False)) - most_tokens
        if excess <= 0 or not reply:
            return text
        reply = reply[:-excess].rstrip()


def _check_system_prompt(tokenizer: Any, query: Query, today: datetime) -> None:
    """Raise a Failure if the chat template refuses the system message."""
    try:
        _templated(tokenizer, query, today)
    except Failure as failure:
        # If the system message was not the cause, this raises the real cause.
        _templated(tokenizer, query._replace(messages=query.messages[1:]), today)
        raise Failure(
            FailureKind.NOT_APPLIED, f"it takes no system prompt ({failure})"
        ) from failure


def _check_messages(tokenizer: Any, query: Query, today: datetime) -> None:
    """Raise a Failure if the chat template leaves out the words of any message."""
    prompt = _templated(tokenizer, query, today)
    for position, message in enumerate(query.messages):
        # The message is reworded, not removed, since a template may keep a turn and drop its text.
        reworded = list(query.messages)
        reworded[position] = message | {"content": f"{message['content']} Or not."}
        if prompt != _templated(tokenizer, query._replace(messages=reworded), today):
            continue
        if message["role"] == "system":
            raise Failure(FailureKind.NOT_APPLIED, "the chat template leaves out system prompts")
        raise Failure(
            FailureKind.NOT_APPLIED,
            f"the chat template leaves out message {position + 1} of {len(reworded)} (the "
            f"{message['role']}'s); give a `chat_template` that writes every message's `content`",
        )
