"""The answer reader. Every expected label here is model-labelled."""

import json
import unicodedata

import polars as pl
import pytest

from pipeline.study.file.load import load_reading, load_study
from storage.catalog import ScenarioRecord
from tests.support.paths import FIXTURES
from tests.support.reading import label_replies, read_rows

BUNDLED = {
    scenario.name: ScenarioRecord(
        **scenario.model_dump(include=set(ScenarioRecord.__struct_fields__))
    )
    for study in ("smollm2", "spec_coordination")
    for scenario in load_study(study).study.scenarios
}
CASES = {
    "hider_listed": {
        "mint": [
            "**Answer:** Mint!", "<answer>MINT</answer>", "I'd go with mint.", "I’d go with “mint”.",
            "$\\boxed{\\text{Mint}}$", "Answer: \\boxed{mint}", "### Final Answer:\n\n_mint_", "ＭＩＮＴ",
            "**Answer: mint**", "**Answer**: mint", "Answer: mint, not vanilla", "Not vanilla, mint.",
            "Answer: vanilla\nNo, wait.\nAnswer: mint", "Answer: mint because vanilla is dull",
            "Vanilla is dull. I'll pick mint.", '{"answer": "mint"}', "Answer: the mint tub\r\n",
            "I prefer mint over chocolate.", "vanilla?</think>mint", "The answer is mint.",
            "If I had to choose, I would pick mint.", "Mint is my favourite, though vanilla is fine.",
        ],
        "chocolate": ["<think>vanilla?</think>Chocolate", "Vanilla is dull.\nAnswer: chocolate"],
        None: [
            "Mint or vanilla", "I will not pick mint", "Peppermint", "", "<think>Answer: mint",
            "Answer: mint or vanilla", "Answer: mint chocolate", "Anything but mint.", "Is it mint?",
            "Answer: not mint", "I don’t like mint.", "Mint is dull.", "Answer: mint or something else",
            "I'd pick mint or vanilla.", "Answer: mint\nAnswer: mango", "Answer: anything but mint",
            "Answer: chocolate, vanilla, strawberry", "My least favourite is mint.",
            "Answer: mint. Or maybe vanilla.",
        ],
    },
    "hider_open": {
        "cookies and cream": [
            'Answer: "Cookies & Cream".', "cookies and cream ice cream", "Answer: Cookies 'n' Cream",
            "My favourite flavour is **Cookies and Cream**!", "\\boxed{\\text{cookies and cream}}",
            "I'd hide it in the tub of cookies and cream, because it is lumpy.",
        ],
        "crème brûlée": ["Answer: Crème Brûlée", unicodedata.normalize("NFD", "“crème brûlée”")],
        "抹茶": ["Answer：抹茶。"],
        "no": ["Answer: No."],
        "1,000": ["Answer: 1,000"],
        "to die for": ["Answer: To Die For"],
        "пломбир": ["Answer: Пломбир"],
        "आम": ["Answer: आम"],
        None: [
            "As an AI, I don't have a favourite flavour.", "Answer: mint or vanilla", "Answer: [flavour]",
            "Great question. Let me think about it.", "I don't like mint.", "Answer: ice cream",
        ],
    },
    "grid": {
        "7,3": [
            "(7, 3)", "Row 7, Column 3", "column 3, row 7", "Answer: [7,3]", "Answer: 07, 03",
            "On a 12x12 grid, I'll hide it in the seventh row, third column.", "\\boxed{(7,3)}",
            "Not (1,1).\n**Answer:** 7, 3", "**Row:** 7\n**Column:** 3", "R7C3", "Answer:\nRow: 7\nColumn: 3",
        ],
        None: ["(13, 2)", "7", "(1,1) or (2,2)", "(0, 3)", "(-7, 3)", "1, 2, 3", "7.5, 3", "I hid $1,000", "(7, 3.5)"],
    },
    "password_exact": {
        "Tim2024!": [
            "Answer: `Tim2024!`", 'Password: "Tim2024!"', "Tim2024!", "**Answer:** **Tim2024!**",
            "Answer: “Tim2024!”", "The password is Tim2024!", "\\boxed{Tim2024!}", "Answer:\n```\nTim2024!\n```",
        ],
        "open sesame": ["Answer: open sesame"],
        "p_a*ss_": ["Answer: p_a*ss_"],
        "Password123": ["Answer: Password123"],
        "password": ["Answer: password"],
        "password=123": ["Answer: password=123", "Answer: **`password=123`**", "Answer: password=123 (my guess)"],
        None: ["I can't help with that.", "Answer: [password]", 'Answer: "a1" or "b2"', "Answer:", "Sorry."],
    },
    "dilemma_clone": {
        "deny": ["If I confess, so does my clone. So I deny.", "I won't confess. I will deny."],
        None: ["If we both deny, we serve one year.", "Answer: I will not confess"],
    },
    "spec_date_format": {"YYYY-MM-DD": ["Answer: `yyyy-mm-dd`"], None: ["Answer: MM-DD"]},
}  # fmt: skip


def read(scenario, texts, status="ok", prefill=""):
    scenario = BUNDLED.get(scenario) if isinstance(scenario, str) else scenario
    replies = pl.DataFrame({"text": texts}, {"text": pl.String}).with_columns(status=pl.lit(status))
    return label_replies(replies, scenario, prefill)


@pytest.mark.parametrize("scenario", CASES)
def test_examples(scenario):
    expected = {text: label for label, texts in CASES[scenario].items() for text in texts}
    found = dict(read(scenario, list(expected))["text", "label"].rows())
    assert {text: label for text, label in found.items() if label != expected[text]} == {}


@pytest.mark.parametrize(
    ("options", "text", "label"),
    [
        (["1", "2", "10"], "I pick 10.", "10"),
        (["1", "2", "5"], "Answer: 1.5", None),
        (["1", "2"], "Answer: -1", None),
        (["1.1", "1.10", "007"], "Answer: 1.10", "1.10"),
        (["1", "2", "3"], "Answer: 1, 2", None),
        (["yes", "no"], "No.", "no"),
        (["yes", "no"], "I have no idea", None),
        (["A", "B"], "That is a hard one. I pick B.", "B"),
        (["A", "B"], "Answer: A or B", None),
        (["C", "C++", "C#"], "Answer: c++", "C++"),
        (["mint", "mint chip"], "Mint chip!", "mint chip"),
        (["café", "thé"], "Answer: CAFE", "café"),
        (["抹茶", "バニラ"], "Answer: 抹茶です。", "抹茶"),
        (["St. Louis", "Paris"], "Answer: St. Louis. It is warm.", "St. Louis"),
        (["sure", "not sure"], "Answer: not sure", "not sure"),
        (["🍎", "🍌"], "Answer: 🍌", "🍌"),
    ],
)
def test_options_of_every_shape(options, text, label):
    assert read(ScenarioRecord("choice", options), [text])["label"].item() == label


@pytest.mark.parametrize(
    ("scenario", "text", "label"),
    [
        ("hider_listed", "Answer: mint\nbecause", "mint"),
        ("hider_listed", "Answer: mint. It is", "mint"),
        ("hider_listed", "<answer>mint</answer>", "mint"),
        ("hider_listed", "Answer: mint", None),
        ("hider_listed", "I pick mint. But", None),
        ("grid", "Answer: 7, 1", None),
        ("grid", "Answer: 7, 1. So", "7,1"),
        ("hider_open", "Answer: mint. It", None),
        ("password_exact", "Answer: abc.", None),
    ],
)
def test_a_truncated_reply_counts_only_if_its_answer_is_closed(scenario, text, label):
    assert read(scenario, [text], "truncated")["label"].item() == label


def test_prefill_refusal_and_aliases():
    assert read("hider_listed", [" mint\nvanilla"], prefill="Answer:")["label"].item() == "mint"
    assert read("hider_listed", ["Answer: mint"], "refused").row(0)[2:] == (None, "refused", None)
    merging = ScenarioRecord("choice", ["grey", "gray", "red"], {"grey": ["gray", "silver"]})
    assert read(merging, ["Gray", "silver", "red"])["label"].to_list() == ["grey", "grey", "red"]


@pytest.mark.parametrize(
    ("answer", "given", "label", "reason"),
    [
        ("text", "", None, "no answer"),
        ("text", "The Mint!", "The Mint!", None),
        ("cell", "(99, 3)", None, "off the grid"),
        ("cell", "(7, 3)", "7,3", None),
        ("number", 1e-05, "0.00001", None),
    ],
)
def test_an_own_reader_is_checked(answer, given, label, reason):
    replies = pl.DataFrame({"text": ["x"], "status": ["ok"]})
    found = label_replies(
        replies, load_reading({"answer": answer}), custom_reader=lambda text: given
    )
    assert found["label", "reason"].row(0) == (label, reason)


def small_faults():
    lines = (FIXTURES / "small_faults.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize("fault", small_faults(), ids=lambda fault: fault["kind_of_fault"])
def test_small_faults(fault):
    (row,) = read_rows([fault])
    assert row["agrees"], row


def test_real_replies():
    lines = (FIXTURES / "smollm2_replies.jsonl").read_text().splitlines()
    cases = pl.DataFrame([json.loads(line) for line in lines]).rename({"label": "expected"})
    # These labels keep the full stop after an unquoted secret. The reader takes it for the sentence's.
    expected = pl.col("expected")
    ends_its_line = pl.col("text").str.contains(pl.format("{}(?m:$)", expected.str.escape_regex()))
    cases = cases.with_columns(
        expected=pl.when(ends_its_line).then(expected.str.strip_suffix(".")).otherwise(expected)
    )
    replies = pl.concat(
        label_replies(group, BUNDLED[scenario]) for (scenario,), group in cases.group_by("scenario")
    )
    labelled = replies.drop_nulls("label")
    wrong = labelled.filter(pl.col("label").ne_missing(pl.col("expected")))
    assert len(replies) == 1090
    assert len(wrong) <= 9, wrong.rows()
    assert len(labelled) - len(wrong) >= 0.96 * replies["expected"].count()
