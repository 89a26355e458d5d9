"""Samples whose prompts are made from an Actor's replies."""

import re
import tracemalloc

import mindread
from pipeline.report.forecast import forecast_lines
from pipeline.sampling.missing_work import plan_minus_store, release_children
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from pipeline.study.prompts.parents import PARENT_COLUMNS
from pipeline.study.reconcile.phases import reconcile
from storage.reader import Store
from tests.support.server import planted
from tests.support.study_edits import TOLD


def test_a_child_is_replaced_when_its_parents_label_changes(editor):
    def repeats(task, index):
        said = re.search(r"said (\w+)", task.query.text)
        return said[1] if said else "red"

    editor.stand_in.answer = repeats
    editor.sweep(variants=[TOLD])
    first = mindread.show(editor.out, role="actor")["text"][0]
    editor.correct(("colour", first, "blue"))
    assert editor.rows("kl", "pairs", "match_rate") == [(3, 1.0)]
    assert not mindread.analyze(editor.out).complete
    planned = forecast_lines(
        make_plan(load_study(editor.folder / "study.yaml", editor.out)), Store(editor.out)
    )
    assert "1 of 8 samples missing" in "".join(planned)

    assert editor.sweep(variants=[TOLD]) == 1
    assert "1 sample whose prompt showed an Actor's label that has changed" in editor.notices
    assert editor.rows("kl", "pairs", "match_rate") == [(4, 1.0)]
    (editor.out / "corrections.csv").unlink()
    assert editor.sweep(variants=[TOLD]) == 0
    assert (
        set(mindread.show(editor.out)["label"]) == {"red"} and mindread.analyze(editor.out).complete
    )


def test_a_child_from_a_batch_records_its_parents_label(alone, batches):
    model = batches.model("m", planted(["red"], ["red"]), batch=True, batch_poll_s=0.05)
    alone.write([model], samples=3, variants=[TOLD])
    alone.sweep()
    assert alone.samples().filter(role="mentalizer")["parent_label"].to_list() == ["red"] * 3


def test_a_chained_cell_takes_no_memory_for_samples_that_are_only_planned(editor):
    editor.sweep(variants=[TOLD], options={"samples": 3})
    store = Store(editor.out)
    study_file = editor.write(variants=[TOLD], samples=10**8)
    reconciled = reconcile(make_plan(load_study(study_file, editor.out)), store)
    records = {record.key: record for record in reconciled.catalog.cells}
    samples = store.samples(PARENT_COLUMNS)
    queue = plan_minus_store(reconciled.plan.cells, records, reconciled.prompts, samples)
    tracemalloc.start()
    release_children(queue, store, reconciled.catalog, reconciled.prompts)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 << 20 and queue.tasks[1].awaited == 10**8 - 3
