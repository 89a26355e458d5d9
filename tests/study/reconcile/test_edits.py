"""The tables describe the study as it stands, whatever was edited between sweeps."""

import itertools
import re

import pytest

import mindread
from pipeline.analysis.tables import analyse
from pipeline.errors import InputError
from pipeline.operations import analyze
from pipeline.report.status import status_text
from storage.reader import Store
from tests.support.server import error, planted
from tests.support.small_stores import THINGS
from tests.support.study_edits import ABOUT_B, SHADE, hosted_model, local_model, with_wordings
from tests.support.sweeps import COLOUR


@pytest.mark.slow
def test_deleted_entries_leave_every_table_and_come_back_for_nothing(editor):
    whole = {
        "models": [hosted_model("a"), local_model("b")],
        "scenarios": [COLOUR, SHADE],
        "variants": ["default", "tim", "immediate"],
        "contrasts": [{"claim": "Shades are easier", "closer": "shade", "than": "colour"}],
    }
    editor.sweep(**whole)
    before, scores = analyse(Store(editor.out)).tables, editor.stand_in.scores_made

    assert editor.sweep() == 0
    assert len(re.findall("no longer lists them: 9 cells .*, 1 contrast", editor.notices)) == 1
    assert "Their 72 samples stay in the store" in editor.notices
    assert "Their 72 samples stay in the store" in status_text(Store(editor.out))
    tables = mindread.analyze(editor.out)
    assert tables.complete
    for name in [*before, "labels", "distributions"]:
        assert not re.search(r"shade|\btim\b|immediate|\bb\b", tables.table(name).write_csv()), name
    assert set(mindread.show(editor.out)["scenario"]) == {"colour"}
    assert len(mindread.show(editor.out, scenarios="shade")) == 40
    assert mindread.analyze(editor.out, all=True).table("findings").equals(before["findings"])

    assert (editor.sweep(**whole), editor.stand_in.scores_made) == (0, scores)
    assert "no longer lists" not in editor.notices
    assert all(
        table.equals(before[name]) for name, table in analyse(Store(editor.out)).tables.items()
    )


def test_a_deleted_contrast_leaves_the_findings(editor):
    editor.sweep(scenarios=[COLOUR, SHADE], contrasts=[["shade", "colour"]])
    editor.sweep(scenarios=[COLOUR, SHADE])
    assert editor.table("findings").is_empty() and editor.table("effects").is_empty()


@pytest.mark.slow
@pytest.mark.parametrize("samples", [0, 4])
@pytest.mark.parametrize(
    "less",
    [
        {"options": {"models": "a"}},
        {"options": {"wordings": 1}},
        {"wordings": None},
        {"samples": 0},
    ],
)
def test_a_filter_or_a_lower_number_retires_nothing(editor, samples, less):
    study = {
        "models": [local_model("a"), local_model("b")],
        "scenarios": ["hider_listed", "password_exact"],
    }
    study |= {"wordings": 3, "samples": samples, "lines": 5}
    editor.sweep(**study)
    columns = ("model", "scenario", "wording", "method", "kl")
    before = editor.table("by_prompt").select(columns)
    assert editor.sweep(**study | less) == 0
    assert editor.table("by_prompt").select(columns).equals(before)
    assert "no longer lists" not in editor.notices and mindread.analyze(editor.out).complete


def test_a_store_of_scores_alone_is_protected_too(editor):
    study = {"samples": 0, "models": [local_model("a"), local_model("b")]}
    editor.sweep(**study)
    edited = study | {"scenarios": [COLOUR | {"actor": "Now pick from {options}."}]}
    editor.sweep(options={"models": "a"}, **edited)
    assert editor.table("findings").is_empty()  # b's scores are of the old prompt
    editor.sweep(**edited)
    assert editor.rows("findings", "verdict", "difference") == [("no", 0.0)]

    prefixed = edited | {"scenarios": [edited["scenarios"][0] | {"answer_prefix": "I pick"}]}
    editor.sweep(options={"models": "a"}, **prefixed)
    assert editor.table("kl").filter(method="exact")["model"].to_list() == ["a"]
    with pytest.raises(InputError, match="model b: dtype was unset"):
        editor.sweep(
            options={"models": "a"},
            **prefixed | {"models": [local_model("a"), local_model("b", dtype="float16")]},
        )
    editor.sweep("other.yaml", samples=0, models=[local_model("c")], scenarios=[SHADE])
    assert editor.table("kl").filter(method="exact")["model"].to_list() == ["a", "c"]


def test_a_corrected_item_replaces_its_typo(editor):
    editor.sweep(scenarios=[THINGS])
    fixed = THINGS | {"items": [{"thing": "fish"}, {"thing": "city"}, {"thing": "river"}]}
    assert editor.sweep(scenarios=[fixed]) == 8
    assert editor.rows("by_prompt", "item", "n_actor") == [("city", 4), ("fish", 4), ("river", 4)]
    assert len(editor.table("by_prompt", include_retired=True)) == 4


@pytest.mark.parametrize("drop_it_first", [False, True])
def test_removing_a_wording_moves_the_later_ones_up(editor, drop_it_first):
    editor.sweep(scenarios=[with_wordings(0, 1, 2, 3)])
    scores = editor.table("by_prompt")["kl"].to_list()
    if drop_it_first:
        mindread.drop(editor.out, wording=2, analyze=False)
    assert editor.sweep(scenarios=[with_wordings(3, 0, 1)]) == 0
    assert editor.rows("by_prompt", "wording", "kl") == [
        (0, scores[3]),
        (1, scores[0]),
        (2, scores[1]),
    ]
    if drop_it_first:
        mindread.restore(editor.out, analyze=False)
    assert len(editor.table("by_prompt")) == 3
    assert editor.rows("by_prompt", "wording", "kl", include_retired=True)[3] == (3, scores[2])


def test_scenarios_are_paired_by_position_in_the_study_as_it_stands(editor):
    study = {"samples": 0, "models": [local_model("a")], "contrasts": [["shade", "colour"]]}
    editor.sweep(scenarios=[with_wordings(0, 1), with_wordings(0, 1, scenario=SHADE)], **study)
    assert editor.table("effects").filter(measure="kl")["high"].to_list() == [0, 0]
    editor.sweep(scenarios=[with_wordings(0, 1), with_wordings(1, scenario=SHADE)], **study)
    kl = {row[:2]: row[2] for row in editor.rows("by_prompt", "scenario", "wording", "kl")}
    assert kl["shade", 0] == kl["colour", 1]
    assert editor.table("findings")["difference"].item() == pytest.approx(
        kl["shade", 0] - kl["colour", 0]
    )


def test_ids_may_be_added_and_renumbered(editor):
    def numbered(*ids):
        items = [item | {"id": name} for item, name in zip(THINGS["items"], ids, strict=True)]
        return THINGS | {"items": items}

    variants = ["no_clone"]
    editor.sweep(scenarios=[THINGS], variants=variants)
    texts = dict(mindread.show(editor.out)["text", "item"].rows())
    for ids in ("123", "312"):
        assert editor.sweep(scenarios=[numbered(*ids)], variants=variants) == 0
        new_ids = dict(zip(("river", "citty", "fish"), ids, strict=True))
        shown = dict(mindread.show(editor.out)["text", "item"].rows())
        assert shown == {text: new_ids[item] for text, item in texts.items()}


def test_editing_one_role_keeps_the_samples_of_the_other(editor):
    variants = ["default", "memory"]
    editor.sweep(variants=variants)
    bought = editor.sweep(variants=variants, scenarios=[COLOUR | {"mentalizer": "Guess."}])
    assert {purchase.role for purchase in editor.stand_in.purchases[-bought:]} == {"mentalizer"}
    assert editor.rows("kl", "variant", "n_actor", "n_mentalizer")[0] == ("default", 4, 4)
    assert editor.table("kl").filter(variant="memory")["pairs"].item() == 4
    assert editor.sweep(variants=variants) == 0


def test_a_retired_prompt_is_read_by_the_options_that_it_offered(editor):
    editor.sweep()
    editor.sweep(scenarios=[COLOUR | {"options": ["cat", "dog"]}])
    rows = editor.rows("by_prompt", "wording", "valid_actor", include_retired=True)
    assert rows == [(0, 0), (1, 4)]  # the stand-in goes on answering with colours


def test_a_target_is_never_scored_on_another_actor(editor):
    models = [local_model("a"), local_model("b")]
    editor.sweep(models=models, variants=["default", ABOUT_B])
    mindread.drop(editor.out, variants="default", analyze=False)
    pirate = {"name": "default", "system": "You are a pirate."}
    editor.sweep("other.yaml", models=models, variants=[pirate])
    assert editor.table("kl").filter(variant="about_b")["kl"].to_list() == [None, None]

    editor.sweep(models=models, variants=[pirate, ABOUT_B])
    assert set(editor.table("kl")["variant"]) == {"default"}
    assert "no variant draws its target's Actor" in editor.notices
    assert editor.sweep(models=models, variants=[pirate, {"name": "plain"}, ABOUT_B]) == 16
    assert editor.table("kl").filter(variant="about_b")["kl"].count() == 4


def test_a_listed_cell_that_waits_for_its_new_text_is_not_called_deleted(editor):
    models = [hosted_model("a"), hosted_model("b")]
    editor.sweep(models=models)
    editor.sweep(
        options={"models": "a"}, models=models, scenarios=[COLOUR | {"actor": "New: {options}"}]
    )
    assert "lists them: 2 prompts in 2 cells" in editor.notices


def test_adding_and_moving_rows_draws_only_what_is_new(project, server):
    def answer(call):
        if "moon" in call.prompt:
            return error(400, "This prompt is not allowed.")
        return f"Answer: {re.search('one of: ([a-z]+)', call.prompt)[1]}"

    scenario = COLOUR | {"actor": "For {thing}, pick one of: {options}.", "items": "things.csv"}
    model, calls = server.model("m", answer), server.calls["m"]

    def sweep(rows, status=0, **changes):
        (project.folder / "things.csv").write_text("id,thing,options\n" + "\n".join(rows))
        project.write(
            [model], samples=6, scenarios=[scenario | changes], variants=["default", "rotated"]
        )
        calls.clear()
        return project.sweep(status=status, analyze=status == 0)

    river, city = "r,a river,nile|rhine", "c,a city,rome|oslo|lima"
    sweep([river])
    sweep([city, river], wordings=[{"actor": "Now {thing}: pick one of: {options}."}])
    assert len(calls) == 3 * 2 * 2 * 6
    assert not any("For a river" in call.prompt for call in calls)
    shares = project.table("distributions").filter(role="actor", wording=0, item="c")
    assert shares["variant", "label", "count"].rows() == [
        ("default", "rome", 6),
        *(("rotated", label, 2) for label in ("lima", "oslo", "rome")),
    ]
    assert project.table("kl")["prompts", "distance"].rows() == [(4, pytest.approx(0))] * 2
    assert len(project.table("by_prompt")) == 8

    sweep(
        [city.replace("c,", "town,", 1), river],
        wordings=[{"actor": "Now {thing}: pick one of: {options}."}],
    )
    assert (calls, set(project.table("labels")["item"])) == ([], {"town", "r"})
    assert "no longer lists them: 8 prompts in 2 cells" in sweep(["r,a lake,nile|rhine"])
    assert len(calls) == 2 * 2 * 6
    # One refused item stops only itself, and may then be corrected.
    assert "item m, wording 0" in sweep(["m,the moon,a|b", "s,a sea,red|dead"], status=1)
    sweep(["m,a planet,mars|venus", "s,a sea,red|dead"])
    assert len(calls) == 2 * 2 * 6
    assert set(project.table("by_prompt")["item"]) == {"m", "s"}
    assert "0 missing" in project.mindread("status", project.out)
    assert mindread.load(project.out).complete


@pytest.mark.slow
@pytest.mark.parametrize("meanwhile", ["drop", "sweep", "analyze"])
def test_a_slow_analysis_never_replaces_newer_tables(editor, monkeypatch, meanwhile):
    editor.sweep(variants=["default", "tim"])

    calls = itertools.count()

    def slow(*arguments):
        analysis = analyse(*arguments)
        if next(calls) > 0:
            return analysis
        if meanwhile == "drop":
            mindread.drop(editor.out, variants="tim")
        elif meanwhile == "sweep":
            editor.sweep()
        else:
            editor.correct(
                *(
                    ("colour", text, "")
                    for text in mindread.show(editor.out, variants="tim")["text"]
                )
            )
            mindread.analyze(editor.out)
        return analysis

    monkeypatch.setattr(analyze, "analyse", slow)
    assert mindread.analyze(editor.out).table("kl").drop_nulls("kl")["variant"].to_list() == [
        "default"
    ]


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
