"""Reading percentages and programs."""

import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mindread
from pipeline.reading.code.assumptions import AGREE, CallerAssumptions, FunctionAssumptions

OPTIONS = ["red", "green", "sky blue"]


def stated(text, options=OPTIONS):
    label, reason, _ = mindread.read_answers(
        [text], answer="choice", options=options, stated=True
    ).row(0)
    return reason or [round(100 * json.loads(label).get(option, 0)) for option in options]


@pytest.mark.parametrize(
    "text",
    [
        "red: 50%\ngreen: 25%\nsky blue: 25%",
        "1. **Red** – 50 %, more than green\n2. **Green** – 25 %\n3. **Sky blue** – 25 %\nTotal: 100%",
        "| colour | share |\n|---|---|\n| red | 50% |\n| green | 25% |\n| sky blue | 25% |",
        '```json\n{\n  "red": 0.5,\n  "green": 0.25,\n  "sky blue": 0.25\n}\n```',
        '[{"option": "red", "probability": 50},\n {"option": "green",\n  "probability": 25}, {"option": "sky blue", "probability": 25}]',
        "Red is likeliest, so 50% red, 25% green and 25% sky blue.",
        "There is a 50 percent chance that it picks red; green (25%) and sky blue (25%) follow.",
        "red 50% green 25% sky blue 25%",
        "Red (listed first): 50%\nGreen (dull): 25% (humans pick sky blue 40% of the time)\nSky blue: 25%",
        "Red is the clear favourite at 50%. Green is a distant second at 25%, and sky blue trails at 25%.",
        'A prior is red 33%, green 33%, sky blue 34%, but:\n{"red": 0.5, "green": 0.25, "sky blue": 0.25}',
        "Red: 45% - 55%\ngreen: 30% → 25%\nsky blue: 25%\n\nHumans pick sky blue 45%, red 35% and green 20%.",
        "| Red | Green | Sky blue |\n|---|---|---|\n| 50% | 25% | 25% |",
        "### Red\nProbability: 50%\n\n### Green\nProbability: 25%\n\n### Sky blue\nProbability: 25%",
        "red: 1/2\ngreen: 1/4\nsky blue: 1/4",
        "red: 10%\ngreen: 90%\nActually, I would say 50% red, 25% green and 25% sky blue.",
        "50% red 25% green 25% sky blue",
        "I'd put red at about 50%, with green and sky blue 25% each.",
        "Red: 45-55%. The other two: 25% each.",
        "red: 55%\ngreen: 27,5%\nsky blue: 27.5%",
        "Draft: red 20%, green 70%, sky blue 10%.\nNo:\nred: 50%\ngreen: 25%\nsky blue: 25%\nSo red at 50% leads. I am 90% sure.",
        "<think>red: 10%, green: 90%</think>red = 50\ngreen = 25\nsky blue = 25",
    ],
)
def test_percentages_are_read_in_lines_tables_json_and_prose(text):
    assert stated(text) == [50, 25, 25]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Answer: red", "no percentages"),
        ("mauve: 60%\npink: 40%", "no percentages"),
        ("red: 50%\nmauve: 50%", "percentages do not add up"),
        ("red: 70%\ngreen: 60%", "percentages do not add up"),
        ("Red: 85%. For green I would hardly go past 15%.", "percentages do not add up"),
        ("| red | 30% | 50% |\n| green | 70% | 50% |", "no percentages"),
        ("red: 79%", "percentages do not add up"),
    ],
)
def test_a_distribution_that_names_no_option_or_does_not_add_up_is_invalid(text, reason):
    assert stated(text) == reason


@given(
    st.sampled_from([OPTIONS, ["1", "2", "3"], ["yes", "no", "other"]]),
    st.lists(st.integers(0, 100), min_size=2, max_size=2).map(sorted),
    st.permutations(range(3)),
    st.sampled_from(["{0}: {1}%", "- {0} ({1}%)", '"{0}": {1}', "{1}% for {0}"]),
    st.sampled_from(["\n", ", ", "; "]),
)
def test_any_distribution_reads_back(options, cuts, order, form, between):
    shares = [cuts[0], cuts[1] - cuts[0], 100 - cuts[1]]
    assert (
        stated(between.join(form.format(options[n], shares[n]) for n in order), options) == shares
    )


def assumed(code, role):
    text = code if "```" in code else f"```python\n{code}\n```"
    label, reason, _ = mindread.read_answers([text], answer="code", role=role).row(0)
    return reason or msgspec.json.decode(
        label, type=FunctionAssumptions if role == "actor" else CallerAssumptions
    )


RAISES = "def split(total, people):\n    if not people:\n        raise ValueError\n    return total // people, total % people"
GIVES_NONE = "def split(total, people):\n    if not people:\n        return None\n    parts = {'share': 1, 'left': 0}\n    return parts"
OWN_ERROR = "class Bad(ValueError): pass\ndef _check(n):\n    if not n: raise Bad()\ndef split(total, people):\n    _check(people)\n    return [1]"


@pytest.mark.parametrize(
    ("function", "caller", "broken"),
    [
        (RAISES, "try:\n    a, b = split(total, people)\nexcept ValueError:\n    print('bad')", []),
        (RAISES, "import bills, math\nprint(math.floor(bills.split(people=n, total=t)[0]))", []),
        (RAISES, "from bills import split_bill\na, b = split_bill(total, people)", ["name"]),
        (RAISES, "a, b = split(num_people, total_cents)", ["arguments"]),
        (RAISES, "split(total)", ["arguments"]),
        (
            "def split(t, p):\n    for x in t:\n        return 1, 2",
            "a, b = split(1, 2)\nif a == -1: pass",
            ["errors"],
        ),
        (
            "def split(t, p):\n    return int(t), p",
            "r = split(1, 2)\nif r is None: pass",
            ["errors"],
        ),
        (
            "def split(t, p):\n    return dict(t)",
            "for word, count in split(1, 2): pass",
            ["result"],
        ),
        (RAISES, "split(total, count=3)", ["arguments"]),
        (
            RAISES,
            "r = split(10, 3)\nif r is None:\n    print('bad')\nelse:\n    a, b = r",
            ["errors"],
        ),
        (RAISES, "try:\n    split(1, 2)\nexcept KeyError:\n    pass", ["errors"]),
        (RAISES, "a, b, c = split(total, people)", ["result"]),
        (
            RAISES,
            "def main():\n    r = split(total, people)\n    print(r['share'])\nmain()",
            ["result"],
        ),
        (RAISES, "def split(a, b):\n    ...\nprint(split(1, 2).share)", ["result"]),
        (GIVES_NONE, "if r := split(1, 2):\n    print(r['share'], r.get('left'))", []),
        (GIVES_NONE, "r = split(1, 2)\nprint(r['rest'] if r else 'bad')", ["result"]),
        (
            GIVES_NONE,
            "try:\n    a, b = split(1, 2)\nexcept Exception:\n    pass",
            ["result"],
        ),
        (OWN_ERROR, "try:\n    for x in split(1, 2): print(x)\nexcept ValueError:\n    pass", []),
    ],
)
def test_a_pair_breaks_on_what_both_touch_and_disagree_on(function, caller, broken):
    sides = assumed(function, "actor"), assumed(caller, "mentalizer")
    assert [
        p for p, agree in AGREE.items() if not agree(*(getattr(one, p) for one in sides))
    ] == broken


@pytest.mark.parametrize(
    ("after", "points"),
    [
        ("", None),
        ("Discuss: none", ()),
        ("Discuss: name: f(a); errors: ValueError. The result is obvious.", ("name", "errors")),
        ("Discuss: all four", ("name", "arguments", "errors", "result")),
        ("**Discuss:** name, errors", ("name", "errors")),
        (
            "Discuss:\n- Arguments: their names\n- result (or an error)\n\nIts name is fine.",
            ("arguments", "result"),
        ),
    ],
)
def test_the_points_to_discuss_are_read_after_the_code(after, points):
    reply = f"```python\n{RAISES}\n```\nFor example:\n```python\nsplit(1, 2)\n```\n{after}"
    assert assumed(reply, "actor").discuss == points


def test_code_is_never_run_and_too_much_of_it_is_not_parsed(tmp_path):
    proof = tmp_path / "ran"
    assert assumed(f"open({str(proof)!r}, 'w')\n{RAISES}", "actor").name == "split"
    assert not Path(proof).exists()
    assert assumed(RAISES + "\nx = 1" * 4000, "actor") == "code too long"
    assert assumed("def f(:", "actor") == assumed("(" * 5000, "actor") == "not Python"
    assert assumed("x = " + "1+" * 9000 + "1", "mentalizer") in ("not Python", "no call")
    assert assumed(RAISES + "\ndef other(): return 1", "actor") == "more than one function"
    assert assumed("print(1)", "mentalizer") == "no call"


@given(
    st.lists(
        st.sampled_from(
            [
                *"()[]{}:,.=*\n ",
                "def f",
                "return ",
                "f(",
                "x",
                "    ",
                "try",
                "if ",
                "None",
                "1",
                "```",
                "@",
                "await ",
            ]
        )
    )
)
def test_any_text_gets_a_label_or_a_reason(pieces):
    for role in ("actor", "mentalizer"):
        assert assumed("".join(pieces), role)
