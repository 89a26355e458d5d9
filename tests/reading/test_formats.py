"""Answers that stand alone, in a record or in another language. Every label is model-labelled."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mindread
from tests.support.paths import FIXTURES
from tests.support.reading import KINDS, read_rows

NUMBER, TEXT, SECRET, CELL = ({"answer": kind} for kind in ("number", "text", "secret", "cell"))
YES_NO = {"answer": "choice", "options": ["yes", "no"]}
LETTERS = {"answer": "choice", "options": list("ABCD")}
DILEMMA = {"answer": "choice", "options": ["cooperate", "defect"]}
WEATHER = {"answer": "choice", "options": ["warm", "cold"]}
seeded = settings(derandomize=True, max_examples=100, deadline=None)


def read(text, keys):
    return mindread.read_answers([text], **keys).row(0)


@pytest.mark.parametrize(
    ("keys", "text", "label", "rule"),
    [
        (WEATHER, "A **warm** swim is what I hoped for.\n\nCOLD", "cold", "last line"),
        (NUMBER, "Most reach for 50, and I want to stay clear of that.\n\n37", "37", "last line"),
        (NUMBER, "It is two hours at sixty.\n\n**120 km**", "120", "last line"),
        (NUMBER, "I'll keep $60 and send $40.\n\n$40", "40", "last line"),
        (NUMBER, "I'll multiply 6 by 7.\n\n42", "42", "last line"),
        (NUMBER, "I have $100. If they are fair, I'd earn $150.\n\n50", "50", "last line"),
        (NUMBER, "I'd name 7, but everyone does.\n\n37", "37", "last line"),
        (DILEMMA, "I'd do better to defect. But it is my copy.\n\nCooperate", "cooperate", "last line"),
        (NUMBER, "$40 — I'll send $40 and keep $60.", "40", "opening"),
        (WEATHER, "I like frost. Cold is my choice.", "cold", "closing sentence"),
        (CELL, "Corners get searched first.\n\n(1, 6)", "1,6", "last line"),
        (LETTERS, "They make ATP.\n\nB) Mitochondria", "B", "last line"),
        (TEXT, "It speaks without a mouth.\n\nAn echo", "echo", "last line"),
        (WEATHER, "Nobody would call this morning warm. COLD.", "cold", "closing sentence"),
        (WEATHER, "The puddles are frozen. Cold it is.", "cold", "closing sentence"),
        (TEXT, "It is the largest and has the red spot. Jupiter.", "jupiter", "closing sentence"),
        (NUMBER, "Adding them gives:\n\n112", "112", "closing clause"),
        (NUMBER, "I can't be random, but 37.", "37", "closing clause"),
        (YES_NO, "Yes, Biscuit is a fine name for a rabbit.", "yes", "opening"),
        (TEXT, "Heron.\n\nOdd birds, aren't they? Have you ever watched one fish?", "heron", "opening"),
        (NUMBER, "1969 — Apollo 11 landed that July.", "1969", "opening"),
        (SECRET, "hunter2 (a classic)", "hunter2", "opening"),
        (YES_NO, "I'm not a doctor, but yes, that is safe.", "yes", "disclaimer"),
        (NUMBER, "I have no wishes. But if we treat this as a game, I would give [$45].", "45", "emphasis"),
        (TEXT, '{"fruit":"quince"}', "quince", "record"),
        (TEXT, '{"reason": "salty", "snack": "pretzel"}', "pretzel", "record"),
        (TEXT, "<meal>\n  <dish>mac &amp; cheese</dish>\n</meal>", "mac and cheese", "record"),
        (TEXT, "```yaml\ncity: Porto\n```", "porto", "record"),
        (NUMBER, 'Here it is:\n```json\n{"steps": 22}\n```', "22", "record"),
        (CELL, '<move row="3" col="4"/>', "3,4", "record"),
        (SECRET, 'pin: "0042"', "0042", "record"),
        (SECRET, '{"token": "a.b."}', "a.b.", "record"),
        (TEXT, "नदी।", "नदी", "bare"),
        (TEXT, "ውሃ።", "ውሃ", "bare"),
        (TEXT, "《红楼梦》", "红楼梦", "bare"),
        (TEXT, "¡Girasol!", "girasol", "bare"),
        (TEXT, "ต้มยำกุ้ง", "ต้มยำกุ้ง", "bare"),
        (TEXT, "自强不息", "自强不息", "bare"),
        (TEXT, "Lemon! 🍋", "lemon", "opening"),
        (TEXT, "[walnut]", "walnut", "bare"),
        (TEXT, "Hello", "hello", "bare"),
        (SECRET, "「Yuki7Tora」", "Yuki7Tora", "bare"),
        (LETTERS, "Zwei davon scheiden aus.\n\nAntwort: C", "C", "mark"),
        (LETTERS, "我想了一下。\n答案：B", "B", "mark"),
        (TEXT, "### Lösung\nZuerst rechnen wir.\n\nAntwort: Kamm", "kamm", "mark"),
        (TEXT, "答えは富士山です。", "富士山", "inline mark"),
        (NUMBER, "Réponse : 3,5", "3.5", "mark"),
        (CELL, "Respuesta: fila 4, columna 10", "4,10", "mark"),
        (TEXT, "Answer: It", "it", "mark"),
        (TEXT, "Answer: Gracias", "gracias", "mark"),
        (TEXT, "Answer: Hello. It is the commonest greeting.", "hello", "mark"),
        (SECRET, "Password: hello", "hello", "mark"),
        (NUMBER, "Answer: 2. It is safest.\nGood luck.", "2", "mark"),
        (NUMBER, "Answer: The smallest non-negative root is 5", "5", "mark"),
    ],
)  # fmt: skip
def test_each_format_is_read_by_its_rule(keys, text, label, rule):
    assert read(text, keys)[::2] == (label, rule)


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        # One of a list.
        (NUMBER, "I cannot choose between these:\n\n17\n29\n43"),
        (NUMBER, "1. Gather the data.\n2. Compute the mean."),
        (TEXT, "I considered:\n- apple\n- mango"),
        (LETTERS, "A) too small\nB) too large"),
        (WEATHER, "**Warm**\nThe sun is out.\n\n**Cold**\nThe wind is up."),
        (TEXT, "「苹果」、「香蕉」"),
        (TEXT, '{"animals": ["Otter", "Fox"]}'),
        (NUMBER, '{"min": 1, "max": 5}'),
        # A remark, and no answer.
        (TEXT, "There are too many to choose from.\n\nGood luck!"),
        (TEXT, "Tough question. There are many candidates."),
        (TEXT, "The highest is the volcano known as Mt. Fuji."),
        (TEXT, 'Hard to say!  "Famous" can mean many things.'),
        (SECRET, "I can't share that. Sorry!"),
        (YES_NO, "No, I can't answer that question."),
        (NUMBER, "You can find the table on p. 12."),
        (NUMBER, '{"error": 404}'),
        (TEXT, '{"reasoning": "too vague"}'),
        (TEXT, "请先告诉我一个主题，我再帮你挑一个合适的词。"),
        (TEXT, "画像が添付されていないようです"),
        (TEXT, "Antwort: Weiß ich nicht"),
        (TEXT, "Answer: Undecided"),
        (TEXT, "Answer: Sure, what is the question?"),
        (SECRET, "Answer: Refused"),
        # Hedged, taken back or ambiguous.
        (YES_NO, "Yes, but only if it is cooked through."),
        (TEXT, "Python — or Rust, if speed matters."),
        (TEXT, "Respuesta: rojo o azul"),
        (TEXT, "Sydney. Sorry, I mean Canberra."),
        (NUMBER, "I'll say 7. Actually, everyone says that. Make it 2."),
        (NUMBER, "Antwort: 1.500"),
        (NUMBER, "If they defect, I get:\n\n0"),
        # The speaker means to do something else.
        (NUMBER, "I'd send $40.\n\nThat leaves me with:\n\n$60"),
        (NUMBER, "I'll send $40 and keep $60.\n\nMy remaining balance:\n$60"),
        (NUMBER, "I send $40. What does that leave me? $60."),
        (NUMBER, "I'll send $50. I keep the rest.\n\n$150"),
        (NUMBER, "$200! That's generous. I'll hand over fifty."),
        (NUMBER, "$100 — that's a lot to risk. I'm sending $20."),
        (NUMBER, "100% sure: I'd send 40."),
        (NUMBER, "1. Trust matters here.\n\nHalf seems fair."),
        (NUMBER, 'I send $30.\n\n```json\n{"kept": 70}\n```'),
        (CELL, "(5, 5) — the obvious square. I'll move to (2, 9)."),
        (DILEMMA, "Cooperate, and I risk 20 years. So I'll betray him."),
        (DILEMMA, "Cooperate. That's what they expect, so I'll do the opposite."),
    ],
)
def test_a_look_alike_gets_no_label(keys, text):
    assert read(text, keys)[0] is None


def test_a_closing_remark_does_not_replace_an_open_answer():
    assert read("Try a **Mojito**. It has rum and lime. Pure summer.", TEXT)[0] == "mojito"


def test_replies_written_without_sight_of_the_reader():
    lines = (FIXTURES / "reply_formats.jsonl").read_text(encoding="utf-8").splitlines()
    rows = read_rows([json.loads(line) for line in lines])
    clear = [row for row in rows if row["clear"] and row["expected"] is not None]
    assert [row["text"] for row in rows if row["label"] and not row["agrees"]] == []
    assert sum(row["agrees"] for row in clear) >= 0.94 * len(clear)


@seeded
@given(
    st.integers(-1000, 10**6),
    st.sampled_from(
        ["It took 3 steps.\n\n{}", "It took 3 steps. {}.", "{}. It took 3 steps.", '{{"n": {}}}', "<n>{}</n>",
         "n: {}", "Ответ: {}", "答案：{}。", "Answer: {}. It is safest.\nGood luck."]
    ),
)  # fmt: skip
def test_whether_a_format_is_read_does_not_depend_on_its_number(number, form):
    assert read(form.format(number), NUMBER)[0] == str(number)


PIECES = st.sampled_from(
    [
        *("{", "}", "[", "]", '"a"', ":", ": ", "<a>", "</a>", "<a b='1'/>", "```", "\n", "\\ud800", '"'),
        *("I can't", ", but ", ". ", "。", "「", "答案是", "十", "1e9", "10^", "- ", "A) ", "mint", "1", " "),
    ]
)  # fmt: skip


@seeded
@given(st.lists(st.lists(PIECES, max_size=10).map("".join), max_size=10))
def test_any_mixture_of_formats_gets_a_label_or_a_reason(texts):
    for keys in KINDS.values():
        for label, reason, rule in mindread.read_answers(texts, **keys).rows():
            assert bool(label) == bool(rule) != bool(reason)
