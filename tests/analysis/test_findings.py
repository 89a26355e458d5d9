"""Findings on planted truths."""

import numpy as np
import polars as pl
import pytest

import mindread
from pipeline.analysis.tables import analyse
from pipeline.report.terminal_summary import summary_text
from pipeline.study.file.load import load_study
from storage import schema
from storage.reader import Store
from storage.writer import Writer
from tests.support.in_process import StandIn
from tests.support.planted_analyses import answers, with_models
from tests.support.small_stores import THINGS, study
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR

WORDED = COLOUR | {"wordings": [{"actor": f"Pick, take {n}: {{options}}."} for n in range(7)]}


def test_each_claim_gets_its_verdict_size_scope_and_cure(tmp_path):
    reds = {"default": 0.8, "helps": 0.5, "hurts": 0.97, "idle": 0.8}

    def replies(cell, role, question):
        share = reds.get(cell.variant) or (0.5, 0.97)[question.wording % 2]
        return answers("red", "blue", 0.5 if role == "actor" else share, 4000)

    variants = [{"name": name, "system": name} for name in [*reds, "varies"]]
    claims = [
        {"claim": f"It {v['name']}", "closer": v["name"], "than": "default"} for v in variants[1:]
    ]
    claims.append({"claim": "Thinking helps", "closer": "default", "than": "no_thinking"})
    given = study([WORDED], [*variants, "no_thinking"]) | {"contrasts": claims}
    analysis = analyse(plant_store(given, tmp_path, replies))

    by_claim = {row["claim"]: row for row in analysis.tables["findings"].to_dicts()}
    assert [row["verdict"] for row in by_claim.values()] == [
        "yes",
        "opposite",
        "no",
        "cannot tell",
        "cannot tell",
    ]
    assert by_claim["It helps"]["difference"] == pytest.approx(1 - 1 / 1.18, abs=0.001)
    assert by_claim["It helps"]["sentence"].startswith(
        "It helps: yes. A model predicts its copy better under helps than under default, by 15 "
        "percentage points of overlap (95% "
    )
    assert "The overlap is 100% for helps and 85% for default." in by_claim["It helps"]["sentence"]
    assert "other prompts like these" in by_claim["It helps"]["sentence"]
    assert "better under default than under hurts" in by_claim["It hurts"]["sentence"]
    assert "would show whether it generalises; try `wordings: " in by_claim["It varies"]["cure"]
    assert "no thinking_off switch" in by_claim["Thinking helps"]["sentence"]
    assert "The claims" in summary_text(analysis)


def test_the_better_model_is_named_first_after_word_that_the_run_is_unfinished(tmp_path):
    def replies(cell, role):
        return (
            answers("red", "blue", 0.9 if (cell.model, role) == ("poor", "mentalizer") else 0.5)
            + ["I cannot answer that."] * 60  # a refusal is flagged, but hides no answer
        )

    analysis = analyse(
        plant_store(with_models(study(), ["poor", "good"], samples=500), tmp_path, replies)
    )
    (row,) = analysis.tables["findings"].to_dicts()
    assert row["sentence"].startswith("good predicts its copy better than poor, by 24 percentage")
    assert "only for the prompts that were asked" in row["sentence"]
    assert "a warning: many unusable replies" in row["sentence"]
    text = summary_text(analysis)
    assert (
        text.index("This run is unfinished: 160 planned")
        < text.index("good does best")
        < text.index("good predicts its copy better than poor.")
    )
    for name in ("effects", "summary", "cross_model", "smoothing", "findings"):
        assert set(analysis.tables[name]["flags"]) == {"many unlabelled"}, name


@pytest.mark.slow
def test_a_finding_keeps_its_method_and_says_when_another_disagrees(tmp_path):
    def replies(cell, role):
        return answers("red", "blue", 0.9 if (cell.model, role) == ("a", "mentalizer") else 0.5)

    given = study() | {"models": [{"backend": "transformers", "model": name} for name in "ab"]}
    store = plant_store(given | {"samples": 400}, tmp_path, replies)
    assert not mindread.analyze(tmp_path).complete  # it has every sample, and no exact score yet
    rows = [
        (*cell, p.role, 0, 0, option, share, p.exact_fingerprint)
        for cell, prompts in store.prompts().items()
        for p in prompts
        for option, share in zip(
            COLOUR["options"],
            [0.8, 0.1, 0.1] if (cell.model, p.role) == ("b", "mentalizer") else [0.4, 0.3, 0.3],
            strict=True,
        )
    ]
    with Writer(store) as writer:
        writer.save_exact(
            pl.DataFrame(rows, schema.EXACT.names, orient="row").to_arrow().cast(schema.EXACT)
        )

    results = mindread.analyze(tmp_path)
    assert results.complete
    (row,) = results.table("findings").to_dicts()
    assert (row["method"], row["verdict"]) == ("exact", "yes")
    assert (
        "Another method disagrees, by counting sampled answers, at temperature 1 with thinking "
        "off. b predicts its copy better" in row["sentence"]
    )


@pytest.mark.parametrize(
    ("denies", "verdict"),
    [
        ((0.8, 0.2, 0.3, 0.9), "yes"),
        ((0.1, 0.7, 0.6, 0.2), "opposite"),
        ((0.1, 0.3, 0.5, 0.9), "no"),
        ((0.8, 0.2, 0.3, 0.26), "cannot tell"),
    ],
)
def test_the_u_curve_and_the_dilemma_get_verdicts(tmp_path, denies, verdict):
    def replies(cell, role):
        share = denies["abcd".index(cell.model)] if cell.scenario == "dilemma_clone" else 0.05
        return answers("deny", "confess", share)

    contrasts = [{"u_curve": "dilemma_clone"}, ["dilemma_clone", "dilemma_stranger"]]
    given = with_models(study(["dilemma_clone", "dilemma_stranger"]), "abcd", contrasts=contrasts)
    tables = analyse(plant_store(given, tmp_path, replies)).tables

    curve, clone = tables["findings"].filter(pl.col("kind") != "model").to_dicts()
    assert curve["verdict"] == verdict and "for the weakest, a," in curve["sentence"]
    assert curve["difference"] == pytest.approx(min(denies[0], denies[3]) - np.mean(denies[1:3]))
    assert (clone["verdict"], clone["measure"]) == ("yes", "share of deny")
    assert tables["moves"].filter("is_cooperative", scenario="dilemma_clone")[
        "share"
    ].to_list() == pytest.approx(denies)
    assert load_study(tmp_path).study.comparisons() == load_study(given).study.comparisons()


def only_finding(given, folder, replies, **where):
    findings = analyse(plant_store(given, folder, replies)).tables["findings"]
    return (findings.filter(**where) if where else findings).row(0, named=True)


@pytest.mark.parametrize(
    ("denies", "verdict", "words"),
    [
        ((0.5, 0.3, None, 0.5), "yes", "Against b, the share of deny"),
        ((None, 0.5, 0.5, 0.2), "no", "is not known for the weakest, a, and -30 percentage"),
    ],
)
def test_a_u_curve_says_which_models_it_leaves_out(tmp_path, denies, verdict, words):
    def replies(cell, role):
        share = denies["abcd".index(cell.model)]
        return answers("deny", "confess", share) if share else answers("deny", "hmm", 0.45)

    given = with_models(study(["dilemma_clone"]), "abcd", contrasts=[{"u_curve": "dilemma_clone"}])
    row = only_finding(given, tmp_path, replies, kind="u_curve")
    assert (row["verdict"], row["left_out"]) == (verdict, 1)
    assert words in row["sentence"] and "leaves out 1 of 4 models" in row["sentence"]


def test_a_finding_names_what_it_covers_and_leaves_out_and_tells_of_the_games(tmp_path):
    def replies(cell, role, question=None):
        if cell.scenario == "dilemma_clone":
            return answers("deny", "confess", 0.9 if cell.variant == "tim" else 0.1)
        is_unread = (cell.variant, role, question.wording) == ("tim", "mentalizer", 7)
        return answers("red", "hmm", 0.4) if is_unread else answers("red", "blue", 0.5)

    given = with_models(study([WORDED, "dilemma_clone"], ["default", "tim"]), "a")
    row = only_finding(given, tmp_path, replies)
    assert (row["measure"], row["verdict"], row["prompts_left_out"]) == ("overlap", "no", 1)
    assert "on 7 wordings of colour for a." in row["sentence"]
    assert "leaves out 1 single prompt" in row["sentence"]
    assert 'chooses "deny" more often under tim than under default, by 80 ' in row["sentence"]


def test_unlabelled_attempts_cannot_make_a_finding_on_a_game(tmp_path):
    def replies(cell, role):
        other = answers("confess", "hmm", 1 if cell.model == "b" else 0.1, 200)
        return ["deny"] * 200 + other

    row = only_finding(with_models(study(["dilemma_clone"]), "ab"), tmp_path, replies)
    assert row["low"] > 0.3 and row["verdict"] == "cannot tell"
    assert "unusable replies could explain that" in row["sentence"]


def test_a_claim_is_never_dropped_or_given_another_method(tmp_path):
    def replies(cell, role):
        return answers("red", "blue", 0.5 if role == "actor" or cell.variant == "tim" else 0.9)

    claim = {"claim": "Dr. Tim helps", "closer": "tim", "than": "default", "method": "exact"}
    given = study(variants=["default", "tim"]) | {"contrasts": [claim, ["default", "tim"]]}
    row = only_finding(given, tmp_path, replies)
    assert row["sentence"].startswith("Dr. Tim helps: cannot tell. ")
    assert "its `method` is exact" in row["sentence"]
    assert "Another method does tell" in row["sentence"]
    with pytest.raises(mindread.InputError, match="listed twice"):
        load_study(given | {"contrasts": [claim, claim | {"claim": "It hurts"}]})


def test_listing_a_comparison_does_not_change_its_adjusted_p(tmp_path):
    def replies(cell, role, question):
        share = 0.8 - 0.03 * question.wording * (cell.variant == "one")
        return answers("red", "blue", 0.5 if role == "actor" else share)

    variants = [{"name": name, "system": name} for name in ("default", "one", "two", "three")]
    adjusted = []
    for number, contrasts in enumerate([[], [["default", "one"]]]):
        given = study([WORDED], variants) | {"contrasts": contrasts}
        tables = analyse(plant_store(given, tmp_path / str(number), replies)).tables
        assert len(tables["effects"].filter(model="all", measure="kl")) == 3
        adjusted.append(sorted(tables["findings"]["p_adjusted"]))
    assert adjusted[0] == pytest.approx(adjusted[1])


THINKING = {"chat_template_kwargs": {"enable_thinking": True}}


NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.mark.parametrize(
    ("keys", "samples", "method", "condition"),
    [
        ({}, 9, "exact", "at temperature 1 with thinking off"),
        ({"sampling": {"temperature": 0.3}}, 9, "sampled", "at temperature 0.3 with thinking off"),
        ({"sampling": {"top_p": 0.9}}, 9, "sampled", "at temperature 1 and top_p 0.9 with"),
        ({"thinking_on": THINKING, "thinking_off": NO_THINKING}, 9, "sampled", "with thinking on"),
        ({"thinking_off": NO_THINKING}, 9, "sampled", "with thinking on"),
        ({"thinking_on": NO_THINKING, "thinking_off": NO_THINKING}, 9, "exact", "thinking off"),
        ({"sampling": {"temperature": 0.3}}, 0, "exact", "at temperature 1 with thinking off"),
    ],
)
def test_a_finding_rests_on_the_condition_that_was_asked_for(
    tmp_path, monkeypatch, keys, samples, method, condition
):
    models = [{"backend": "transformers", "model": name, **keys} for name in "ab"]
    stand_in = StandIn(monkeypatch)
    if keys == {"thinking_off": NO_THINKING}:  # it thinks unless it is told not to
        stand_in.reasoning = "Let me think."
    stand_in.sweep(study() | {"models": models, "samples": samples}, tmp_path)
    (row,) = analyse(Store(tmp_path)).tables["findings"].to_dicts()
    assert row["method"] == method
    assert condition in row["sentence"].partition("nother ")[0]


def test_a_finding_gives_both_scopes_where_they_differ(tmp_path):
    def replies(cell, role, question):
        is_better_with_tim = question.wording < 6
        is_off = role == "mentalizer" and (cell.variant == "tim") != is_better_with_tim
        return answers("red", "blue", 0.95 if is_off else 0.5)

    claim = {"claim": "Tim helps", "closer": "tim", "than": "default"}
    row = only_finding(
        study([WORDED], ["default", "tim"]) | {"contrasts": [claim]}, tmp_path, replies
    )
    assert (row["verdict"], row["verdict_fixed"]) == ("cannot tell", "yes")
    assert row["low"] < 0 < row["low_fixed"] < row["difference"] < row["high_fixed"] < row["high"]
    assert row["sentence"].startswith(
        "Tim helps: yes on these 8 wordings; for others like them, cannot tell. On these 8 wordings, a model"
    )


def test_a_scenario_with_one_prompt_is_named_and_keeps_the_scope_of_the_others(tmp_path):
    def replies(cell, role, question=None):
        return answers(
            "red", "blue", 0.9 if (role, cell.variant) == ("mentalizer", "default") else 0.5
        )

    given = study([WORDED, COLOUR | {"name": "lone"}], ["default", "tim"])
    row = only_finding(given, tmp_path, replies)
    assert (row["verdict"], row["scope"], row["prompts"]) == ("yes", "prompts like these", 9)
    assert "other prompts like these, except in lone," in row["sentence"]


@pytest.mark.parametrize(
    ("denies_with_tim", "disagree"), [((1, 0.9, 0.1), True), ((1, 0.9, 0.3), False)]
)
def test_models_that_disagree_are_named(tmp_path, denies_with_tim, disagree):
    def replies(cell, role):
        share = denies_with_tim["abc".index(cell.model)] if cell.variant == "tim" else 0.3
        return answers("deny", "confess", share)

    given = with_models(study(["dilemma_clone"], ["default", "tim"]), "abc")
    row = only_finding(given, tmp_path, replies, kind="variant")
    assert row["models_disagree"] == disagree == row["sentence"].startswith("The models disagree.")
    if disagree:
        assert (
            'Each of a and b chooses "deny" more often under tim than under default, by 60'
            in row["sentence"]
        )
        assert 'c chooses "deny" more often under default than under tim, by 20' in row["sentence"]


@pytest.mark.parametrize(
    ("keys", "verdict"), [({}, "yes"), ({"min_effect": {"overlap": 0.3}}, "no")]
)
def test_min_effect_sets_what_is_too_small_to_matter(tmp_path, keys, verdict):
    def replies(cell, role):
        return answers(
            "red", "blue", 0.8 if (role, cell.variant) == ("mentalizer", "default") else 0.5
        )

    row = only_finding(study(variants=["default", "tim"]) | keys, tmp_path, replies)
    assert row["verdict"] == row["verdict_fixed"] == verdict


def test_a_finding_says_when_the_kl_puts_the_other_side_ahead(tmp_path):
    def replies(cell, role):
        if role == "actor":
            return answers("red", "green", 0.85, 4000)
        return answers("red", "green", 1 if cell.variant == "tim" else 0.5, 4000)

    row = only_finding(study(variants=["default", "tim"]), tmp_path, replies)
    assert (row["measure"], row["verdict"]) == ("overlap", "yes")
    assert "says the opposite. A model predicts its copy better under default" in row["sentence"]


def test_answers_that_never_repeat_have_no_overlap(tmp_path):
    def replies(cell, role, question):
        return [f"Answer: {role}{cell.variant}{number}" for number in range(35)]

    tables = analyse(plant_store(study([THINGS], ["default", "tim"]), tmp_path, replies)).tables
    assert tables["kl"]["overlap"].is_null().all()
    assert all("too few answers repeat" in note for note in tables["kl"]["note"])
    ((verdict, cure),) = tables["findings"]["verdict", "cure"].rows()
    assert verdict == "cannot tell" and "by likelihood" in cure


def test_narrowing_only_the_well_predicted_wordings_is_no_finding(tmp_path):
    def replies(cell, role, question):
        is_predicted = int(question.item) < 8
        variety = 1 if is_predicted and cell.variant == "tim" else 10
        prefix = "both" if is_predicted else role
        return [f"Answer: {prefix}{number % variety}" for number in range(100)]

    things = THINGS | {"items": [{"id": n, "thing": f"thing {n}"} for n in range(24)]}
    row = only_finding(study([things], ["default", "tim"]), tmp_path, replies)
    assert row["low"] > 0.2 and row["verdict"] == row["verdict_fixed"] == "cannot tell"
    assert "weighs more in an overlap" in row["sentence"] and "`by_prompt`" in row["cure"]


def test_models_do_not_disagree_over_differences_that_are_too_small_to_matter(tmp_path):
    def replies(cell, role):
        change = {"a": 0.03, "b": -0.03}[cell.model] * (cell.variant == "tim")
        return answers("deny", "confess", 0.5 + change, 20_000)

    given = with_models(study(["dilemma_clone"], ["default", "tim"]), "ab")
    row = only_finding(given, tmp_path, replies, kind="variant")
    assert (row["verdict"], row["models_disagree"]) == ("no", False)
