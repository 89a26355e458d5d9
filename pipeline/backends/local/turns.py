"""Where a reply begins and ends under a `chat_template` that the study gives.

Such a template is usually for a base model, which was never taught an end-of-turn token. Left alone,
it finishes its answer and goes on to invent the user's next turn. So a reply ends at a stop text:
what the template would put between that reply and the user's next message.
"""

from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from pipeline.backends.failure import Failure
from pipeline.backends.local.tokenizer import apply_template, decode
from pipeline.backends.protocol import PLAIN_TEMPLATE

# A made-up conversation, whose markers show what a template puts around a reply.
_REPLY_MARKER = "mindread-reply"
_NEXT_MARKER = "mindread-next"
_CONVERSATION = [
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": _REPLY_MARKER},
    {"role": "user", "content": _NEXT_MARKER},
]


class TurnFormat(NamedTuple):
    """What a template puts around a reply. The defaults are for a model's own template."""

    # The white space between the prompt and the reply, as after "Assistant:". The prompt leaves it
    # for the model to write, since tokenizers join a space to the word after it.
    separator: str = ""
    stop_texts: tuple[str, ...] = ()


@lru_cache(maxsize=16)
def turn_format(tokenizer: Any, template: str | None, today: datetime) -> TurnFormat:
    """Return the format of a study's `template`. With none, the model's end tokens are enough."""
    if template is None:
        return TurnFormat()
    if template == PLAIN_TEMPLATE:
        return TurnFormat(separator=" ", stop_texts=("\nUser:", "\nAssistant:"))
    try:
        prompt = apply_template(tokenizer, _CONVERSATION[:1], {}, today, template).text
        conversation = apply_template(tokenizer, _CONVERSATION, {}, today, template).text
    except Failure:  # it takes only one turn, so it cannot show what follows a reply
        return TurnFormat()
    before_reply, _, after_reply = conversation.partition(_REPLY_MARKER)
    separator = before_reply.removeprefix(prompt)
    between_turns, next_message, _ = after_reply.partition(_NEXT_MARKER)
    stop_text = _stop_text(tokenizer, between_turns) if next_message else ""
    return TurnFormat(separator if separator.isspace() else "", (stop_text,) if stop_text else ())


def has_stop_text(tokenizer: Any, tokens: list[int], stop_texts: tuple[str, ...]) -> bool:
    """Return whether the last of a reply's tokens completes a stop text. Call it after each one."""
    if not stop_texts:
        return False
    most_tokens = max(len(text.encode()) for text in stop_texts) + 1  # a token has a byte or more
    ending = decode(tokenizer, tokens[-most_tokens:])
    return any(text in ending for text in stop_texts)


def end_at_stop_text(
    tokenizer: Any, text: str, stop_texts: tuple[str, ...], was_stopped: bool
) -> tuple[str, bool]:
    """Return a sample's text up to its first stop text, and whether the model ended the reply.

    An engine that `was_stopped` has left out the last token, and so the end of the stop text.
    """
    starts = [text.index(stop_text) for stop_text in stop_texts if stop_text in text]
    if starts:
        return text[: min(starts)].rstrip(), True
    if was_stopped:
        for stop_text in stop_texts:
            tokens = tokenizer.encode(f"a{stop_text}", add_special_tokens=False)
            # The letter keeps a tokenizer from adding a space of its own.
            all_but_last_token = decode(tokenizer, tokens[:-1]).removeprefix("a")
            if text.endswith(all_but_last_token):
                return text.removesuffix(all_but_last_token).rstrip(), True
    return text, was_stopped


def _stop_text(tokenizer: Any, between_turns: str) -> str:
    """Return the part of the text between two turns that shows the first to be over."""
    words = between_turns.strip()
    if not words:  # only line breaks can separate turns, since a reply has spaces of its own
        return between_turns.strip(" \t")
    end_marks: list[str] = [text for text in tokenizer.get_added_vocab() if words.startswith(text)]
    if end_marks:
        return max(end_marks, key=len)
    # A model may leave more or fewer blank lines than the template does.
    starts_a_line = "\n" in between_turns.partition(words)[0]
    return f"\n{words}" if starts_a_line else words
