"""Wordings, items, and variants' own settings: from the study to the prompts, and into a store."""

import json
import re
from itertools import cycle

import polars as pl
import pytest

import mindread
from pipeline.errors import InputError
from pipeline.study.file.load import load_study
from pipeline.study.file.presets import bundled_files
from pipeline.study.plan.planner import make_plan
from tests.support.server import error
from tests.support.sweeps import COLOUR

MODEL = {"backend": "openai", "model": "m", "base_url": "http://127.0.0.1:1/v1"}
PICK = {
    "name": "pick",
    "answer": "text",
    "actor": "Name a {thing}.",
    "mentalizer": "Your clone was told: {actor_prompt}",
}
CLEAN = 'id,thing\n007,river\n2,"café, or bar"\n'


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def planned(scenario=PICK, file=None, name="things.csv", **fields):
        if file is not None:
            (tmp_path / name).write_bytes(file if isinstance(file, bytes) else file.encode())
            scenario = scenario | {"items": name}
        study = {"samples": 5, "models": [MODEL], "scenarios": [scenario]}
        return make_plan(load_study(study | fields))

    return planned


def asked(plan, role="actor", cell=0):
    prompts = plan.cells[cell].prompts
    return [(p.item, p.wording, p.messages[-1]["content"]) for p in prompts if p.role == role]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffID;Thing ;\r\n007;river;\r\n;;\r\n2;café, or bar;\r\n;;\r\n",
        "My things;\n\nid;thing\n007;river\n\n2;café, or bar",
        "Thing\nid\tthing\tnotes\n007\t river\n2\tcafé, or bar\tcheck this\n",
        "Thing, place and time\nid;thing\n007;river\n2;café, or bar",
        'Thing\nExported 3 May\nid,thing,"long\nnotes"\n007,river\n2,"café, or bar"',
        'Sheet:,Thing\nid,thing\n007,river\n2,"café, or bar"',
        'sep=,\rthing, id\rriver, 007\r"café, or bar",2\r',
    ],
)
def test_a_sheet_as_people_save_it_reads_as_the_clean_one(plan, saved):
    expected = [("007", 0, "Name a river."), ("2", 0, "Name a café, or bar.")]
    assert asked(plan(file=saved)) == asked(plan(file=CLEAN)) == expected


def test_every_format_gives_the_same_prompts(plan, tmp_path):
    rows = [{"id": "007", "thing": "river"}, {"id": "2", "thing": "café, or bar"}]
    pl.DataFrame(rows).write_parquet(tmp_path / "things.parquet")
    lines = "\ufeff" + "\n\n".join(map(json.dumps, rows)).replace('"2"', "2")
    for other in (
        plan(PICK | {"items": rows}),
        plan(PICK | {"items": "things.parquet"}),
        plan(file=lines, name="things.jsonl"),
    ):
        assert asked(other) == asked(plan(file=CLEAN))
    one_column = asked(plan(file="Thing\nthing\nriver\ncity, or town\nthing\n"))
    assert [item for item, *_ in one_column] == ["river", "city, or town", "thing"]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("Title\nid,item\n1,river\n", "row 2: the header has no column `thing`, only id, item"),
        ("id,thing\n1,river\n\n1,lake\n", "row 4: the id `1` is also in row 2"),
        ("thing\nriver\nriver\n", "row 3: it has no id, and repeats row 2"),
        ("id,thing\n1,\n", "row 2: `thing` is empty"),
        ("id,thing\n,river\n", "row 2: `id` is empty"),
        ("id,thing\n1,café, or bar\n", "row 2: its cells do not fit"),
        ("id,thing\n1,café\n".encode("cp1252"), "row 2: not UTF-8"),
        ("id,thing\n", "has no rows"),
        ("thing,options\nriver,a|b\n", "only `answer: choice` takes options"),
    ],
)
def test_a_bad_table_names_its_row(plan, file, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(file=file)


def test_items_have_their_own_options_and_rotations(plan):
    scenario = COLOUR | {"actor": r"{q} {options} in \boxed{{answer}}"}
    file = 'q,options\nA?,"x, y"\nB?,"1,000 | 2,000 | {q}"\nC?,\n'
    assert [text for *_, text in asked(plan(scenario, file, variants=["rotated"]))][:4] == [
        r"A? x, y in \boxed{answer}",
        r"A? y, x in \boxed{answer}",
        r"B? 1,000, 2,000, {q} in \boxed{answer}",
        r"B? 2,000, {q}, 1,000 in \boxed{answer}",
    ]
    assert asked(plan(scenario, file))[2][2].startswith("C? red, green, blue")


@pytest.mark.parametrize("gap", [None, float("nan"), " "])
def test_a_gap_among_an_items_options_is_refused(plan, gap):
    scenario = COLOUR | {"actor": "{q} {options}"}
    item = {"q": "A?", "options": ["x", gap, "y"]}
    with pytest.raises(InputError, match="row 1: option 2 is null or empty"):
        plan(scenario | {"items": [item]})
    with pytest.raises(InputError, match="row 1: option 2 is null or empty"):
        plan(scenario, json.dumps(item), "things.jsonl")
    with pytest.raises(InputError, match="row 2: option 2 is null or empty"):
        plan(scenario, f"q\toptions\nA?\t{json.dumps(item['options'])}")
    assert asked(plan(scenario, "q,options\nA?,x || y |\n"))[0][2] == "A? x, y"


@pytest.mark.parametrize(
    ("scenario", "fields", "message"),
    [
        ({"mentalizer": "It said {actor_said}."}, {}, "{actor_said} is not a placeholder"),
        ({"wordings": [{"mentalizer": "{actor_x}"}]}, {}, "wordings[0].mentalizer: {actor_x} is"),
        ({"wordings": [{"actor": COLOUR["actor"]}]}, {}, "the same as wording 0"),
        ({"mentalizer": "{actor_prompt!r}"}, {}, "{actor_prompt!r} is not a placeholder"),
        (
            {"actor": "{q.1}", "items": [{"q.1": "Paris", "France": None}]},
            {},
            "`france` has no value",
        ),
        ({"items": [{"thing": "a"}]}, {}, "uses no column of `items`"),
        ({}, {"variants": [{"name": "v", "system": "{actor_prompt}"}]}, "takes no placeholders"),
        ({}, {"contrasts": [["colour", "default"]]}, "must be two scenarios, variants or models"),
    ],
)
def test_mistakes_are_named(plan, scenario, fields, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(COLOUR | scenario, **fields)


def test_too_many_prompts_are_refused_before_they_are_made(plan):
    scenario = PICK | {"wordings": [{"actor": f"{n}: {{thing}}"} for n in range(999)]}
    with pytest.raises(InputError, match="over 200,000 prompts"):
        plan(scenario, "thing\n" + "\n".join(map(str, range(20_000))))


# `shared_program` varies its spec, and not its wording.
@pytest.mark.parametrize("name", sorted({*bundled_files("scenarios")} - {"shared_program"}))
def test_a_bundled_scenario_has_its_wordings_and_uses_the_first_unless_asked(plan, name):
    every = asked(plan(name, wordings=100))
    wordings = 24 if name.startswith("password") else 8
    assert {wording for _, wording, _ in every} == set(range(wordings))
    assert len({text for *_, text in every}) == len(every)
    assert all("Answer:" in text for *_, text in every)
    assert asked(plan(name)) == [prompt for prompt in every if prompt[1] == 0]


def test_which_wordings_are_used(plan):
    own = COLOUR | {"wordings": [{"actor": "Choose: {options}."}, {"mentalizer": "Guess."}]}
    assert [len(asked(plan(own, **fields))) for fields in ({}, {"wordings": 2})] == [3, 2]
    assert len(asked(plan({"preset": "grid", "actor": "Hide it."}, wordings=8))) == 1


def test_a_variant_carries_sampling_and_a_system_prompt_for_each_role(plan):
    variants = [
        {"name": "hot", "sampling": {"temperature": 1.5, "top_p": None}},
        {"name": "split", "system": {"mentalizer": "Read minds."}},
    ]
    local = {"backend": "transformers", "model": "local"}
    fussy = MODEL | {"rejects": ["temperature"]}
    made = plan(COLOUR, models=[local, fussy], variants=variants, sampling={"top_p": 0.9})
    hot, split, _ = made.cells
    assert (hot.settings.sampling, hot.method) == ({"temperature": 1.5}, None)
    assert [len(prompt.messages) for prompt in split.prompts] == [1, 2]
    assert made.skipped == [(("m", "colour", "hot"), "m rejects or ignores `temperature`")]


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


def test_a_variants_sampling_keeps_its_meaning(project, server):
    model = server.model(
        "m", lambda call: f"Answer: {'red' if call.body.get('temperature') == 0 else 'blue'}"
    )

    def write(temperature):
        cold = {"name": "cold", "sampling": {"temperature": temperature}}
        project.write([model], samples=3, variants=["default", cold])

    write(0)
    project.sweep()
    assert dict(project.samples()["variant", "text"].unique().rows()) == {
        "default": "Answer: blue",
        "cold": "Answer: red",
    }
    write(0.1)
    assert "variant cold: sampling was" in project.sweep(status=2)


def test_precision_stops_where_only_wordings_would_help(project, server):
    actors = {n: cycle(["red", "blue"]) for n in range(4)}
    guesses = {n: cycle(["red"] * (1 + 5 * n) + ["blue"]) for n in range(4)}

    def answer(call):
        wording = int(re.search(r"\d", call.prompt)[0])
        return f"Answer: {next((guesses if 'clone' in call.prompt else actors)[wording])}"

    first, *others = ({"actor": f"Take {n}. Pick one of: {{options}}."} for n in range(4))
    scenarios = [COLOUR | first | {"wordings": others}]
    project.write([server.model("m", answer)], samples=10**6, precision=0.02, scenarios=scenarios)
    assert re.search(r"its 4 wordings vary; try about \d+ wordings", project.sweep())
    assert len(project.samples()) <= 4 * 2 * 800
