"""Prompts and replies under a study's `chat_template`, as a base model needs."""

from types import SimpleNamespace

import pytest
from tokenizers.processors import TemplateProcessing

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local import chat, exact
from pipeline.backends.local.engine import GeneratedSample
from pipeline.backends.local.turns import has_stop_text, turn_format
from pipeline.backends.model_entry import LocalModel
from storage.prompts import first_turn
from tests.support.local_models import CHATML, HELLO, TODAY, USER_ONLY, byte_tokenizer, each_turn

PLAIN = HELLO._replace(chat_template="plain")
QUESTIONS = (
    each_turn("{{ 'Q' if m.role == 'user' else 'A' }}: {{ m.content }}\n\n")
    + "{{ 'A:' if add_generation_prompt }}"
)
ONE_TURN = "Q: {{ messages[-1].content }}\nA:\n"
INDENTED = each_turn("\n  {{ 'Q' if m.role == 'user' else 'A' }}: {{ m.content }}\n") + "\nA:\n"
ALPACA = (
    each_turn(
        "{% if m.role == 'user' %}### Instruction:\n{{ m.content }}\n\n"
        "{% else %}### Response:\n{{ m.content }}{{ eos_token }}\n\n{% endif %}"
    )
    + "### Response:\n"
)
NUMBERED = each_turn("Question {{ loop.index }}: {{ m.content }}\n") + "A:"


@pytest.fixture
def base():
    """As much of an engine as prompts need. Its tokenizer has no template."""
    return SimpleNamespace(tokenizer=byte_tokenizer(template=None), context_length=256)


def test_plain_is_a_transcript_that_ends_with_no_space(base):
    messages = first_turn("You are Tim.", "Hi")
    messages += [{"role": "assistant", "content": "Hello"}, {"role": "user", "content": "Bye"}]
    prompt = chat.render_prompt(base, PLAIN._replace(messages=messages), TODAY)
    assert prompt.text == "You are Tim.\n\nUser: Hi\n\nAssistant: Hello\n\nUser: Bye\n\nAssistant:"


def test_plain_begins_with_the_start_token_only_if_the_tokenizer_adds_one(base):
    base.tokenizer.bos_token = "<|im_start|>"
    assert chat.render_prompt(base, PLAIN, TODAY).text == "User: Hi\n\nAssistant:"
    base.tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        single="<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
    )
    assert chat.render_prompt(base, PLAIN, TODAY).tokens.count(1) == 1


@pytest.mark.parametrize(
    ("template", "ending"),
    [("plain", "Assistant: Answer:"), (QUESTIONS, "A: Answer:"), (CHATML, "assistant\nAnswer:")],
)
def test_a_prefill_is_spaced_as_the_template_spaces_a_reply(base, template, ending):
    query = HELLO._replace(chat_template=template, prefill="Answer:")
    assert chat.render_prompt(base, query, TODAY).text.endswith(ending)


@pytest.mark.parametrize(
    ("template", "ending", "spelling"),
    [
        ("plain", "Assistant:", " red"),
        (CHATML, "assistant\n", "red"),
        (ALPACA, "### Response:\n", "red"),
        (ONE_TURN, "A:", " red"),
        (INDENTED, "A:", " red"),
        ("Q: {{ messages[-1].content }}\nA: ", "A:", " red"),
        ("{{ messages[-1].content }}<|im_start|>", "<|im_start|>", "red"),
    ],
)
def test_only_a_space_is_left_for_the_model_to_write(base, template, ending, spelling):
    query = HELLO._replace(chat_template=template)
    sampled = chat.render_prompt(base, query, TODAY)
    assert sampled.text.endswith(ending)
    prefilled = chat.render_prompt(base, query._replace(prefill="red"), TODAY)
    assert prefilled.text == sampled.text + spelling
    prompt = chat.render_prompt(base, query, TODAY, True)
    assert prompt.text == sampled.text
    first, _ = exact.encode_options(base, prompt, ["red"], "", "choice").continuations
    assert base.tokenizer.decode(list(first)) == spelling


@pytest.mark.parametrize(
    ("template", "stop_texts"),
    [
        (QUESTIONS, ("\nQ:",)),
        (CHATML, ("<|im_end|>", "\n<|im_start|>user")),
        (ONE_TURN, ("\nQ:",)),
        (INDENTED, ("\nQ:", "\n  Q:")),
        (ALPACA, ("<|endoftext|>", "\n### Instruction:")),
        (each_turn("{{ m.content }}\n"), ()),
        (each_turn("{{ m.content }}\n\n"), ("\n\n",)),
        (each_turn("{{ m.content }} "), ()),
        (each_turn("[{{ m.role }}] {{ m.content }} "), ("[user]",)),
        ("{{ messages[-1].content }}", ()),
        ("{{ raise_exception('one turn') if messages[1] }}{{ messages[0].content }}", ()),
    ],
)
def test_a_reply_stops_at_what_the_template_puts_before_the_next_message(
    base, template, stop_texts
):
    assert turn_format(base.tokenizer, template, TODAY).stop_texts == stop_texts


@pytest.mark.parametrize(
    ("generated", "finish_reason", "status", "text"),
    [
        (" red\n\nUser: Again\n\nAssistant: blue", "length", "ok", "red"),
        (" red\nAssistant: blue\nUser: Again", "stop", "ok", "red"),
        (" red\n\nUser", "stop", "ok", "red"),  # the engine left out the last token
        (" red\n\nUser", "length", "truncated", "red\n\nUser"),
        (" The User: red\n\nAnswer: red", "stop", "ok", "The User: red\n\nAnswer: red"),
    ],
)
def test_an_invented_turn_is_no_part_of_the_reply(base, generated, finish_reason, status, text):
    sample = GeneratedSample(0, 0, base.tokenizer.encode(generated), finish_reason)
    reply = chat.read_sample(base, chat.render_prompt(base, PLAIN, TODAY), sample)
    assert (reply.status, reply.text) == (status, text)


@pytest.mark.parametrize(
    ("template", "generated"),
    [
        (ALPACA, "red\n\n### Instruction"),  # the engine left out the last token
        (NUMBERED, " red\nQuestion 2: Again"),
        ("Question 1: {{ messages[0].content }}\nA:", " red\nQuestion 2"),
    ],
)
def test_a_reply_ends_at_any_of_its_stop_texts(base, template, generated):
    prompt = chat.render_prompt(base, HELLO._replace(chat_template=template), TODAY)
    sample = GeneratedSample(0, 0, base.tokenizer.encode(generated), "stop")
    assert chat.read_sample(base, prompt, sample).text == "red"


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        (each_turn("Q: {{ m.text }}\n"), "leaves out message 1 of 3"),
        ("{{ messages[0].content }}", "leaves out message 2 of 3"),
        (ONE_TURN, "leaves out message 1 of 3"),
        (USER_ONLY, r"message 2 of 3 \(the assistant's\)"),
        ("{{ messages }}{{ 1/0 }}", "the chat template fails with ZeroDivisionError"),
    ],
)
def test_every_message_must_reach_the_model(base, template, problem):
    messages = [*HELLO.messages, {"role": "assistant", "content": "Hi"}, *HELLO.messages]
    query = HELLO._replace(messages=messages, chat_template=template)
    with pytest.raises(Failure, match=problem):
        chat.check_variant(base.tokenizer, LocalModel(backend="vllm", model="m"), query, TODAY)


def test_a_stop_text_is_seen_at_the_token_that_completes_it(base):
    tokens = base.tokenizer.encode("Red, of course.\nUser:")
    is_over = [
        has_stop_text(base.tokenizer, tokens[: length + 1], ("\nUser:",))
        for length in range(len(tokens))
    ]
    assert is_over == [False] * (len(tokens) - 1) + [True]


def test_a_system_prompt_must_reach_the_model_through_the_studys_template(base):
    model = LocalModel(backend="transformers", model="m")
    query = PLAIN._replace(messages=first_turn("You are Tim.", "Hi"))
    chat.check_variant(base.tokenizer, model, query, TODAY)
    with pytest.raises(Failure, match="leaves out system") as raised:
        chat.check_variant(base.tokenizer, model, query._replace(chat_template=USER_ONLY), TODAY)
    assert raised.value.kind is FailureKind.NOT_APPLIED


def test_a_model_with_no_template_is_told_the_key(base):
    with pytest.raises(Failure, match="`chat_template: plain`"):
        chat.render_prompt(base, HELLO, TODAY)
