"""Where a reply begins and ends under a `chat_template` that the study gives.

Such a template is usually for a base model, which was never taught an end-of-turn token. Left alone,
it finishes its answer and goes on to invent the user's next turn. So a reply ends at a stop text:
what the template would put between that reply and the user's next message.
"""

import re
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from pipeline.backends.failure import Failure
from pipeline.backends.local.tokenizer import apply_template, decode
from pipeline.backends.protocol import PLAIN_TEMPLATE
from pipeline.reading.reasoning import closing_for

# A made-up conversation, whose markers show what a template puts around a reply.
_FIRST_MARKER = "mindread-first"
_REPLY_MARKER = "mindread-reply"
_NEXT_MARKER = "mindread-next"
_CONVERSATION = [
    {"role": "user", "content": _FIRST_MARKER},
    {"role": "assistant", "content": _REPLY_MARKER},
    {"role": "user", "content": _NEXT_MARKER},
]
_NUMBER = re.compile(r"(?<![\d_])\d+")  # one in a token such as <extra_id_1> numbers no turn
_TURN_NUMBERS = range(1, 10)


class TurnFormat(NamedTuple):
    """What a template puts around a reply. The defaults are for a model's own template."""

    separator: str = ""  # all the white space before a reply, as after "Assistant:"
    stop_texts: tuple[str, ...] = ()

    def end_prompt(self, prompt: str) -> tuple[str, str]:
        """Return the prompt with its separator, and apart from it the space, if any, that ends that.

        The space is left for the model to write, since tokenizers join it to the word after it.
        """
        is_separator_due = self.separator.startswith(_final_white_space(prompt))
        if not self.separator or not is_separator_due or closing_for(prompt):
            return prompt, ""
        prompt = prompt.rstrip() + self.separator
        return (prompt[:-1], " ") if prompt.endswith(" ") else (prompt, "")


@lru_cache(maxsize=16)
def turn_format(tokenizer: Any, template: str | None, today: datetime) -> TurnFormat:
    """Return the format of a study's `template`. With none, the model's end tokens are enough."""
    if template is None:
        return TurnFormat()
    if template == PLAIN_TEMPLATE:
        return TurnFormat(separator=" ", stop_texts=("\nUser:", "\nAssistant:"))

    def rendered(messages: list[dict[str, str]]) -> str:
        try:
            return apply_template(tokenizer, messages, {}, today, template).text
        except Failure:  # it may take only one turn
            return ""

    prompt = rendered(_CONVERSATION[:1])
    before_reply, reply, after_reply = rendered(_CONVERSATION).partition(_REPLY_MARKER)
    between_turns, next_message, _ = after_reply.partition(_NEXT_MARKER)
    if not next_message:  # it shows no second turn, so that is taken to open as the first does
        before_message, message, _ = prompt.partition(_FIRST_MARKER)
        opening = before_message.removeprefix(tokenizer.bos_token or "") if message else ""
        between_turns = "\n" + opening.rstrip().rpartition("\n")[2]
    return TurnFormat(
        _separator(tokenizer, prompt, before_reply if reply else ""),
        _stop_texts(tokenizer, between_turns),
    )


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
        beginnings = [_without_last_token(tokenizer, stop_text) for stop_text in stop_texts]
        written = [beginning for beginning in beginnings if text.endswith(beginning)]
        if written:
            return text.removesuffix(max(written, key=len)).rstrip(), True
    return text, was_stopped


@lru_cache(maxsize=256)
def _without_last_token(tokenizer: Any, text: str) -> str:
    # The letter keeps a tokenizer from adding a space of its own.
    tokens = tokenizer.encode(f"a{text}", add_special_tokens=False)
    return decode(tokenizer, tokens[:-1]).removeprefix("a")


def _separator(tokenizer: Any, prompt: str, before_reply: str) -> str:
    """Return the white space before a reply, given the text before a finished one if it is shown."""
    prompt_ending = _final_white_space(prompt)
    last_word = prompt.split()[-1:]
    if last_word and before_reply.split()[-1:] == last_word:
        return max(prompt_ending, _final_white_space(before_reply), key=len)
    if prompt_ending or prompt.endswith(tuple(tokenizer.get_added_vocab())):
        return prompt_ending
    return " "


def _stop_texts(tokenizer: Any, between_turns: str) -> tuple[str, ...]:
    """Return the parts of the text between two turns that each show the first to be over."""
    words = between_turns.strip()
    if not words:  # a reply has spaces and lines of its own
        return ("\n\n",) if "\n\n" in between_turns else ()
    added_tokens = [text for text in tokenizer.get_added_vocab() if words.startswith(text)]
    end_mark = max(added_tokens, key=len, default="")
    # A base model may leave the end mark out, and open the next turn without it.
    opening = between_turns.replace(end_mark, "", 1).rstrip()
    stop_texts = [end_mark]
    for text in (opening, opening[max(0, opening.rfind("\n")) :]):  # all of it, and its last line
        label = text.lstrip()
        _, line_break, indent = text.removesuffix(label).rpartition("\n")
        if not line_break and end_mark:  # it may be a plain word, as in "<|turn|>user"
            continue
        for numbered in _with_each_number(label):
            # A model may leave more or fewer blank lines than the template does, and no indent.
            stop_texts.append(line_break + numbered)
            if line_break:
                stop_texts.append(line_break + indent + numbered)
    return tuple(dict.fromkeys(filter(None, stop_texts)))


def _with_each_number(label: str) -> list[str]:
    """Return a label such as "Question 3:" with each number that a turn may have."""
    return [label, *(_NUMBER.sub(str(number), label) for number in _TURN_NUMBERS)]


def _final_white_space(text: str) -> str:
    return text[len(text.rstrip()) :]
