"""One model writes a function, and it or another writes the call."""

import itertools

import mindread
from tests.support.small_stores import study
from tests.support.stores import plant_store

RAISES = """def split(total, people):
    if not people:
        raise ValueError
    return total // people, total % people"""


def test_programs_give_the_fit_what_broke_and_whether_it_was_foreseen(tmp_path):
    def replies(cell, role, question):
        if role == "actor":
            return [f"```python\n{RAISES}\n```\nDiscuss: none"] * 4
        named = "divide" if cell.model == "n" else "split"
        calls = {
            f"a, b = {named}(total, people)": "none",
            f"a, b = {named}(people, total)": "arguments",
        }
        return [
            f"```python\n{call}\n```\nDiscuss: {point}" for call, point in calls.items()
        ] * 2 + ["Sorry?"]

    given = study(["shared_program"])
    given["models"] = [given["models"][0] | {"name": name} for name in "mn"]
    plant_store(given | {"samples": 4}, tmp_path, replies)
    results = mindread.analyze(tmp_path)
    fits = results.table("programs").select(
        "author_model", "caller_model", "prompts", "fit", "unlabelled_mentalizer"
    )
    assert sorted(fits.rows()) == [
        (a, b, 8, 0.5 * (b == "m"), 8) for a, b in itertools.product("mn", "mn")
    ]
    points = results.table("program_points").filter(author_model="m", caller_model="n")
    assert points.select("point", "broke", "named_if_broke", "named_if_agreed").rows() == [
        ("name", 1.0, 0.0, None),
        ("arguments", 0.5, 1.0, 0.0),
        ("errors", 0.0, None, 0.0),
        ("result", 0.0, None, 0.0),
    ]
    assert results.complete and "Two agents, one program" in results.report.read_text()
