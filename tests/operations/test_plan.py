"""The evening and the morning around a sweep: the plan, a pilot, spend as it goes, and why it stopped."""

import re

import pytest

import mindread
from pipeline.events import Notice, Progress
from tests.support.server import numbered, reply_body
from tests.support.sweeps import COLOUR

PRICE = {"input": 1, "output": 10}


def test_the_essays_plan_is_one_screen_and_says_how_far_the_budget_reaches(alone):
    output = alone.mindread("plan", "essay", "--out", alone.out, "--budget", 50)
    assert len(output.splitlines()) <= 24
    assert re.search(r"claude-haiku-4-5 +[\d,]+ +\$[\d.,]+\? +\$[\d.,]+ +\$[\d.,]+\? +\$", output)
    assert re.search(r"budget of \$50.00 will not do.* about \d+% of", output)
    assert len(alone.mindread("plan", "essay", "--out", alone.out, "--detail").splitlines()) > 300


def test_a_pilot_measures_a_model_that_thinks_and_fixes_no_prompt(project, server):
    def thinker(call):
        return reply_body("openai", "m", ["Answer: red" if call.number % 4 else "Hmm."], 8000)

    model = server.model("m", thinker, price=PRICE)
    project.write([model], samples=1000, scenarios=[COLOUR, "hider_listed"], budget_usd=2)
    plan = ("plan", project.file, "--out", project.out)
    assert re.search(r"m +4,000 +\$8\.\d\d\? .* needs --pilot", project.mindread(*plan))
    output = project.mindread(*plan, "--pilot", 8)
    assert len(server.calls["m"]) == 8
    assert re.search(r"m +4,000 +\$320\.\d\d +.*\$160\.\d\d .* \d+ s +[456] of 8, mainly", output)
    assert "Spent so far: $0.6402 confirmed" in output

    project.write(
        [model], samples=1000, scenarios=[COLOUR | {"actor": "Any of {options}?"}], budget_usd=2
    )
    output = project.sweep(status=1, analyze=True)
    assert re.search(r"\$160\.\d\d expected.*\n.*budget of \$2.00 will not do", output)
    assert 0.08 * len(server.calls["m"]) <= 2
    assert len(project.samples()) == len(server.calls["m"]) - 8
    places = [
        output[-600:],
        project.mindread("status", project.out),
        (project.out / "report.html").read_text(),
    ]
    assert all(
        re.search(r"cannot cover the worst case.* to about \$16\d\.\d\d to finish", text)
        for text in places
    )


@pytest.mark.slow
def test_a_priced_sweep_tells_its_cost_before_the_first_call_and_its_spend_as_it_goes(
    server, tmp_path
):
    told = []
    model = server.model("m", numbered(0.05), price=PRICE, max_concurrency=1)
    study = {"samples": 10, "models": [model], "scenarios": [COLOUR]}
    mindread.sweep(
        study, tmp_path, analyze=False, on_event=lambda e: told.append((len(server.calls["m"]), e))
    )
    before = "\n".join(
        event.text for calls, event in told if not calls and isinstance(event, Notice)
    )
    assert re.search(r"\$0\.04\d\d expected.*\n.*\nThere is no budget", before)
    spent = [event.spent_usd for _, event in told if isinstance(event, Progress)]
    assert (sorted(spent), spent[-1]) == (spent, pytest.approx(20 * 120e-6))
    assert len(set(spent)) > 2
