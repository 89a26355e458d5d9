"""Between text and a local engine's tokens."""

import re
from datetime import datetime
from typing import Any, NamedTuple

import jinja2

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.engine import Engine, Generated
from pipeline.backends.protocol import Query, Reply
from pipeline.backends.reasoning import make_reply

_WHOLE_DISTRIBUTION = {"temperature": 1.0, "top_p": 1.0, "top_k": 0}
_CURRENT_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


class Rendered(NamedTuple):
    text: str
    tokens: list[int]
    sampling: dict[str, Any]

    @property
    def opens_thinking(self) -> bool:
        return self.text.rstrip().endswith("<think>")


def render(engine: Engine, query: Query, today: datetime, answer_now: bool = False) -> Rendered:
    """`today` is fixed for a store, since some templates print the date."""
    if not engine.tokenizer.chat_template:
        raise Failure(
            Kind.MODEL_STOPPED, "it has no chat template; choose an instruction-tuned model"
        )
    template = _CURRENT_DATE.sub(
        lambda call: repr(today.strftime(call[2])), engine.tokenizer.get_chat_template()
    )
    arguments = {"chat_template": template, **query.extra.get("chat_template_kwargs", {})}
    try:
        text = engine.tokenizer.apply_chat_template(
            query.messages, tokenize=False, add_generation_prompt=True, **arguments
        )
    except jinja2.TemplateError as error:
        raise Failure(Kind.REFUSED, f"the chat template refuses the prompt: {error}") from error
    if query.prefill or answer_now:
        text = _past_thinking(text) + query.prefill
    tokens = engine.tokenizer.encode(text, add_special_tokens=False)
    room = engine.context_length - len(tokens)
    if room < 1:
        raise Failure(
            Kind.REFUSED,
            f"the prompt has {len(tokens):,} tokens and the model's context holds "
            f"{engine.context_length:,}; shorten it",
        )
    cap = min(room, query.max_tokens)
    return Rendered(text, tokens, _WHOLE_DISTRIBUTION | query.sampling | {"max_tokens": cap})


def read(engine: Engine, rendered: Rendered, generated: Generated) -> Reply:
    # Special tokens stay, because think tags and channel marks can be among them.
    text = engine.tokenizer.decode(
        generated.tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False
    )
    status = "ok" if generated.finish_reason == "stop" else "truncated"
    return make_reply(status, text, generated.finish_reason, opened=rendered.opens_thinking)


def _past_thinking(text: str) -> str:
    if text.rstrip().endswith("<think>"):
        return f"{text}\n</think>\n\n"
    if text.endswith("<|start|>assistant"):
        return f"{text}<|channel|>final<|message|>"
    return text
