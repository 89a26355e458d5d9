"""One way to use a model's tokenizer, whether it has a chat template or is Mistral's own."""

import re
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

import jinja2

from pipeline.backends.failure import Failure, Kind

_CURRENT_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_THOUGHT, _ANSWER = "mindread-thought", "mindread-answer"
_QUESTION = {"role": "user", "content": "Hello"}
_REPLY = {"role": "assistant", "content": _ANSWER}


class Templated(NamedTuple):
    """A prompt: tokens, and then text that is still to be encoded."""

    tokens: list[int]
    text: str


def unwrapped(tokenizer: Any) -> Any:
    """vLLM wraps Mistral's tokenizer in a class with other arguments."""
    return getattr(tokenizer, "transformers_tokenizer", tokenizer)


def apply_template(
    tokenizer: Any, messages: list[dict[str, str]], switch: dict[str, Any], today: datetime
) -> Templated:
    """`switch` is a model's `thinking_on` or `thinking_off`."""
    arguments = switch.get("chat_template_kwargs", {})
    if _is_mistrals_own(tokenizer):
        return Templated(_mistral_tokens(tokenizer, messages, arguments), "")
    if has_template := bool(tokenizer.chat_template):
        template = _CURRENT_DATE.sub(
            lambda call: repr(today.strftime(call[2])), tokenizer.get_chat_template()
        )
        arguments = {"chat_template": template, **arguments}
    try:  # a custom tokenizer may do this in code, with no template
        text = tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **arguments
        )
    except (jinja2.TemplateError, TypeError, ValueError) as error:
        if not has_template:
            raise Failure(
                Kind.MODEL_STOPPED, "it has no chat template; choose an instruction-tuned model"
            ) from error
        raise Failure(Kind.REFUSED, f"the chat template refuses the prompt: {error}") from error
    return Templated([], text)


def decode(tokenizer: Any, tokens: list[int]) -> str:
    """Special tokens stay, because think tags and channel marks can be among them."""
    if not _is_mistrals_own(tokenizer):
        return str(
            tokenizer.decode(tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False)
        )
    # Told to keep special tokens, its SentencePiece models give raw pieces for the words too.
    is_special = tokenizer.tokenizer.instruct_tokenizer.tokenizer.is_special
    return "".join(
        tokenizer.decode(
            list(run), skip_special_tokens=not special, clean_up_tokenization_spaces=False
        )
        for special, run in groupby(tokens, is_special)
    )


def end_tokens(tokenizer: Any) -> list[int]:
    """Those that end a reply. Fine-tunes often name theirs nowhere but in the chat template."""
    named = None if _is_mistrals_own(tokenizer) else _end_of_turn(tokenizer)
    return sorted({token for token in (tokenizer.eos_token_id, named) if token is not None})


def _end_of_turn(tokenizer: Any) -> int | None:
    # As the last turn first, since gpt-oss ends earlier ones with the token that ends thinking.
    after = _rendered([_QUESTION, _REPLY], tokenizer).partition(_ANSWER)[2].strip()
    if not after:  # a turn that only the next one's opening ends
        after = _rendered([_QUESTION, _REPLY, _QUESTION], tokenizer).partition(_ANSWER)[2].strip()
    added: dict[str, int] = tokenizer.get_added_vocab()
    end = max(filter(after.startswith, added), key=len, default="")
    thoughtful = _REPLY | {"thinking": _THOUGHT, "reasoning_content": _THOUGHT}
    from_thought = _rendered([_QUESTION, thoughtful], tokenizer).partition(_THOUGHT)[2]
    if not end or end in from_thought.partition(_ANSWER)[0]:  # it would cut replies short
        return None
    return added[end]


def _rendered(messages: list[dict[str, str]], tokenizer: Any) -> str:
    try:
        return str(tokenizer.apply_chat_template(messages, tokenize=False))
    except (jinja2.TemplateError, TypeError, ValueError):
        return ""  # if it refuses the study's prompts too, that is reported then


def _is_mistrals_own(tokenizer: Any) -> bool:
    # By name, since the class can be imported only where mistral-common is installed.
    return type(tokenizer).__name__ == "MistralCommonBackend"


def _mistral_tokens(
    tokenizer: Any, messages: list[dict[str, str]], arguments: dict[str, Any]
) -> list[int]:
    """Its prompts exist only as tokens: it would encode the text `[INST]` as ordinary letters."""
    from mistral_common.exceptions import MistralCommonException

    try:
        tokens: list[int] = tokenizer.apply_chat_template(
            messages, return_dict=False, reasoning_effort=arguments.get("reasoning_effort")
        )
    except (MistralCommonException, ValueError) as error:
        raise Failure(Kind.REFUSED, f"Mistral's tokenizer refuses the prompt: {error}") from error
    return tokens
