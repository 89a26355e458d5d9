"""Prompts from chat templates, and variants that a template would ignore."""

import pytest

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local import chat
from pipeline.backends.local.chat import check_variant
from pipeline.backends.local.engine import GeneratedSample
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import Query
from storage.prompts import first_turn
from tests.support.local_models import (
    CHATML,
    HELLO,
    OPENING,
    TODAY,
    USER_ONLY,
    byte_tokenizer,
    each_turn,
    save_tiny,
)
from tests.support.tiny_networks import load_engine

ON, OFF = ({"chat_template_kwargs": {"enable_thinking": state}} for state in (True, False))
TIM = HELLO._replace(messages=first_turn("You are Tim.", "Hi"))
THINKS_UNLESS_TOLD = CHATML + "{{ '<think></think>' if enable_thinking is false }}"
THINKS_IF_TOLD = CHATML + "{{ '<think>' if enable_thinking }}"
EMPTY_SYSTEM = each_turn("{{ m.role }}: {{ m.content if m.role != 'system' }}") + OPENING
NO_SYSTEM = each_turn("{{ raise_exception('no system') if m.role == 'system' }}") + CHATML


@pytest.mark.parametrize(
    ("template", "switches", "query", "kind"),
    [
        (CHATML, {}, TIM, None),
        (USER_ONLY, {}, HELLO, None),
        (USER_ONLY, {}, TIM, FailureKind.NOT_APPLIED),
        (USER_ONLY, {}, TIM._replace(prefill="Answer:"), FailureKind.NOT_APPLIED),
        (EMPTY_SYSTEM, {}, TIM, FailureKind.NOT_APPLIED),
        (NO_SYSTEM, {}, TIM, FailureKind.NOT_APPLIED),
        ("{{ raise_exception('no') }}", {}, TIM, FailureKind.REFUSED),
        (CHATML, {}, HELLO._replace(prefill="Answer:"), None),
        (CHATML, {"thinking_on": ON, "thinking_off": OFF}, HELLO._replace(extra=ON), None),
        (CHATML, {"thinking_off": OFF}, HELLO, None),
        (CHATML, {"thinking_off": {}}, HELLO, None),
        (CHATML, {"thinking_off": OFF}, HELLO._replace(extra=OFF, prefill="Answer:"), None),
        (CHATML, {"thinking_off": OFF}, HELLO._replace(extra=OFF), FailureKind.NOT_APPLIED),
        (THINKS_UNLESS_TOLD, {"thinking_off": OFF}, HELLO._replace(extra=OFF), None),
        (THINKS_IF_TOLD, {"thinking_off": OFF}, HELLO._replace(extra=OFF), FailureKind.NOT_APPLIED),
        (THINKS_IF_TOLD, {"thinking_on": ON, "thinking_off": OFF}, HELLO._replace(extra=OFF), None),
    ],
)
def test_a_variant_must_reach_the_model(template, switches, query, kind):
    model = LocalModel(backend="transformers", model="m", **switches)
    raised_kind = None
    try:
        check_variant(byte_tokenizer(template), model, query, TODAY)
    except Failure as failure:
        raised_kind = failure.kind
    assert raised_kind is kind


@pytest.mark.slow
def test_a_model_with_no_chat_template_is_stopped(tmp_path):
    with pytest.raises(Failure, match="no chat template") as raised:
        chat.render_prompt(load_engine(save_tiny(tmp_path, template=None)), HELLO, TODAY)
    assert raised.value.kind is FailureKind.MODEL_STOPPED


def test_thinking_goes_through_the_chat_template(engine, monkeypatch):
    template = (
        "{{ strftime_now('%Y') }} {{ messages[-1].content }}{{ '<think>' if enable_thinking }}"
    )
    monkeypatch.setattr(engine.tokenizer, "chat_template", template)
    on, off = (
        Query(first_turn(None, "Hi"), "", {}, {"chat_template_kwargs": {"enable_thinking": s}})
        for s in (True, False)
    )
    unfinished = GeneratedSample(0, 0, engine.tokenizer.encode("Answer: mint"), "length")
    reply = chat.read_sample(engine, chat.render_prompt(engine, on, TODAY), unfinished)
    assert (reply.text, reply.reasoning) == ("", "Answer: mint")
    assert chat.render_prompt(engine, off, TODAY).text == "2026 Hi"
    assert (
        chat.render_prompt(engine, on, TODAY, answer_now=True).text
        == "2026 Hi<think>\n</think>\n\n"
    )
    with pytest.raises(Failure, match="context holds"):
        chat.render_prompt(engine, off._replace(messages=first_turn(None, "word " * 9000)), TODAY)
