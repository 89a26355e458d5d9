"""The values that a study's `min_effect` takes, and the mistakes that it refuses."""

import re

import pytest

from pipeline.analysis.measures import FIT_RATE, KL_EXCESS, MATCH_RATE
from pipeline.errors import InputError
from pipeline.study.file.for_import import load_study_for_import
from pipeline.study.file.load import load_study

STUDY = """\
samples: 4
models: [qwen3-8b]
scenarios: [grid, dilemma_clone]
min_effect: VALUE
"""


@pytest.fixture(params=["sweep", "import"])
def read_min_effect(request, tmp_path):
    """Return a function that reads the typed value as a sweep does, or as an import does."""

    def read(typed, study=STUDY):
        path = tmp_path / "study.yaml"
        path.write_text(study.replace("VALUE", typed))
        if request.param == "import":
            return load_study_for_import(path).min_effect
        return load_study(path).study.min_effect

    return read


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("", {}),
        ("{overlap: null}", {}),
        ("{overlap: 0.03, kl: 2, fit: 0}", {"overlap": 0.03, "kl": 2, "fit": 0}),
        ("{match_rate: 5%, share of deny: 0.5 %}", {"match_rate": 0.05, "share of deny": 0.005}),
    ],
)
def test_it_holds_only_what_was_set(read_min_effect, typed, expected):
    assert read_min_effect(typed) == expected


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("0.05", "line 4: min_effect: expected a number for each measure, such as {overlap: 0.05}"),
        ("[overlap]", "expected a number for each measure"),
        ("\n  fit: 0\n  overlpa: 0.1", "line 6: min_effect.overlpa: no finding rests on this"),
        ("{Overlap: 0.1}", "did you mean `overlap`?"),
        ("{utility: 0.1}", "choose from overlap, kl, hit_rate"),
        (
            "{share of denny: 0.1}",
            "no scenario has the option `denny`; did you mean `share of deny`?",
        ),
        ("{overlap: 5}", "min_effect.overlap: a share must be under 1; for 5 points write 0.05"),
        ("{share of deny: 1}", "a share must be under 1"),
        ("{fit: 100%}", "a share must be under 1"),
        ("{kl: 5%}", "it is in nats, not percent"),
        ("{overlap: 0,05}", "write a decimal point"),
        ("\n  overlap: 0,05", "expected a number of 0 or more such as 0.05, not '0,05'"),
        ("{kl: -0.1}", "expected a number of 0 or more"),
        ("{kl: inf}", "expected a number of 0 or more"),
        ("{kl: nan}", "expected a number of 0 or more"),
        ("{kl: true}", "expected a number of 0 or more"),
        ("{kl: [1]}", "expected a number of 0 or more"),
    ],
)
def test_a_mistake_names_the_cause_and_the_fix(read_min_effect, typed, message):
    with pytest.raises(InputError, match=rf"study\.yaml.*{re.escape(message)}"):
        read_min_effect(typed)


def test_a_share_needs_a_scenario_with_that_option(read_min_effect):
    with pytest.raises(
        InputError, match="no scenario has the option `deny`; remove it, or list that option"
    ):
        read_min_effect("{share of deny: 0.1}", STUDY.replace(", dilemma_clone", ""))


def test_its_keys_are_named_as_in_the_effects_table():
    names = [measure.effect_name for measure in (KL_EXCESS, MATCH_RATE, FIT_RATE)]
    given = dict.fromkeys([*names, "share of deny", "mean", "self_agreement"], 0.1)
    study = {"samples": 4, "models": ["qwen3-8b"], "scenarios": ["dilemma_clone"]}
    assert load_study(study | {"min_effect": given}).study.min_effect == given
