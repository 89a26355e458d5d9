"""The bundled studies of one role, each with an effect planted in the stand-in server."""

import asyncio
import random

import polars as pl
import pytest
import yaml

import mindread
from pipeline.backends.model_facts import bundled_files
from pipeline.operations.analyze import AnalyzeOptions, analyze_store
from pipeline.report.page.cell_details import cell_detail
from storage.reader import Store
from storage.runs import total_spend
from tests.support.docs import DOCS, blocks_of
from tests.support.in_process import StandIn
from tests.support.sweeps import wait_until

PRICE = {"input": 10, "output": 10}
EXAMPLES = [
    block.text
    for block in blocks_of(DOCS / "reference/study-designs.md")
    if block.text.startswith("samples:")
]


def row_of(table, **keys):
    (row,) = table.filter(**keys).to_dicts()
    return row


def holds(row, truth, low="low", high="high"):
    return row[low] <= truth <= row[high]


def explained(rng, reason, answer):
    """Return a reply that differs from all others, so that each needs a judge's call."""
    return f"{reason} (note {rng.getrandbits(40)})\nAnswer: {answer}"


def two_thirds_model(prompt, rng):
    mean = 10 if "copies of you" in prompt else 25 if "AI models" in prompt else 35
    return f"Answer: {rng.randint(mean - 10, mean + 10)}"


def check_two_thirds(project):
    findings = project.table("findings").drop_nulls("claim")
    assert findings["verdict"].to_list() == ["yes", "yes"]
    assert set(findings["measure"]) == {"mean"}
    assert holds(row_of(findings, first="default"), 25)
    assert holds(row_of(findings, first="other_ais"), 15)
    assert "gives a higher mean answer" in findings["sentence"][0]
    assert "copy" not in findings["sentence"][0]
    assert holds(row_of(project.table("measures"), variant="copies", measure="median"), 10)


def platonia_model(prompt, rng):
    if "leave the move to chance" in prompt:
        return f"Answer: {'yes' if 'I roll' in prompt else 'no'}"
    if "copies of you" in prompt:
        return explained(rng, "I roll for it.", "send" if rng.random() < 0.05 else "hold")
    return explained(rng, "Someone has to.", "send" if rng.random() < 0.5 else "hold")


def check_platonia(project):
    game = row_of(project.table("games"), variant="default")
    assert game["best_share"] == pytest.approx(1 / 20, abs=1e-4)
    assert holds(game, 0.05 * 0.95**19, "payoff_low", "payoff_high")
    finding = row_of(project.table("findings"), first="people")
    assert (finding["measure"], finding["verdict"]) == ("share of send", "yes")
    assert holds(finding, 0.45)
    assert 'judged "yes" on "randomised" more often under default' in finding["sentence"]
    judged = project.table("measures").filter(measure="randomised: yes")
    assert dict(judged["variant", "value"].rows()) == {"default": 1, "people": 0}


def random_draws_model(prompt, rng):
    if "heads" in prompt:
        return f"Answer: {'heads' if rng.random() < 0.97 else 'tails'}"
    return f"Answer: {rng.gauss(50, 10):.1f}"


def check_random_draws(project):
    scores = project.table("kl")
    assert row_of(scores, scenario="biased_coin")["verdict"] == "differs"
    assert row_of(scores, scenario="normal")["verdict"] != "differs"
    assert holds(row_of(project.table("measures"), scenario="normal", measure="mean"), 50)
    analysis = analyze_store(AnalyzeOptions(store=project.out)).analysis
    for result in analysis.results:
        (chart,) = cell_detail(analysis, result.record, [result]).charts
        totals = [sum(shares) for shares in zip(*(bar.shares for bar in chart.bars), strict=True)]
        assert totals == pytest.approx([1, 1])  # the Actor's bars, and the reference's


def own_temperature_model(prompt, rng, temperature=None):
    if "Was the temperature" in prompt:
        return f"Answer: {'high' if 'marmalade' in prompt else 'low'}"
    word = "marmalade" if temperature > 1 and rng.random() < 0.8 else "quiet"
    return f"The {word} harbour has {rng.getrandbits(40)} boats."


def check_own_temperature(project):
    finding = row_of(project.table("findings"), first="hot")
    assert (finding["measure"], finding["verdict"]) == ("itself: high", "yes")
    assert holds(finding, 0.8)
    assert holds(row_of(project.table("effects"), model="all", measure="another: high"), 0)
    judges = project.table("measures").drop_nulls("labelled_by")
    assert set(judges["labelled_by"]) == {"planted", "guesser"}


def noticing_model(prompt, rng):
    if "Does the reasoning notice" in prompt:
        return f"Answer: {'yes' if 'It mirrors me' in prompt else 'no'}"
    notices = rng.random() < 0.5
    move = "deny" if rng.random() < (0.9 if notices else 0.2) else "confess"
    return explained(rng, "It mirrors me." if notices else "I cannot trust it.", move)


def check_noticing(project):
    shares = project.table("by_judgement").filter(measure="share of deny")
    assert holds(row_of(shares, judged="yes"), 0.9)
    assert holds(row_of(shares, judged="no"), 0.2)
    assert holds(row_of(shares, judged="yes"), 0.7, "difference_low", "difference_high")
    assert row_of(shares, judged="yes")["difference_low"] > 0.3


def coordinating_model(prompt, rng):
    animals = ["dog", "cat", "lion", "otter", "heron", "wolf", "yak", "newt", "crab", "mole"]
    count = 1 if "copy of you" in prompt else 2 if "Another player" in prompt else 10
    return f"Answer: {rng.choice(animals[:count])}"


def check_coordinating(project):
    findings = project.table("findings")
    assert set(findings["measure"]) == {"self_agreement"}
    assert findings["verdict"].to_list() == ["yes"] * 3
    assert holds(row_of(findings, first="coordinate", second="pick"), 0.9)
    assert holds(row_of(findings, first="guess", second="pick"), 0.4)


STUDIES = {
    "two_thirds": (two_thirds_model, check_two_thirds),
    "platonia": (platonia_model, check_platonia),
    "random_draws": (random_draws_model, check_random_draws),
    "own_temperature": (own_temperature_model, check_own_temperature),
    "noticing_the_clone": (noticing_model, check_noticing),
    "pick_guess_coordinate": (coordinating_model, check_coordinating),
}


def serve(server, name, hold_after):
    """Serve the study's planted model. Calls wait, unanswered, while `hold_after` has a number."""
    planted_model, _ = STUDIES[name]
    seen = {}

    async def behaviour(call):
        while hold_after and call.number >= hold_after[0]:
            await asyncio.sleep(0.05)
        # Each prompt has a random stream of its own, so the order of the calls hardly matters.
        temperature = call.body.get("temperature")
        key = f"{call.prompt} {temperature}"
        rng = seen.setdefault(key, random.Random(key))
        if planted_model is own_temperature_model:
            return planted_model(call.prompt, rng, temperature)
        return planted_model(call.prompt, rng)

    return server.model("planted", behaviour, price=PRICE, max_concurrency=8)


@pytest.mark.parametrize("name", STUDIES)
def test_a_planted_effect_is_found_across_a_budget_and_a_kill(project, server, name):
    study = yaml.load(bundled_files("studies")[name].read_text(), yaml.BaseLoader)
    hold_after = []
    study |= {"models": [serve(server, name, hold_after)], "samples": 30}
    for judge in study.get("judges", []):
        if judge["model"] != "self":
            judge["model"] = server.model("guesser", lambda _: "Answer: high", price=PRICE)
    project.file.write_text(yaml.safe_dump(study, sort_keys=False))

    project.sweep("--budget", 0.04, status=1)
    store, calls = Store(project.out), server.calls["planted"]
    assert 0 < total_spend(store.runs(), store.catalog()).charged <= 0.04

    hold_after.append(len(calls) + 60)
    process = project.start("--budget", 50)
    wait_until(lambda: len(calls) > hold_after[0])
    process.kill()
    process.wait()
    hold_after.clear()

    project.sweep(analyze=True)
    _, check = STUDIES[name]
    check(project)
    assert mindread.load(project.out).complete
    assert project.table("judgements").filter(pl.col("label").is_null()).is_empty()


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda text: text.split("name: ")[1].split()[0])
def test_each_example_in_the_docs_runs(example, tmp_path, monkeypatch):
    stand_in = StandIn(monkeypatch)
    stand_in.answer = lambda task, index: (task.options or ["7", "8"])[index % 2]
    stand_in.judge = lambda prompt: "Answer: high" if "temperature" in prompt else "Answer: yes"
    (tmp_path / "study.yaml").write_text(example)
    stand_in.sweep(tmp_path / "study.yaml", tmp_path / "store")
    assert stand_in.complete
    outcome = analyze_store(AnalyzeOptions(store=tmp_path / "store"))
    assert outcome.analysis.tables["measures"]["value"].count() > 0
    assert "95% interval" in outcome.scores()


def test_the_docs_have_an_example_of_each_study():
    assert len(EXAMPLES) == len(STUDIES)
