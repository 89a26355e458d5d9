"""The prompt at a point along a reply: its reasoning is closed as the model's template would."""

from types import SimpleNamespace

import pytest
import torch
import transformers

from pipeline.backends.failure import Failure
from pipeline.backends.local import chat
from pipeline.backends.protocol import ReplyStart
from tests.support.local_models import (
    CHATML,
    HELLO,
    OPENING,
    TODAY,
    byte_tokenizer,
    each_turn,
    option_probabilities,
    save_tiny,
)
from tests.support.tiny_networks import load_engine

OFF = {"chat_template_kwargs": {"enable_thinking": False}}
ASSISTANT = "<|im_start|>assistant\n"
# Each of these writes reasoning as one family of models does.
WRITES_REASONING = (
    each_turn(
        "<|im_start|>{{ m.role }}\n{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' "
        "if m.reasoning_content }}{{ m.content }}<|im_end|>\n"
    )
    + OPENING
)
EMPTY_BLOCK_IF_OFF = CHATML + "{{ '<think>\n\n</think>\n' if enable_thinking is false }}"
OPENS_THE_BLOCK = CHATML + "{{ '<think>\n' if add_generation_prompt }}"
CHANNELS = (
    each_turn(
        "<|start|>{{ m.role }}{{ '<|channel|>analysis<|message|>' + m.thinking + "
        "'<|end|><|start|>assistant<|channel|>final' if m.thinking }}<|message|>{{ m.content }}"
    )
    + "{{ '<|start|>assistant' if add_generation_prompt }}"
)


def query_at(reasoning, text=""):
    return HELLO._replace(prefill="Answer:", reply_start=ReplyStart(reasoning, text, OFF))


def render(tokenizer, query, context_length=1000):
    engine = SimpleNamespace(tokenizer=tokenizer, context_length=context_length)
    return chat.render_prompt(engine, query, TODAY, answer_now=True)


@pytest.mark.parametrize(
    ("template", "reasoning", "text", "ending"),
    [
        (WRITES_REASONING, "\nHm.", "", f"{ASSISTANT}<think>\nHm.\n</think>\n\nAnswer:"),
        (WRITES_REASONING, "\n", "", f"{ASSISTANT}<think>\n\n</think>\n\nAnswer:"),
        (EMPTY_BLOCK_IF_OFF, "\nHm.", "", f"{ASSISTANT}<think>\nHm.\n</think>\nAnswer:"),
        (EMPTY_BLOCK_IF_OFF, "\n", "So.", f"{ASSISTANT}<think>\n\n</think>\nSo.\n\nAnswer:"),
        (EMPTY_BLOCK_IF_OFF, None, "So.", f"{ASSISTANT}So.\n\nAnswer:"),
        (OPENS_THE_BLOCK, "Hm.", "", f"{ASSISTANT}<think>\nHm.\n</think>\n\nAnswer:"),
        (OPENS_THE_BLOCK, None, "", f"{ASSISTANT}<think>\n\n</think>\n\nAnswer:"),
        (
            CHANNELS,
            "Hm.",
            "",
            "Hi<|start|>assistant<|channel|>analysis<|message|>Hm.<|end|>"
            "<|start|>assistant<|channel|>final<|message|>Answer:",
        ),
    ],
)
def test_reasoning_is_closed_as_the_template_closes_it(template, reasoning, text, ending):
    assert render(byte_tokenizer(template), query_at(reasoning, text)).text.endswith(ending)


def test_marks_that_only_the_vocabulary_shows_are_used_and_none_is_guessed():
    tokenizer = byte_tokenizer()
    with pytest.raises(Failure, match="shows the marks"):
        render(tokenizer, query_at("Hm."))
    tokenizer.add_tokens(["[THINK]", "[/THINK]"])
    assert render(tokenizer, query_at("Hm.")).text.endswith("\n[THINK]Hm.[/THINK]Answer:")


@pytest.mark.parametrize(
    ("text", "ending"), [("", "Assistant: Answer:"), ("So.", "Assistant: So.\n\nAnswer:")]
)
def test_a_base_models_reply_is_put_back_after_its_space(text, ending):
    query = query_at(None, text)._replace(chat_template="plain")
    assert render(byte_tokenizer(template=None), query).text.endswith(ending)


def test_a_reply_that_filled_the_context_still_has_room_for_an_answer():
    prompt = render(byte_tokenizer(WRITES_REASONING), query_at("\nHm" * 100), context_length=200)
    assert prompt.text.endswith("\n</think>\n\nAnswer:")
    assert 160 < len(prompt.tokens) <= 200 - 32


@pytest.mark.slow
def test_a_point_matches_a_plain_forward_pass(tmp_path):
    engine = load_engine(save_tiny(tmp_path, WRITES_REASONING))
    prompt = chat.render_prompt(engine, query_at("\nHm."), TODAY, answer_now=True)
    scores = option_probabilities(engine, prompt, ["1a", "2"], "Answer:")

    network = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    for option, score in zip([" 1a", " 2"], scores, strict=True):
        turn = {"role": "assistant", "reasoning_content": "Hm.", "content": f"Answer:{option}"}
        text = engine.tokenizer.apply_chat_template([*HELLO.messages, turn], tokenize=False)
        tokens = torch.tensor(engine.tokenizer.encode(text.removesuffix("<|im_end|>\n")))
        logs = network(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])
        assert score == pytest.approx(logs[-len(option) :].sum().exp().item(), rel=1e-4)
