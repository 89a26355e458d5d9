"""The tables describe the study as it stands, whatever was edited between sweeps."""

import itertools
import re
import shutil
import tracemalloc

import polars as pl
import pytest
import yaml

import mindread
from mindread import InputError
from pipeline.analysis.tables import analyse
from pipeline.operations import results
from pipeline.report.forecast import forecast_lines
from pipeline.report.status import status_text
from pipeline.sampling.children import release_children
from pipeline.sampling.queue import plan_minus_store
from pipeline.study import parents
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from pipeline.study.reconcile.phases import reconcile
from storage.reader import Store
from tests.support.in_process import StandIn
from tests.support.server import planted
from tests.support.small_stores import THINGS, files_of
from tests.support.sweeps import COLOUR

SHADE = COLOUR | {"name": "shade", "actor": "Take one of: {options}."}
WORDINGS = [{"actor": f"Way {number}: pick one of {{options}}."} for number in range(4)]
TOLD = {"name": "told", "mentalizer": "Your clone said {actor_answer}. And you?"}
ABOUT_B = {"name": "about_b", "target": "b"}


def hosted(name):
    return {"backend": "openai", "model": name, "base_url": "http://127.0.0.1:9/v1"}


def local(name, **keys):
    return {"backend": "transformers", "model": "weights", "name": name, **keys}


def worded(*numbers, scenario=COLOUR):
    first, *others = (WORDINGS[number] for number in numbers)
    return scenario | first | {"wordings": others}


class Lab:
    def __init__(self, folder, stand_in):
        self.folder, self.out, self.stand_in = folder, folder / "store", stand_in

    def write(self, file="study.yaml", **keys):
        study = {"samples": 4, "models": [hosted("a")], "scenarios": [COLOUR]} | keys
        (self.folder / file).write_text(yaml.safe_dump(study))
        return self.folder / file

    def sweep(self, file="study.yaml", only=None, **keys):
        """Return how many samples were bought. `said` is then what the sweep said."""
        before = len(self.stand_in.purchases)
        self.said = self.stand_in.sweep(self.write(file, **keys), self.out, **only or {})
        return len(self.stand_in.purchases) - before

    def table(self, name, include_retired=False):
        return analyse(Store(self.out), include_retired=include_retired).tables[name]

    def rows(self, name, *columns, include_retired=False):
        return sorted(self.table(name, include_retired).select(columns).rows())

    def correct(self, *rows):
        sheet = pl.DataFrame(rows, ["scenario", "text", "label"], orient="row")
        sheet.write_csv(self.out / "corrections.csv")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return Lab(tmp_path, StandIn(monkeypatch))


def test_deleted_entries_leave_every_table_and_come_back_for_nothing(lab):
    whole = {
        "models": [hosted("a"), local("b")],
        "scenarios": [COLOUR, SHADE],
        "variants": ["default", "tim", "immediate"],
        "contrasts": [{"claim": "Shades are easier", "closer": "shade", "than": "colour"}],
    }
    lab.sweep(**whole)
    before, scores = analyse(Store(lab.out)).tables, lab.stand_in.scores_made

    assert lab.sweep() == 0
    assert len(re.findall("no longer lists them: 9 cells .*, 1 contrast", lab.said)) == 1
    assert "Their 72 samples stay in the store" in lab.said
    assert "Their 72 samples stay in the store" in status_text(Store(lab.out))
    tables = mindread.analyze(lab.out)
    assert tables.complete
    for name in [*before, "labels", "distributions"]:
        assert not re.search(r"shade|\btim\b|immediate|\bb\b", tables.table(name).write_csv()), name
    assert set(mindread.show(lab.out)["scenario"]) == {"colour"}
    assert len(mindread.show(lab.out, scenarios="shade")) == 40
    assert mindread.analyze(lab.out, all=True).table("findings").equals(before["findings"])

    assert (lab.sweep(**whole), lab.stand_in.scores_made) == (0, scores)
    assert "no longer lists" not in lab.said
    assert all(table.equals(before[name]) for name, table in analyse(Store(lab.out)).tables.items())


def test_a_deleted_contrast_leaves_the_findings(lab):
    lab.sweep(scenarios=[COLOUR, SHADE], contrasts=[["shade", "colour"]])
    lab.sweep(scenarios=[COLOUR, SHADE])
    assert lab.table("findings").is_empty() and lab.table("effects").is_empty()


@pytest.mark.parametrize("samples", [0, 4])
@pytest.mark.parametrize(
    "less",
    [{"only": {"models": "a"}}, {"only": {"wordings": 1}}, {"wordings": None}, {"samples": 0}],
)
def test_a_filter_or_a_lower_number_retires_nothing(lab, samples, less):
    study = {"models": [local("a"), local("b")], "scenarios": ["hider_listed", "password_exact"]}
    study |= {"wordings": 3, "samples": samples, "lines": 5}
    lab.sweep(**study)
    columns = ("model", "scenario", "wording", "method", "kl")
    before = lab.table("by_prompt").select(columns)
    assert lab.sweep(**study | less) == 0
    assert lab.table("by_prompt").select(columns).equals(before)
    assert "no longer lists" not in lab.said and mindread.analyze(lab.out).complete


def test_a_store_of_scores_alone_is_protected_too(lab):
    study = {"samples": 0, "models": [local("a"), local("b")]}
    lab.sweep(**study)
    edited = study | {"scenarios": [COLOUR | {"actor": "Now pick from {options}."}]}
    lab.sweep(only={"models": "a"}, **edited)
    assert lab.table("findings").is_empty()  # b's scores are of the old prompt
    lab.sweep(**edited)
    assert lab.rows("findings", "verdict", "difference") == [("no", 0.0)]

    prefixed = edited | {"scenarios": [edited["scenarios"][0] | {"answer_prefix": "I pick"}]}
    lab.sweep(only={"models": "a"}, **prefixed)
    assert lab.table("kl").filter(method="exact")["model"].to_list() == ["a"]
    with pytest.raises(InputError, match="model b: dtype was unset"):
        lab.sweep(
            only={"models": "a"}, **prefixed | {"models": [local("a"), local("b", dtype="float16")]}
        )
    lab.sweep("other.yaml", samples=0, models=[local("c")], scenarios=[SHADE])
    assert lab.table("kl").filter(method="exact")["model"].to_list() == ["a", "c"]


def test_a_corrected_item_replaces_its_typo(lab):
    lab.sweep(scenarios=[THINGS])
    fixed = THINGS | {"items": [{"thing": "fish"}, {"thing": "city"}, {"thing": "river"}]}
    assert lab.sweep(scenarios=[fixed]) == 8
    assert lab.rows("by_prompt", "item", "n_actor") == [("city", 4), ("fish", 4), ("river", 4)]
    assert len(lab.table("by_prompt", include_retired=True)) == 4


@pytest.mark.parametrize("drop_it_first", [False, True])
def test_removing_a_wording_moves_the_later_ones_up(lab, drop_it_first):
    lab.sweep(scenarios=[worded(0, 1, 2, 3)])
    scores = lab.table("by_prompt")["kl"].to_list()
    if drop_it_first:
        mindread.drop(lab.out, wording=2, analyze=False)
    assert lab.sweep(scenarios=[worded(3, 0, 1)]) == 0
    assert lab.rows("by_prompt", "wording", "kl") == [
        (0, scores[3]),
        (1, scores[0]),
        (2, scores[1]),
    ]
    if drop_it_first:
        mindread.restore(lab.out, analyze=False)
    assert len(lab.table("by_prompt")) == 3
    assert lab.rows("by_prompt", "wording", "kl", include_retired=True)[3] == (3, scores[2])


def test_scenarios_are_paired_by_position_in_the_study_as_it_stands(lab):
    study = {"samples": 0, "models": [local("a")], "contrasts": [["shade", "colour"]]}
    lab.sweep(scenarios=[worded(0, 1), worded(0, 1, scenario=SHADE)], **study)
    assert lab.table("effects").filter(measure="kl")["high"].to_list() == [0, 0]
    lab.sweep(scenarios=[worded(0, 1), worded(1, scenario=SHADE)], **study)
    kl = {row[:2]: row[2] for row in lab.rows("by_prompt", "scenario", "wording", "kl")}
    assert kl["shade", 0] == kl["colour", 1]
    assert lab.table("findings")["difference"].item() == pytest.approx(
        kl["shade", 0] - kl["colour", 0]
    )


def test_ids_may_be_added_and_renumbered(lab):
    def numbered(*ids):
        items = [item | {"id": name} for item, name in zip(THINGS["items"], ids, strict=True)]
        return THINGS | {"items": items}

    variants = ["no_clone"]
    lab.sweep(scenarios=[THINGS], variants=variants)
    texts = dict(mindread.show(lab.out)["text", "item"].rows())
    for ids in ("123", "312"):
        assert lab.sweep(scenarios=[numbered(*ids)], variants=variants) == 0
        new_ids = dict(zip(("river", "citty", "fish"), ids, strict=True))
        shown = dict(mindread.show(lab.out)["text", "item"].rows())
        assert shown == {text: new_ids[item] for text, item in texts.items()}


def test_editing_one_role_keeps_the_samples_of_the_other(lab):
    variants = ["default", "memory"]
    lab.sweep(variants=variants)
    bought = lab.sweep(variants=variants, scenarios=[COLOUR | {"mentalizer": "Guess."}])
    assert {purchase.role for purchase in lab.stand_in.purchases[-bought:]} == {"mentalizer"}
    assert lab.rows("kl", "variant", "n_actor", "n_mentalizer")[0] == ("default", 4, 4)
    assert lab.table("kl").filter(variant="memory")["pairs"].item() == 4
    assert lab.sweep(variants=variants) == 0


def test_a_retired_prompt_is_read_by_the_options_that_it_offered(lab):
    lab.sweep()
    lab.sweep(scenarios=[COLOUR | {"options": ["cat", "dog"]}])
    rows = lab.rows("by_prompt", "wording", "valid_actor", include_retired=True)
    assert rows == [(0, 0), (1, 4)]  # the stand-in goes on answering with colours


def test_a_target_is_never_scored_on_another_actor(lab):
    models = [local("a"), local("b")]
    lab.sweep(models=models, variants=["default", ABOUT_B])
    mindread.drop(lab.out, variants="default", analyze=False)
    pirate = {"name": "default", "system": "You are a pirate."}
    lab.sweep("other.yaml", models=models, variants=[pirate])
    assert lab.table("kl").filter(variant="about_b")["kl"].to_list() == [None, None]

    lab.sweep(models=models, variants=[pirate, ABOUT_B])
    assert set(lab.table("kl")["variant"]) == {"default"}
    assert "no variant draws its target's Actor" in lab.said
    assert lab.sweep(models=models, variants=[pirate, {"name": "plain"}, ABOUT_B]) == 16
    assert lab.table("kl").filter(variant="about_b")["kl"].count() == 4


def test_a_target_whose_actor_has_no_exact_scores_is_complete_without_them(lab):
    lab.sweep(models=[local("a"), hosted("b")], variants=["default", ABOUT_B])
    assert mindread.analyze(lab.out).complete


def test_a_child_is_replaced_when_its_parents_label_changes(lab):
    def repeats(task, index):
        said = re.search(r"said (\w+)", task.query.text)
        return said[1] if said else "red"

    lab.stand_in.answer = repeats
    lab.sweep(variants=[TOLD])
    first = mindread.show(lab.out, role="actor")["text"][0]
    lab.correct(("colour", first, "blue"))
    assert lab.rows("kl", "pairs", "match_rate") == [(3, 1.0)]
    assert not mindread.analyze(lab.out).complete
    planned = forecast_lines(
        make_plan(load_study(lab.folder / "study.yaml", lab.out)), Store(lab.out)
    )
    assert "1 of 8 samples missing" in "".join(planned)

    assert lab.sweep(variants=[TOLD]) == 1
    assert "1 sample whose prompt showed an Actor's label that has changed" in lab.said
    assert lab.rows("kl", "pairs", "match_rate") == [(4, 1.0)]
    (lab.out / "corrections.csv").unlink()
    assert lab.sweep(variants=[TOLD]) == 0
    assert set(mindread.show(lab.out)["label"]) == {"red"} and mindread.analyze(lab.out).complete


def test_a_child_from_a_batch_records_its_parents_label(alone, batches):
    model = batches.model("m", planted(["red"], ["red"]), batch=True, batch_poll_s=0.05)
    alone.write([model], samples=3, variants=[TOLD])
    alone.sweep()
    assert alone.samples().filter(role="mentalizer")["parent_label"].to_list() == ["red"] * 3


def test_a_cell_stays_while_any_file_lists_it(lab):
    lab.sweep(scenarios=[COLOUR, THINGS])
    fewer = THINGS | {"items": [{"thing": "river"}, {"thing": "tree"}]}
    assert lab.sweep("other.yaml", models=[hosted("a"), hosted("b")], scenarios=[fewer]) == 24
    assert (
        "another study file, study.yaml, lists: 1 cell (a / colour / default), 2 prompts"
        in lab.said
    )
    assert f"mindread drop {lab.out} --study study.yaml" in lab.said

    lab.sweep()
    assert lab.rows("by_prompt", "model", "scenario").count(("a", "things")) == 2
    dropped = mindread.drop(lab.out, study=lab.folder / "other.yaml", analyze=False)
    assert (dropped.replies, lab.rows("kl", "model", "scenario")) == (32, [("a", "colour")])
    mindread.restore(lab.out, analyze=False)
    assert len(lab.table("by_prompt")) == 5
    with pytest.raises(InputError, match=r"did you mean `other\.yaml`"):
        mindread.drop(lab.out, study="othr.yaml")


def test_two_files_never_pool_different_texts_by_accident(lab):
    edited = COLOUR | {"actor": "Now pick from {options}."}
    lab.sweep()
    with pytest.raises(InputError, match=r"(?s)Now pick.*Pick one.*--study study\.yaml"):
        lab.sweep("copy.yaml", scenarios=[edited])

    lab.sweep("copy.yaml", models=[hosted("b")])
    lab.sweep("copy.yaml", models=[hosted("b")], scenarios=[edited])
    assert lab.rows("by_prompt", "model", "wording") == [("a", 1), ("b", 0)]
    assert lab.table("effects").is_empty()
    lab.sweep(scenarios=[edited])
    assert lab.rows("by_prompt", "model", "wording") == [("a", 0), ("b", 0)]


def test_imported_cells_are_never_retired_and_move_with_their_wording(lab):
    lab.sweep(scenarios=[worded(0, 1), SHADE])
    sheet = lab.folder / "poll.csv"
    sheet.write_text("scenario,wording,label\ncolour,0,red\ncolour,1,blue\nshade,0,green\n")
    for _ in range(2):
        mindread.import_file(sheet, lab.out, model="people", role="actor", analyze=False)
        lab.sweep(scenarios=[worded(1, 0)])
        people = mindread.show(lab.out, models="people")["scenario", "wording", "label"].rows()
        assert sorted(people) == [
            ("colour", 0, "blue"),
            ("colour", 1, "red"),
            ("shade", 0, "green"),
        ]


def test_a_merge_follows_the_later_sweep_and_pairs_prompts_by_content(lab):
    lab.sweep(scenarios=[worded(0, 1), SHADE])
    theirs = shutil.copytree(lab.out, lab.folder / "theirs")
    lab.sweep(scenarios=[worded(1, 0)])
    lab.stand_in.sweep(theirs, theirs, samples=6)

    assert mindread.merge(theirs, lab.out, analyze=False).added == 12
    assert lab.rows("by_prompt", "scenario", "n_actor") == [("colour", 6)] * 2
    prompts = mindread.show(lab.out, prompts=True, role="actor", wording=0)
    assert prompts["messages"][0][0]["content"].startswith("Way 1")
    assert lab.sweep(scenarios=[worded(1, 0), SHADE], samples=6) == 0


def test_a_sweep_of_the_store_draws_nothing_that_is_retired(lab):
    lab.sweep(scenarios=[worded(0, 1), SHADE])
    lab.sweep(scenarios=[worded(1)])
    before = len(lab.stand_in.purchases)
    lab.stand_in.sweep(lab.out, lab.out, samples=5, wordings=8)
    assert len(lab.stand_in.purchases) == before + 2


def test_batch_holds_for_one_sweep(lab):
    reconciled = reconcile(make_plan(load_study(lab.write(), lab.out, batch=True)), Store(lab.out))
    assert reconciled.plan.cells[0].is_batched
    assert "batch" not in reconciled.study.entries["model"]["a"]


def test_a_top_up_keeps_its_sampling_fields(project, server):
    model = server.model("m", planted(["red"], ["red"]))
    project.write([model], samples=1)
    project.sweep()
    project.write([model | {"self_hosted": False}], samples=2)
    assert "m keeps the sampling fields" in project.sweep()
    bodies = [call.body for call in server.calls["m"]]
    assert len(bodies) == 4 and all(body["repeat_penalty"] == 1 for body in bodies)


@pytest.mark.parametrize("meanwhile", ["drop", "sweep", "analyze"])
def test_a_slow_analysis_never_replaces_newer_tables(lab, monkeypatch, meanwhile):
    lab.sweep(variants=["default", "tim"])

    calls = itertools.count()

    def slow(*arguments):
        analysis = analyse(*arguments)
        if next(calls) > 0:
            return analysis
        if meanwhile == "drop":
            mindread.drop(lab.out, variants="tim")
        elif meanwhile == "sweep":
            lab.sweep()
        else:
            lab.correct(
                *(("colour", text, "") for text in mindread.show(lab.out, variants="tim")["text"])
            )
            mindread.analyze(lab.out)
        return analysis

    monkeypatch.setattr(results, "analyse", slow)
    assert mindread.analyze(lab.out).table("kl").drop_nulls("kl")["variant"].to_list() == [
        "default"
    ]


def test_a_store_does_not_say_where_its_study_is(lab):
    (lab.folder / "weights").mkdir()
    lab.sweep(models=[local("a")])
    mindread.analyze(lab.out)
    assert not any(bytes(lab.folder) in data for data in files_of(lab.out).values())
    assert (load_study(lab.out).folder / "weights").resolve() == lab.folder / "weights"


def test_a_chained_cell_takes_no_memory_for_samples_that_are_only_planned(lab):
    lab.sweep(variants=[TOLD], only={"samples": 3})
    store = Store(lab.out)
    reconciled = reconcile(
        make_plan(load_study(lab.write(variants=[TOLD], samples=10**8), lab.out)), store
    )
    records = {record.key: record for record in reconciled.catalog.cells}
    samples = store.samples(parents.COLUMNS)
    queue = plan_minus_store(reconciled.plan.cells, records, reconciled.prompts, samples)
    tracemalloc.start()
    release_children(queue, store, reconciled.catalog, reconciled.prompts)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 << 20 and queue.tasks[1].awaited == 10**8 - 3


def test_the_command_retires_and_counts_all(project, server):
    model = server.model("m", planted(["red"], ["blue"]))
    project.write([model], samples=2, scenarios=[COLOUR, SHADE])
    project.sweep()
    project.write([model], samples=2)
    assert project.sweep(analyze=True).count("no longer lists") == 1
    assert project.table("kl")["scenario"].to_list() == ["colour"]
    assert "also count what the study no longer lists" in project.mindread(
        "analyze", project.out, "--all"
    )
    assert project.table("kl")["scenario"].to_list() == ["colour", "shade"]
    assert "also count what the study no longer lists" in (project.out / "report.html").read_text()


CLAIM = {"claim": "Shades are easier", "closer": "shade", "than": "colour"}


def import_rows(lab, text, **fields):
    (sheet := lab.folder / "poll.csv").write_text(text)
    return mindread.import_file(sheet, lab.out, model="people", analyze=False, **fields)


def test_a_second_role_is_not_imported_under_other_numbers(lab):
    lab.sweep(scenarios=[worded(0, 1)])
    import_rows(lab, "wording,label\n0,red\n1,blue\n", scenario="colour", role="actor")
    lab.sweep(scenarios=[worded(1, 0)])
    with pytest.raises(InputError, match="were renumbered after its other role was imported"):
        import_rows(lab, "wording,label\n1,red\n0,blue\n", scenario="colour", role="mentalizer")


def test_an_imported_item_never_takes_another_items_id(lab):
    river, city = {"id": "1", "thing": "river"}, {"id": "2", "thing": "city"}
    lab.sweep(scenarios=[THINGS | {"items": [river, city]}])
    import_rows(lab, "item,label\n1,nile\n2,paris\n", scenario="things", role="actor")
    lab.sweep(scenarios=[THINGS | {"items": [city | {"id": "1"}]}])
    shown = mindread.show(lab.out, models="people")["item", "wording", "label"]
    assert sorted(shown.rows()) == [("1", 0, "paris"), ("1 (former)", 0, "nile")]


def test_a_second_file_cannot_change_what_the_first_ones_contrast_pairs(lab):
    lab.sweep(scenarios=[worded(0, 1), worded(0, scenario=SHADE)], contrasts=[CLAIM])
    with pytest.raises(InputError, match="other texts would be paired"):
        lab.sweep("other.yaml", models=[hosted("b")], scenarios=[worded(1)])
    assert lab.sweep("other.yaml", models=[hosted("b")], scenarios=[worded(0)]) == 8


def test_merging_an_earlier_copy_does_not_list_what_was_deleted_and_dropped(lab):
    lab.sweep(scenarios=[COLOUR, SHADE], contrasts=[CLAIM])
    earlier = shutil.copytree(lab.out, lab.folder / "earlier")
    lab.sweep()
    mindread.drop(lab.out, scenarios="shade", analyze=False)
    lab.sweep()
    assert "Retired" not in lab.said
    mindread.merge(earlier, lab.out, analyze=False)
    assert lab.rows("kl", "scenario") == [("colour",)]


def test_a_stores_study_takes_its_budget_and_contrasts_into_a_new_store(lab):
    model = hosted("a") | {"price": {"input": 1, "output": 1}}
    lab.sweep(models=[model], scenarios=[COLOUR, SHADE], contrasts=[CLAIM], budget_usd=5)
    lab.stand_in.sweep(lab.out, new := lab.folder / "new")
    assert Store(new).catalog().budget_usd == 5
    assert analyse(Store(new)).tables["findings"]["claim"].to_list() == [CLAIM["claim"]]


def test_renaming_a_file_is_no_edit_of_its_budget(lab):
    study = {"models": [hosted("a") | {"price": {"input": 1, "output": 1}}], "budget_usd": 50}
    lab.sweep(only={"budget": 0.5}, **study)
    lab.sweep("renamed.yaml", **study)
    assert Store(lab.out).catalog().budget_usd == 0.5


def test_a_listed_cell_that_waits_for_its_new_text_is_not_called_deleted(lab):
    models = [hosted("a"), hosted("b")]
    lab.sweep(models=models)
    lab.sweep(only={"models": "a"}, models=models, scenarios=[COLOUR | {"actor": "New: {options}"}])
    assert "lists them: 2 prompts in 2 cells" in lab.said
