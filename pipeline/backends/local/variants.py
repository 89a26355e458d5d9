"""Whether a cell's variant survives the chat template. If not, it would run as `default` does."""

from datetime import datetime
from typing import Any

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local.tokenizer import apply_template
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import Query


def check_variant(tokenizer: Any, model: LocalModel, query: Query, today: datetime) -> None:
    if query.messages[0]["role"] == "system":
        _check_system_turn(tokenizer, query, today)
    thinking_on = model.thinking_on or {}
    # A pre-filled reply is past its thinking, whatever becomes of the switch.
    if query.extra == model.thinking_off and query.extra != thinking_on and not query.prefill:
        off = apply_template(tokenizer, query.messages, query.extra, today)
        if off == apply_template(tokenizer, query.messages, thinking_on, today):
            raise Failure(
                Kind.NOT_APPLIED,
                "the chat template gives the same prompt with `thinking_off` as without; check "
                "the model's `thinking_on` and `thinking_off` against the template",
            )


def _check_system_turn(tokenizer: Any, query: Query, today: datetime) -> None:
    system, *rest = query.messages
    try:
        prompt = apply_template(tokenizer, query.messages, query.extra, today)
    except Failure as failure:
        apply_template(tokenizer, rest, query.extra, today)  # raises if the cause is another
        raise Failure(Kind.NOT_APPLIED, f"it takes no system prompt ({failure})") from failure
    # Against other words, not against none: a template may keep the turn and drop its text.
    reworded = system | {"content": f"Not {system['content']}"}
    if prompt == apply_template(tokenizer, [reworded, *rest], query.extra, today):
        raise Failure(Kind.NOT_APPLIED, "the chat template leaves out system prompts")
