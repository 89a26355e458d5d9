"""The study that a store holds: sweeping it, writing it out, and keeping keys out of it."""

import json
import shutil

import pytest

import mindread
from mindread import InputError
from pipeline.operations.init import InitOptions, write_study
from pipeline.sampling.preflight import checked_endpoints
from pipeline.study.file.load import LoadOptions, load_study
from pipeline.study.plan.planner import make_plan
from pipeline.study.reconcile.phases import reconcile
from storage.reader import Store
from tests.support.server import planted
from tests.support.small_stores import THINGS, plant, study
from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR


def test_a_colleague_extends_a_store_from_a_pilot_with_a_typo(project, server):
    project.environment["LAB_KEY"] = "sk-not-for-the-store"
    (project.folder / "things.csv").write_text("thing\nriver\ncity\n")
    models = [
        server.model(name, planted(["red"], ["blue"]), api_key_env="LAB_KEY") for name in "ab"
    ]
    things = THINGS | {"items": "things.csv"}
    project.write(
        models, samples=3, scenarios=[COLOUR | {"actor": "Pick won."}, things], variants=["tim"]
    )
    shown = project.mindread("show", project.file, "--scenarios", "colour", "--role", "actor")
    project.sweep("--models", "a")
    for message in next(c for c in server.calls["a"] if c.prompt == "Pick won.").body["messages"]:
        assert f"  {message['role']}:\n  | {message['content']}\n" in shown

    project.write(models, samples=3, scenarios=[COLOUR, things], variants=["tim"])
    assert "Moved 6 replies" in project.mindread(
        "drop", project.out, "--scenarios", "colour", "--no-analyze"
    )
    theirs = shutil.copytree(project.out, project.folder / "theirs")
    project.sweep("--models", "a")
    (project.folder / "things.csv").unlink()

    refusal = project.mindread("sweep", theirs, "--samples", 5, status=2)
    assert (
        f"'a' sends the key in LAB_KEY to {server.url}" in refusal and len(server.calls["a"]) == 24
    )
    project.mindread("sweep", theirs, "--samples", 5, "--allow", "a", "--no-analyze")
    assert (len(server.calls["a"]), server.calls["b"]) == (24 + 8, [])

    merged = project.mindread("merge", project.out, theirs, "--out", "all")
    assert "Merged 26 replies in 2 cells; 12 were there already" in merged
    replies = project.mindread("show", "all", "--label", "Blue", "--limit", 2)
    assert "label: 'blue' (mark)" in replies and "2 of 3 replies" in replies
    stored = (path.read_bytes() for path in project.folder.glob("*/**/*.json"))
    assert not any(b"sk-not" in content for content in stored)


def test_a_stored_study_plans_what_the_store_has_and_more_only_if_asked(tmp_path):
    given = study(["hider_listed", THINGS], ["default", "tim"]) | {"sampling": {"max_tokens": 9}}
    plant_store(given, out := tmp_path / "store", lambda *_: ["Answer: mint"])
    mindread.drop(out, scenarios="hider_listed", variants="tim", analyze=False)
    mindread.drop(out, items="citty", analyze=False)

    def planned(source=out, **keys):
        cells = make_plan(load_study(source, options=LoadOptions(**keys))).cells
        assert all(cell.settings.sampling == {"max_tokens": 9} for cell in cells)
        return {cell.key[1:]: len(cell.base_prompts) // 2 for cell in cells}

    things = {("things", "default"): 2, ("things", "tim"): 2}
    assert planned() == things | {("hider_listed", "default"): 1}
    assert planned(wordings=3) == things | {("hider_listed", "default"): 3}
    assert planned(models="m", scenarios="hider_listed", variants="tim") == {
        ("hider_listed", "tim"): 1
    }

    assert write_study(InitOptions(path=tmp_path / "mine.yaml", from_store=out)).warnings == []
    assert planned(tmp_path / "mine.yaml") == planned() | {("hider_listed", "tim"): 1}


@pytest.mark.parametrize(
    ("model", "risk"),
    [
        (
            {"backend": "anthropic", "api_key_env": "HOME"},
            "the key in HOME to https://api.anthropic",
        ),
        ({"backend": "transformers", "engine": {"trust_remote_code": True}}, "trust_remote_code"),
        ({"backend": "transformers", "engine": {"attn_implementation": "a/b"}}, "can run code"),
        ({"backend": "transformers", "engine": {"token": "hf_secret"}}, None),
        ({"backend": "openai", "base_url": "http://127.0.0.1:9/v1"}, None),
    ],
)
def test_a_stored_study_needs_permission_for_keys_and_code(tmp_path, model, risk):
    plant_store(study() | {"models": [model | {"model": "m"}]}, tmp_path, lambda *_: ["red"])
    assert "hf_secret" not in (tmp_path / "store-study.json").read_text()
    if risk:
        with pytest.raises(InputError, match=f"(?s){risk}.*--allow"):
            checked_endpoints(make_plan(load_study(tmp_path)))
    allowed = LoadOptions(allow="m" if risk else None)
    checked_endpoints(make_plan(load_study(tmp_path, options=allowed)))


@pytest.mark.parametrize("key", ["items", "reference"])
def test_a_stored_study_reads_no_file_and_a_key_in_a_request_is_refused(tmp_path, key):
    plant(tmp_path, scenarios=[THINGS])
    record = json.loads((file := tmp_path / "store-study.json").read_text())
    record["entries"]["scenario"]["things"][key] = "~/private.csv"
    file.write_text(json.dumps(record))
    with pytest.raises(InputError, match="not written by mindread"):
        load_study(tmp_path)
    with pytest.raises(InputError, match="`api_key` would be kept in the store"):
        load_study(study(extra={"litellm": {"api_key": "sk-1"}}))


def test_a_store_is_swept_to_each_cells_own_samples_and_keeps_its_cap(tmp_path):
    dear = study(price={"input": 1, "output": 1}) | {"samples": 3, "budget_usd": 1}
    for given in (dear, study(name="cheap") | {"name": "other", "samples": 40}):
        plant_store(given, tmp_path, lambda *_: ["red"])

    def planned(**keys):
        plan = make_plan(load_study(tmp_path, options=LoadOptions(**keys)))
        return sorted(cell.samples for cell in plan.cells), plan.study.budget_usd

    assert (planned(), planned(samples=50)) == (([3, 40], 1), ([50, 50], 1))


def test_a_dropped_item_or_wording_gives_way_to_its_correction(tmp_path):
    def things(city, ask):
        items = [{"id": "a", "thing": "river"}, {"id": "b", "thing": city}]
        return THINGS | {"items": items, "wordings": [{"actor": ask}, {"actor": "A {thing}?"}]}

    plant(ours := tmp_path / "ours", scenarios=[things("citty", "Saay a {thing}.")])
    plant(tmp_path / "theirs", scenarios=[things("city", "Say a {thing}.")])
    mindread.drop(ours, items="b", analyze=False), mindread.drop(ours, wording=1, analyze=False)
    (cell,) = make_plan(load_study(ours, options=LoadOptions(wordings=3))).cells
    assert {prompt.group_key for prompt in cell.base_prompts} == {("a", 0), ("a", 2)}

    mindread.merge([ours, tmp_path / "theirs"], tmp_path / "all", analyze=False)
    prompts = reconcile(make_plan(load_study(tmp_path / "all")), Store(tmp_path / "all")).prompts
    asked = [p.messages[0]["content"] for own in prompts.values() for p in own if not p.retired]
    assert len(asked) == 12 and "Say a city." in asked


@pytest.mark.parametrize(
    "extra",
    [
        {"data_sources": [{"authentication": {"type": "api_key", "key": "hunter2"}}]},
        {"access_token": "hunter2"},
        {"auth": {"clientSecret": "hunter2"}},
        {"extra_headers": {"X-Custom": "Bearer hunter2hunter2"}},
        {"proxy": "http://me:hunter2@example.org"},
    ],
)
def test_a_credential_is_refused_in_a_request_and_left_out_of_an_engines_arguments(tmp_path, extra):
    with pytest.raises(InputError, match="would be kept in the store") as refusal:
        load_study(study(extra=extra))
    assert "hunter2" not in str(refusal.value)
    model = {"backend": "transformers", "model": "m", "engine": extra}
    plant_store(study() | {"models": [model]}, tmp_path, lambda *_: ["red"])
    assert "hunter2" not in (tmp_path / "store-study.json").read_text()


def test_fields_that_only_look_like_credentials_are_sent():
    extra = {"prompt_cache_key": "a", "stop_token_ids": [1], "thinking": {"budget_tokens": 2000}}
    extra |= {"eos_token": "</s>", "authentication": {"type": "managed_identity"}, "top_k": 5}
    assert load_study(study(extra=extra)).study.models[0].extra == extra


@pytest.mark.parametrize(
    "address",
    [
        "http://me:hunter2/x@host/v1",
        "http://me:1/hunter2@host",
        "http://me:hunter2",
        "http://[hunter2]/v1",
    ],
)
def test_a_malformed_address_is_not_echoed(address):
    with pytest.raises(InputError, match="base_url") as refusal:
        load_study(study(base_url=address))
    assert "hunter2" not in str(refusal.value)


def test_a_target_cannot_be_shown_a_reply():
    with pytest.raises(InputError, match=r"variants\[1\].target: its Mentalizer cannot be shown"):
        load_study(
            study(variants=["default", {"name": "v", "target": "m", "mentalizer": "{actor_reply}"}])
        )
    scenario = COLOUR | {"mentalizer": "{actor_model} said {actor_reply}"}
    plan = make_plan(load_study(study([scenario], ["default", {"name": "v", "target": "m"}])))
    assert "which a `target` cannot supply" in dict(plan.skipped)["m", "colour", "v"]
