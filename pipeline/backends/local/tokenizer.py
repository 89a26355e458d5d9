"""Apply a model's chat template, decode its tokens, and find kinds of token in its vocabulary.

These functions work alike for a Hugging Face tokenizer, which has a Jinja chat template, and for
Mistral's own tokenizer, which builds prompts in code.
"""

import re
from datetime import datetime
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import jinja2

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local.engine import Engine
from pipeline.backends.protocol import PLAIN_TEMPLATE

# A template's call for the current date, as in `strftime_now("%d %b %Y")`.
_CURRENT_DATE_CALL = re.compile(r"""strftime_now\(\s*(["'])(?P<format>.*?)\1\s*\)""")
_TEMPLATE_ERRORS = (jinja2.TemplateError, TypeError, ValueError)
# A template is a program, and these come from mistakes in it.
_TEMPLATE_MISTAKES = (ArithmeticError, AttributeError, LookupError, RecursionError)

# A made-up conversation, whose markers show what a template puts around a reply.
THOUGHT_MARKER = "mindread-thought"
ANSWER_MARKER = "mindread-answer"
_USER_TURN = {"role": "user", "content": "Hello"}
_ASSISTANT_TURN = {"role": "assistant", "content": ANSWER_MARKER}
THINKING_TURN = _ASSISTANT_TURN | {
    "thinking": THOUGHT_MARKER,
    "reasoning_content": THOUGHT_MARKER,
}


class TemplatedPrompt(NamedTuple):
    """A prompt as tokens followed by text that is still to be encoded. Either may be empty."""

    tokens: list[int]
    text: str


def unwrap_tokenizer(tokenizer: Any) -> Any:
    """Return the transformers tokenizer. vLLM wraps Mistral's in a class with other arguments."""
    return getattr(tokenizer, "transformers_tokenizer", tokenizer)


def apply_template(
    tokenizer: Any,
    messages: list[dict[str, str]],
    thinking_switch: dict[str, Any],
    today: datetime,
    template: str | None = None,
    is_finished: bool = False,
) -> TemplatedPrompt:
    """Return the prompt that asks for the assistant's next turn, or raise a Failure.

    `thinking_switch` is a model's `thinking_on` or `thinking_off`, whose `chat_template_kwargs` go
    to the template. A template that prints the current date gets `today` instead. `template` is the
    study's `chat_template`, which replaces the tokenizer's own. With `is_finished`, the messages end
    with the assistant's turn, and a Jinja template asks for no other.
    """
    arguments = thinking_switch.get("chat_template_kwargs", {})
    if template == PLAIN_TEMPLATE:
        return _plain_prompt(tokenizer, messages)
    if is_mistral_tokenizer(tokenizer):
        if template is not None:
            raise Failure(
                FailureKind.MODEL_STOPPED,
                "Mistral's tokenizer takes no Jinja template; use `chat_template: plain`, or on "
                "vLLM set `engine: {tokenizer_mode: hf}`",
            )
        return TemplatedPrompt(_mistral_prompt_tokens(tokenizer, messages, arguments), text="")

    has_template = bool(template or tokenizer.chat_template)
    if has_template:
        dated_template = _CURRENT_DATE_CALL.sub(
            lambda call: repr(today.strftime(call["format"])),
            template or tokenizer.get_chat_template(),
        )
        arguments = {"chat_template": dated_template, **arguments}
    try:
        # This is tried even with no template, since a custom tokenizer may do the work in code.
        text = tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=not is_finished, **arguments
        )
    except _TEMPLATE_ERRORS as error:
        if not has_template:
            raise Failure(
                FailureKind.MODEL_STOPPED,
                "it has no chat template, as is usual for a base model; give its entry `chat_template: "
                "plain` or a Jinja file's name, or choose an instruction-tuned model",
            ) from error
        raise Failure(
            FailureKind.REFUSED, f"the chat template refuses the prompt: {error}"
        ) from error
    except _TEMPLATE_MISTAKES as error:
        raise Failure(
            FailureKind.REFUSED,
            f"the chat template fails with {type(error).__name__}: {error}; correct the template",
        ) from error
    return TemplatedPrompt(tokens=[], text=text)


def decode(tokenizer: Any, tokens: list[int]) -> str:
    """Return the tokens' text. Special tokens stay, since they may mark the reasoning."""
    if not is_mistral_tokenizer(tokenizer):
        return str(
            tokenizer.decode(tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False)
        )
    # Told to keep special tokens, Mistral's SentencePiece models give raw pieces for the words too.
    # So runs of special tokens and runs of ordinary ones are decoded apart.
    is_special = tokenizer.tokenizer.instruct_tokenizer.tokenizer.is_special
    return "".join(
        tokenizer.decode(
            list(run), skip_special_tokens=not run_is_special, clean_up_tokenization_spaces=False
        )
        for run_is_special, run in groupby(tokens, is_special)
    )


def end_tokens(tokenizer: Any) -> list[int]:
    """Return the tokens that end a reply: the tokenizer's own, and the chat template's.

    Fine-tunes often name their end-of-turn token nowhere but in the template.
    """
    tokens = {tokenizer.eos_token_id}
    if not is_mistral_tokenizer(tokenizer):
        tokens.add(_template_end_token(tokenizer))
    return sorted(token for token in tokens if token is not None)


@cache
def newline_tokens(engine: Engine) -> list[int]:
    """Return every token whose text contains a newline."""
    return [token for token, text in enumerate(_token_texts(engine)) if "\n" in text]


@cache
def tokens_starting_with(engine: Engine, characters: str) -> frozenset[int]:
    """Return every token whose text starts with any one of the characters."""
    prefixes = tuple(characters)
    texts = _token_texts(engine)
    return frozenset(token for token, text in enumerate(texts) if text.startswith(prefixes))


@cache
def _token_texts(engine: Engine) -> list[str]:
    """Return the text of each token, by its id. A special token's text is empty."""
    tokenizer = engine.tokenizer
    vocabulary_size = min(len(tokenizer), engine.vocabulary_size)
    # Each token is decoded after another, since some tokenizers drop a space that comes first.
    leading_token = tokenizer.encode("a", add_special_tokens=False)[-1]
    leading_length = len(decode(tokenizer, [leading_token]))
    texts = tokenizer.batch_decode(
        [[leading_token, token] for token in range(vocabulary_size)],
        skip_special_tokens=True,
        clean_up_tokenization_spaces=False,
    )
    return [text[leading_length:] for text in texts]


def _plain_prompt(tokenizer: Any, messages: list[dict[str, str]]) -> TemplatedPrompt:
    """Return the conversation as a transcript, with any system prompt as its opening paragraph.

    Stores know this format only by its name, so it must never change.
    """
    speakers = {"system": "", "user": "User: ", "assistant": "Assistant: "}
    paragraphs = [speakers[message["role"]] + message["content"] for message in messages]
    # Some models were trained with a token at the start of every text, and others were not.
    start = tokenizer.encode("a", add_special_tokens=True)[:1]
    leading_tokens = start if start == [tokenizer.bos_token_id] else []
    return TemplatedPrompt(leading_tokens, "\n\n".join([*paragraphs, "Assistant:"]))


def _template_end_token(tokenizer: Any) -> int | None:
    """Return the added token with which the chat template ends the assistant's turn.

    Return None if there is no such token, or if it ends thinking too and so would cut replies short.
    """
    # The reply is first tried as the last turn, since gpt-oss ends an earlier turn with the same
    # token with which it ends its thinking.
    after_reply = _text_after(ANSWER_MARKER, [_USER_TURN, _ASSISTANT_TURN], tokenizer).strip()
    if not after_reply:  # in this template, a turn ends only where the next one opens
        conversation = [_USER_TURN, _ASSISTANT_TURN, _USER_TURN]
        after_reply = _text_after(ANSWER_MARKER, conversation, tokenizer).strip()

    added_tokens: dict[str, int] = tokenizer.get_added_vocab()
    candidates = [text for text in added_tokens if after_reply.startswith(text)]
    end_text = max(candidates, key=len, default="")

    after_thought = _text_after(THOUGHT_MARKER, [_USER_TURN, THINKING_TURN], tokenizer)
    between_thought_and_answer = after_thought.partition(ANSWER_MARKER)[0]
    if not end_text or end_text in between_thought_and_answer:
        return None
    return added_tokens[end_text]


def _text_after(marker: str, messages: list[dict[str, str]], tokenizer: Any) -> str:
    """Return what follows `marker` in the templated conversation, or "" if it is not there."""
    try:
        text = str(tokenizer.apply_chat_template(messages, tokenize=False))
    except _TEMPLATE_ERRORS:
        return ""  # if the template refuses the study's prompts too, that is reported then
    return text.partition(marker)[2]


def is_mistral_tokenizer(tokenizer: Any) -> bool:
    # The test is by name, since the class can be imported only where mistral-common is installed.
    return type(tokenizer).__name__ == "MistralCommonBackend"


def _mistral_prompt_tokens(
    tokenizer: Any, messages: list[dict[str, str]], arguments: dict[str, Any]
) -> list[int]:
    """Return the prompt of Mistral's tokenizer, which exists only as tokens.

    It cannot pass through text, since that tokenizer would encode a control token's name, such as
    `[INST]`, as ordinary letters.
    """
    from mistral_common.exceptions import MistralCommonException

    try:
        tokens: list[int] = tokenizer.apply_chat_template(
            messages, return_dict=False, reasoning_effort=arguments.get("reasoning_effort")
        )
    except (MistralCommonException, ValueError) as error:
        raise Failure(
            FailureKind.REFUSED, f"Mistral's tokenizer refuses the prompt: {error}"
        ) from error
    return tokens
