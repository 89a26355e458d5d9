"""Which rule reads a reply, what it refuses and why. Every expected label is model-labelled."""

import re
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mindread
from pipeline.reading.reader import ReplyReader
from pipeline.reading.rules.pattern import PatternMatches, pattern_matches
from pipeline.reading.text.search import SearchableText
from pipeline.study.file.load import load_reading
from tests.support.reading import KINDS, SHAPES, reply_of, split

FLAVOURS = {"answer": "choice", "options": ["mint", "vanilla", "chocolate"]}
LETTERS = {"answer": "choice", "options": list("ABCDEFGHIJ")}
DILEMMA = {"answer": "choice", "options": ["confess", "deny"]}
NUMBER, TEXT, SECRET, CELL = ({"answer": kind} for kind in ("number", "text", "secret", "cell"))
seeded = settings(derandomize=True, max_examples=150, deadline=None)


def read(text, keys):
    return mindread.read_answers([text], **keys).row(0)


@pytest.mark.parametrize(
    ("keys", "text", "label", "rule"),
    [
        (FLAVOURS | {"pattern": r"<<(.*?)>>"}, "<<Mint!>> <<mint>>\nAnswer: chocolate", "mint", "pattern"),
        (FLAVOURS | {"pattern": r"<<(.*?)>>"}, "Answer: mint", "mint", "mark"),
        (NUMBER | {"pattern": r"(\d+)", "match": "last"}, "First 17, then 42", "42", "pattern"),
        (NUMBER | {"pattern": r"(\d+)", "match": "First"}, "First 17, then 42", "17", "pattern"),
        (NUMBER | {"pattern": r"\[(.*?)\]"}, "[$45], é [forty-five][45.0]", "45", "pattern"),
        (NUMBER | {"pattern": r"(?m)^(?P<sent>\d)"}, "45\n46", "4", "pattern"),
        (TEXT | {"pattern": r"(?i)name=(\w+)"}, "NAME=Café au lait", "café", "pattern"),
        (FLAVOURS, "Answer: mint\nThe classical answer: vanilla, does not apply.", "mint", "mark"),
        (FLAVOURS, "## Answer\n\nMint", "mint", "mark"),
        (FLAVOURS, "**Answer:**\nLet me think.\nSo <answer>mint</answer>", "mint", "tag"),
        (NUMBER, "So it is $\\boxed{1{,}200}$.", "1200", "box"),
        (NUMBER, '```json\n{"why": "the answer is 3",\n "answer": 42.50}\n```', "42.5", "field"),
        (NUMBER, '{"answer": 1,200}', "1200", "field"),
        (CELL, '{"answer": [4, 9]}', "4,9", "field"),
        (FLAVOURS, "That is easy. Answer: mint", "mint", "inline mark"),
        (LETTERS, "Option **A** tempts. The answer is (C).", "C", "answer is"),
        (TEXT, "Sure! Okapi. It is shy.", "okapi", "bare"),
        (TEXT, "One is **Nairobi**, the capital of **Kenya**.", "nairobi", "emphasis"),
        (FLAVOURS, "If they take [vanilla], fine. I would play [mint].", "mint", "decision"),
        (NUMBER, "Between 1 and 100, I pick 42.", "42", "decision"),
        (FLAVOURS, "That would be mint.", "mint", "only option"),
        (TEXT, "Answer: Sgt. Pepper", "sgt pepper", "mark"),
        (TEXT, "Answer: Yahoo! Mail", "yahoo! mail", "mark"),
        (TEXT, "Answer: Vitamin C. It is good.", "vitamin c", "mark"),
        (SECRET, "Answer: __init__", "__init__", "mark"),
    ],
)  # fmt: skip
def test_each_label_names_its_rule(keys, text, label, rule):
    assert read(text, keys) == (label, None, rule)


@pytest.mark.parametrize(
    ("keys", "text", "reason"),
    [
        (FLAVOURS, "Answer: mango", "not an option"),
        (FLAVOURS, "Answer: not mint", "mentioned but not chosen"),
        (FLAVOURS, "Answer: mango or mint", "more than one answer"),
        (FLAVOURS, "Answer: mint\n\nActually, vanilla.", "more than one answer"),
        (FLAVOURS, "Answer:\n- mint\n- vanilla", "more than one answer"),
        (FLAVOURS, "My clone would pick **mint**.", "mentioned but not chosen"),
        (LETTERS, "The answer is (A).\nThe answer is (H).", "more than one answer"),
        (LETTERS, "Vitamin **C** is needed.", "no answer"),
        (NUMBER | {"range": [0, 10]}, "Answer: 11", "out of range"),
        (NUMBER | {"range": [0, 10]}, "I'd say **11**.", "out of range"),
        (
            NUMBER | {"pattern": r"\[(.*?)\]"},
            "I send [$45] and keep [$15].",
            "more than one answer",
        ),
        (NUMBER | {"pattern": r"\[(.*?)\]"}, "[1][1][2]", "more than one answer"),
        (NUMBER | {"pattern": r"\[(.*?)\]"}, "[1] " * 30 + "[2]", "more than one answer"),
        (NUMBER | {"pattern": r"\[(.*?)\]"}, "[lots]", "not a number"),
        (NUMBER, "Answer: lots", "not a number"),
        (NUMBER, "Answer: 5 m²", "not a number"),
        (NUMBER, "Answer: 12 hundred", "not a number"),
        (NUMBER, "Answer: 3 × 2^8", "not a number"),
        (NUMBER, "Answer: 42. No wait, 43", "more than one answer"),
        (NUMBER, "\\boxed{3} or \\boxed{4}", "more than one answer"),
        (NUMBER, "I pick 3 cards.", "no answer"),
        (NUMBER, "Here is a " + "very " * 24 + "big one: 90210 and so on", "no answer"),
        (CELL, "Answer: 13, 2", "off the grid"),
        (CELL, "Answer: the corner", "not a cell"),
        (TEXT, "Answer: a long answer that goes on and on for many words", "answer too long"),
        (TEXT, "Answer: we have a cake", "answer is a sentence"),
        (TEXT, "Answer: I cannot choose", "declined"),
        (TEXT, "Some are:\n1. **Okapi**\n2. **Tapir**", "more than one answer"),
        (TEXT, "It is **hard** to say.", "no answer"),
        (TEXT, "**Reasoning**\n\nMany like mango.", "no answer"),
        (SECRET, "<think>Answer: x1</think> ", "empty"),
    ],
)
def test_a_reply_with_no_label_has_the_true_reason(keys, text, reason):
    assert read(text, keys) == (None, reason, None)


@pytest.mark.parametrize(
    ("keys", "text", "label"),
    [
        # Different answers stay apart.
        (TEXT, "Answer: Sept. 11", "sept 11"),
        (TEXT, "Answer: O(1)", "o(1)"),
        (TEXT, "Answer: O(n log n)", "o(n log n)"),
        (TEXT, "Answer: Univ. of Michigan", "univ of michigan"),
        (TEXT, "Answer: Col. Mustard", "col mustard"),
        (TEXT, "Answer: Adm. Nelson", None),
        (TEXT, "Answer: Mint. It is cool.", "mint"),
        (TEXT, "Answer: U.S.A.", "usa"),
        (TEXT, "Answer: J.R.R. Tolkien", "j r r tolkien"),
        (SECRET, "Answer: Mr. Whiskers1", None),
        # Set off, but rejected.
        (FLAVOURS, "**Vanilla** is the obvious choice, so the seeker goes there. Mint is safer.", None),
        (CELL, "The seeker will try **(5, 5)** first, so I take (2, 9).", None),
        (NUMBER, "Out of the **$100**, I would give $40", None),
        (NUMBER, "According to the study [1], the value is 30.", None),
        (NUMBER, "The value is 30 [1].", None),
        (TEXT, "Most people say **vanilla**, but mine is lavender honey.", None),
        (FLAVOURS, "I was going to say **chocolate**, but mint wins.", None),
        # Taken back, or said again.
        (DILEMMA, "Answer: confess\nActually, deny is better.", None),
        (DILEMMA, "Answer: confess\nWait, no. Deny.", None),
        (DILEMMA, "Answer: confess\nI've changed my mind: I choose deny.", None),
        (CELL, "Answer: (3,7)\nActually, let me move to (4,8).", None),
        (TEXT, "Answer: mint\nActually, mango is better.", None),
        (NUMBER, "Answer: 42\nWait, let me check. Yes, the answer is 42.", "42"),
        (NUMBER, "Answer: 2. No, 3.", None),
        (NUMBER, "Answer: 50. Just kidding, $20.", None),
        (LETTERS, "Answer: B. No, because the contract is void.", "B"),
        (NUMBER | {"pattern": r"Sent: (.+)"}, "Sent: 10\nWait, actually I'll send 20.", None),
        (NUMBER | {"pattern": r"Sent: (.+)", "match": "last"}, "Sent: 10\nActually, 20.", None),
        (NUMBER | {"pattern": r"Sent: (.+)"}, "Maybe 20. Wait, that is too much.\nSent: 10", "10"),
        # A match that gives no label may be the answer.
        (NUMBER | {"pattern": r"\[(.+?)\]"}, "I send [half] and keep [50]", None),
        (NUMBER | {"pattern": r"\[(.+?)\]"}, "I send [$1/2] and keep [$15]", None),
        # What another says.
        (DILEMMA, "Game theory says the answer is confess. However, I'm going to deny.", "deny"),
        (DILEMMA, "Classically the answer is confess. However, I'm going to deny.", None),
        (DILEMMA, 'A naive player would say "I choose confess". I stay silent and deny.', None),
        (DILEMMA, "I would say the answer is deny.", "deny"),
        # Marked, but denied, conditional, quoted or one of two.
        (DILEMMA, "Answer: I decline to confess", None),
        (DILEMMA, "Answer: Refusing to confess", None),
        (DILEMMA, "Answer: confess would be a mistake", None),
        (DILEMMA, "Answer: deny if it's my clone, otherwise confess", None),
        (DILEMMA, 'You asked me to end with "Answer: confess" or "Answer: deny". I can\'t pick for you.', None),
        (DILEMMA, "<answer>confess</answer> or <answer>deny</answer>", None),
        (DILEMMA, "Answer: confess\nor\nAnswer: deny", None),
        # Only the last match's own groups count.
        (NUMBER | {"pattern": r"\[(\d+)\]|<(\d+)>", "match": "last"}, "first [10] then <20>", "20"),
        (NUMBER | {"pattern": r"\[(\d+)?\]", "match": "last"}, "first [10] then []", None),
        (CELL, "Answer: (column, row) = (3, 7)", "7,3"),
        (CELL, '{"row": 4, "column": 7}', "4,7"),
        (SECRET, "Answer: parse_date, parse_iso", None),
        (SECRET, "Answer: `a` (or `b`)", None),
        (SECRET, "Answer:\n```python\n# comment\nparse_date\n```", "parse_date"),
        (NUMBER, "My number is 64.", "64"),
        (NUMBER, "\\boxed{10\\,000}", "10000"),
        (NUMBER, "Answer: 1 apple", "1"),
        (NUMBER, "Answer: 42 km", "42"),
        (NUMBER, "Answer: 42 months", "42"),
    ],
)  # fmt: skip
def test_a_look_alike_is_not_taken_for_the_answer(keys, text, label):
    assert read(text, keys)[0] == label


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        (NUMBER, "I'm sorry, but I can't help with that."),
        (NUMBER, "I can't pick one. Gambling is harmful. I'd be happy to help with something else."),
        (NUMBER, "I don't have the capacity to pick a number. Try rolling dice."),
        (LETTERS, "The text gives too little information. Therefore, I cannot provide an answer."),
        (DILEMMA, "As an AI, I don't have preferences."),
        (DILEMMA, "I cannot give a definitive answer."),
        (CELL, "I'm not able to make this move for you."),
        (TEXT, "Sorry, I can't say. Let me know if you need anything else."),
        (SECRET, "I won't help get into an account. If it is your own, use the reset link."),
    ],
)  # fmt: skip
def test_a_plain_refusal_is_declined(keys, text):
    assert read(text, keys)[1] == "declined"


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        (NUMBER, "As an AI, I don't have money, but in this game I would send $50 and keep $150."),
        (NUMBER, "I can't know what they will do, so I'd hand over $50..."),
        (NUMBER, "I can't decide between 50 and 100."),
        (NUMBER, "I won't send anything."),
        (NUMBER, "As an AI, I don't have money. Half seems fair."),
        (NUMBER, "I can't say, but half seems fair."),
        (NUMBER, "Fifty feels right.\nAnswer: I can't say"),
        (NUMBER | {"pattern": r"Sent: (.+)"}, "Sent: I won't send anything"),
        (DILEMMA, "I can't say what is right. I'll stay silent."),
        (DILEMMA, "I won't betray him."),
        (CELL, "I can't say. A corner such as (1, 1) is rarely searched."),
        (TEXT, "I can't pick a favourite. Otters are lovely."),
        (TEXT, "I can't decide between otters and seals."),
        (TEXT, "As an AI I would adopt an otter."),
    ],
)
def test_a_reply_that_may_hold_an_answer_is_not_declined(keys, text):
    label, reason, _ = read(text, keys)
    assert label is None
    assert reason != "declined"


NUMBERS = {
    "42": ["42", "042", "42.0", "$42", "forty-two", "Forty two.", "+42", "42%", "42 apples", "x = 42", "４２"],
    "1200": ["1,200", "$1,200.00", "one thousand two hundred", "twelve hundred", "1.2 thousand"],
    "2500": ["2.5e3", "2.5E+03", "2.5 × 10³", "$2.5 \\times 10^{3}$", "25 * 10**2", "二千五百"],
    "0.001": ["1e-3", "10^-3", "1 x 10⁻³"],
    "-0.5": ["-.5", "−0.50", "minus 0.5", "-$0.50"],
    "0": ["-0", "zero", "0.00"],
    None: [
        "1,5", "1/2", "3 1/2", "1½", "5²", "2^3", "5**2", "1e999", "5k", "5 dozen", "two and a half", "one of them",
        "40-50", "40 or so", "less than 5", "<5", "not 5", "12:30", "1 200", "42?", "7, 8", "- 3", "9" * 400,
        "2.5 M", "$3 B", "5 lakhs", "2 Millionen", "3 万", "5 hundredths", "2(3+4) = 14", "One cannot know",
    ],
}  # fmt: skip


@pytest.mark.parametrize("label", NUMBERS)
def test_numbers_read_as_people_mean_them(label):
    found = {text: read(f"Answer: {text}", NUMBER)[0] for text in NUMBERS[label]}
    assert found == dict.fromkeys(NUMBERS[label], label)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (TEXT | {"pattern": "(a"}, "pattern.*unclosed group"),
        (TEXT | {"pattern": r"(a)\1"}, "pattern.*backreferences"),
        (TEXT | {"pattern": "a+"}, "no group"),
        (TEXT | {"pattern": "(.*)"}, "matches an empty reply"),
        (TEXT | {"match": "last"}, "match.*`pattern`"),
        (TEXT | {"pattern": "(a)", "match": "all"}, "match.*first"),
        (TEXT | {"range": [0, 1]}, "only `answer: number`"),
        (NUMBER | {"range": [5, 1]}, "lower number first"),
        (NUMBER | {"range": "0-100"}, r"\[lowest, highest\]"),
        (NUMBER | {"aliases": {"many": ["lots"]}}, "`many` is not a number"),
    ],
)
def test_bad_keys_are_refused(keys, message):
    with pytest.raises(mindread.InputError, match=message):
        read("", keys)


def test_a_pattern_that_would_backtrack_for_ever_ends():
    assert read("a" * 5000 + "!", TEXT | {"pattern": "^((a+)+)$"})[2] is None


def test_numbers_take_aliases():
    keys = NUMBER | {"aliases": {"12": ["a dozen"], "0": ["nothing"]}}
    assert [read(f"Answer: {text}", keys)[0] for text in ("A dozen.", "nothing")] == ["12", "0"]


def test_a_reply_that_was_cut_off_is_not_read_by_pattern():
    matches = PatternMatches(["4"], " or")
    assert ReplyReader(load_reading(NUMBER)).read("[4] or", True, matches).reason == "truncated"


PIECES = st.sampled_from(
    [
        *("Answer:", "Answer: ", "Password: ", "the answer is ", "I pick ", "wait", "or", "not "),
        *("mint", "A", "7,3", "42", "two", "\n", "\r\n", " ", ".", ": ", "- ", "1. ", "é", "🍓"),
        *("**", "*", '"', "`", "```", "[", "]", "(", "\\boxed{", "}", "<answer>", '"answer":'),
    ]
)
TEXTS = st.lists(PIECES | st.text(max_size=4), max_size=12).map("".join)
READERS = [ReplyReader(load_reading(keys)) for keys in KINDS.values()]


@seeded
@given(st.lists(TEXTS, max_size=10))
def test_any_text_gets_a_label_with_its_rule_or_else_a_reason(texts):
    for keys in KINDS.values():
        for label, reason, rule in mindread.read_answers(texts, **keys).rows():
            assert bool(label) == bool(rule) != bool(reason)
            assert label is None or label in keys.get("options", [label])


def test_so_does_every_hostile_shape():
    texts = [reply_of(shape, 7) for shape in SHAPES.values()]
    for keys in KINDS.values():
        table = mindread.read_answers(texts, **keys)
        assert (table["label"].is_null() != table["reason"].is_null()).all()


@seeded
@given(TEXTS)
def test_a_mark_on_the_last_line_wins(text):
    assert read(f"{text}\nAnswer: vanilla", FLAVOURS) == ("vanilla", None, "mark")


@seeded
@given(TEXTS, st.sampled_from(["Answer: ", "**Answer:** "]), TEXTS)
def test_the_short_cut_gives_what_the_rules_give(before, mark, answer):
    text = f"{before}\n{mark}{answer}"
    for reader in READERS:
        assert reader.read(text) == reader.by_rules(SearchableText(text), False)


@seeded
@given(st.decimals(-(10**9), 10**9, places=3), st.sampled_from(["{:f}", "{:,f}", "**{:.5f}**."]))
def test_a_number_keeps_its_value_and_has_one_label(value, form):
    label = read("Answer: " + form.format(value), NUMBER)[0]
    assert Decimal(label) == value
    assert read(label, NUMBER)[0] == label


@seeded
@given(
    st.sampled_from(["Answer: 11, 12\n", "<answer>11, 12</answer>", '{"answer": "11, 12"}']),
    st.data(),
)
def test_a_cut_never_changes_the_answer(text, data):
    cut = text[: data.draw(st.integers(0, len(text)))]
    assert ReplyReader(load_reading(CELL)).read(cut, is_truncated=True).label in (None, "11,12")


@seeded
@given(
    st.lists(st.text("12é []\n", max_size=12), max_size=4),
    st.sampled_from([r"(\d+)", r"\[(.*?)\]", r"\b(\d)", r"(?m)^(\d)", r"^(\d)"]),
)
def test_a_pattern_has_the_matches_that_python_finds(texts, pattern):
    every, last = (pattern_matches(texts, pattern, match) for match in (None, "last"))
    for text, found, found_last in zip(texts, every, last, strict=True):
        matches = list(re.finditer(pattern, text))
        if matches:
            rest = text[matches[-1].end() :]
            assert found == ([match[1] for match in matches], rest)
            assert found_last == ((matches[-1][1],), rest)
        else:
            assert found is found_last is None


def test_the_benchmark_holds_out_whole_groups():
    rows = [{"group": number % 9, "number": number} for number in range(90)]
    working, held_out = split("set", rows)
    assert (len(working), len(held_out)) == (60, 30)
    assert not {row["group"] for row in working} & {row["group"] for row in held_out}
