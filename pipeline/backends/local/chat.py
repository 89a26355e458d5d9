"""Between text and a local engine's tokens."""

from datetime import datetime
from typing import Any, NamedTuple

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.engine import WHOLE_DISTRIBUTION, Engine, Generated
from pipeline.backends.local.tokenizer import apply_template, decode
from pipeline.backends.protocol import Query, Reply, make_reply
from pipeline.reading.reasoning import closing_for


class Rendered(NamedTuple):
    text: str
    tokens: list[int]
    sampling: dict[str, Any]
    tail: str  # the end of `text` that was encoded in one piece, as what follows it must be

    @property
    def opens_thinking(self) -> bool:
        return closing_for(self.text) is not None


def render(engine: Engine, query: Query, today: datetime, answer_now: bool = False) -> Rendered:
    """`today` is fixed for a store, since some templates print the date."""
    tokenizer = engine.tokenizer
    tokens, tail = apply_template(tokenizer, query.messages, query.extra, today)
    if query.prefill or answer_now:
        tail = _past_thinking(tail) + query.prefill
    text = decode(tokenizer, tokens) + tail
    tokens = tokens + tokenizer.encode(tail, add_special_tokens=False)
    room = engine.context_length - len(tokens)
    if room < 1:
        raise Failure(
            Kind.REFUSED,
            f"the prompt has {len(tokens):,} tokens and the model's context holds "
            f"{engine.context_length:,}; shorten it, or on vLLM raise `max_model_len` in `engine`",
        )
    cap = min(room, query.max_tokens)
    return Rendered(text, tokens, WHOLE_DISTRIBUTION | query.sampling | {"max_tokens": cap}, tail)


def read(engine: Engine, rendered: Rendered, generated: Generated) -> Reply:
    text = decode(engine.tokenizer, generated.tokens)
    status = "ok" if generated.finish_reason == "stop" else "truncated"
    return make_reply(status, text, generated.finish_reason, opened=rendered.opens_thinking)


def _past_thinking(text: str) -> str:
    if closing := closing_for(text):
        return f"{text}\n</think>\n\n" if closing == "</think>" else text + closing
    if text.endswith("<|start|>assistant"):
        return f"{text}<|channel|>final<|message|>"
    return text
