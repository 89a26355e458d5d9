"""The copy of its study that a store keeps, and sweeps that run from it."""

from pipeline.analysis.tables import analyse
from pipeline.study.file.load import LoadOptions, load_study
from pipeline.study.plan.planner import make_plan
from pipeline.study.reconcile.phases import reconcile
from storage.reader import Store
from tests.support.study_edits import CLAIM, SHADE, hosted_model, with_wordings
from tests.support.sweeps import COLOUR


def test_a_sweep_of_the_store_draws_nothing_that_is_retired(editor):
    editor.sweep(scenarios=[with_wordings(0, 1), SHADE])
    editor.sweep(scenarios=[with_wordings(1)])
    before = len(editor.stand_in.purchases)
    editor.stand_in.sweep(editor.out, editor.out, samples=5, wordings=8)
    assert len(editor.stand_in.purchases) == before + 2


def test_batch_holds_for_one_sweep(editor):
    reconciled = reconcile(
        make_plan(load_study(editor.write(), editor.out, LoadOptions(batch=True))),
        Store(editor.out),
    )
    assert reconciled.plan.cells[0].is_batched
    assert "batch" not in reconciled.study.entries["model"]["a"]


def test_a_stores_study_takes_its_budget_and_contrasts_into_a_new_store(editor):
    model = hosted_model("a") | {"price": {"input": 1, "output": 1}}
    editor.sweep(models=[model], scenarios=[COLOUR, SHADE], contrasts=[CLAIM], budget_usd=5)
    new = editor.folder / "new"
    editor.stand_in.sweep(editor.out, new)
    assert Store(new).catalog().budget_usd == 5
    assert analyse(Store(new)).tables["findings"]["claim"].to_list() == [CLAIM["claim"]]
