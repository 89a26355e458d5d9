"""A budget belongs to the store, and a dear sweep needs one."""

import pytest
import yaml

import mindread
from mindread import InputError
from pipeline.backends.model_facts import JOBS
from pipeline.report.forecast import forecast_lines
from pipeline.study.file.load import LoadOptions, load_study
from pipeline.study.plan.planner import make_plan
from storage.reader import Store
from storage.runs import total_spend
from tests.support.in_process import StandIn
from tests.support.server import planted
from tests.support.small_stores import study

# A reply costs $0.10, and could cost $0.20.
PRICED = study(price={"input": 0, "output": 10_000}) | {"sampling": {"max_tokens": 20}}


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Sweeps into one store, and returns its budget and its spend."""
    stand_in, store = StandIn(monkeypatch), Store(tmp_path / "store")

    def run(source, **options):
        stand_in.sweep(source, tmp_path / "store", **options)
        catalog = store.catalog()
        return catalog.budget_usd, round(total_spend(store.runs(), catalog).charged, 2)

    return run


def plan_text(source, out, **options):
    return "\n".join(
        forecast_lines(make_plan(load_study(source, out, LoadOptions(**options))), Store(out))
    )


def test_a_budget_holds_until_another_is_given(sweep, tmp_path):
    assert sweep(PRICED, budget=0.55) == (0.55, 0.4)
    assert sweep(PRICED) == sweep(tmp_path / "store") == (0.55, 0.4)
    assert "The budget of $0.5500 will not do" in plan_text(PRICED, tmp_path / "store")
    assert sweep(PRICED | {"budget_usd": 0.75}) == (0.75, 0.6)
    assert sweep(PRICED) == (0.75, 0.6)  # deleting the key gives no other
    assert sweep(PRICED | {"name": "other"}) == (0.75, 0.6)
    assert sweep(PRICED, budget="none") == (None, 1.2)
    assert sweep(PRICED, samples=7) == (None, 1.4)


def test_the_option_outlasts_a_key_that_is_not_edited(sweep):
    written = PRICED | {"budget_usd": 50}
    assert sweep(written, budget=0.55) == sweep(written) == (0.55, 0.4)
    assert sweep(written | {"budget_usd": 40}) == (40, 1.2)
    sweep(written | {"budget_usd": 40}, budget="None")
    assert sweep(written | {"budget_usd": 40}) == (None, 1.2)


def test_the_stores_budget_needs_a_price_for_a_new_model(sweep):
    sweep(PRICED, budget=5)
    with pytest.raises(InputError, match=r"(?s)add `price.*--budget none"):
        sweep(study(name="free"))


def test_a_drop_a_restore_and_a_merge_leave_the_budget(sweep, tmp_path, monkeypatch):
    out = tmp_path / "store"
    sweep(PRICED, budget=0.55)
    StandIn(monkeypatch).sweep(PRICED, tmp_path / "other", budget=9)
    mindread.drop(out, models="m", analyze=False)
    mindread.restore(out, analyze=False)
    mindread.merge(tmp_path / "other", out, analyze=False)
    mindread.merge([out, tmp_path / "other"], tmp_path / "both", analyze=False)
    assert [Store(path).catalog().budget_usd for path in (out, tmp_path / "both")] == [0.55, 9]


def test_a_sweep_that_could_cost_over_100_dollars_needs_a_budget(sweep, tmp_path):
    with pytest.raises(InputError, match=r"could cost \$100.40.*--budget N.*--budget none"):
        sweep(PRICED, samples=251)
    assert not (tmp_path / "store").exists()
    assert "a sweep will need --budget N" in plan_text(PRICED, tmp_path / "store", samples=251)
    assert sweep(PRICED, samples=249) == (None, 49.8)
    assert sweep(PRICED, samples=251) == (None, 50.2)  # only what is missing counts
    assert sweep(PRICED, samples=600, budget="none") == (None, 120)


@pytest.mark.parametrize("budget", ["-1", "inf", "nan", "a lot", "1,5"])
def test_an_odd_budget_is_refused(budget):
    with pytest.raises(InputError, match="--budget: give an amount"):
        load_study(PRICED, options=LoadOptions(budget=budget))


def test_the_command_exits_2_before_any_call_and_keeps_a_cap(project, server):
    model = server.model("m", planted(["red"], ["red"]), price={"input": 0, "output": 10_000})
    project.write([model], samples=300, sampling={"max_tokens": 20})
    assert "--budget none" in project.sweep(status=2)
    assert server.calls["m"] == [] and not project.out.exists()
    project.sweep("--budget", 0.55, status=1)
    project.sweep(status=1)
    assert len(server.calls["m"]) == 4
    project.sweep("--budget", "none", "--samples", 4)
    assert len(server.calls["m"]) == 8


def test_a_hosted_model_that_is_added_to_the_starter_is_not_cut_short():
    starter = yaml.safe_load((JOBS / "starter.yaml").read_text())
    starter["models"].append("gpt-6-luna")
    caps = {
        c.key.model: c.settings.sampling.get("max_tokens")
        for c in make_plan(load_study(starter)).cells
    }
    assert caps == {"smollm2-135m": 16, "gpt-6-luna": None}


def test_the_plan_guesses_no_more_than_the_cap_and_says_when_that_is_low(tmp_path):
    text = plan_text(PRICED, tmp_path)
    assert "That guesses 20 tokens a reply" in text and "m has `max_tokens: 20`" in text
