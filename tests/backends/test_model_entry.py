"""The presets, and the headers and settings that a model entry refuses."""

import pytest

import mindread
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.model_facts import bundled_files
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from tests.support.hosted_calls import entry, planned


@pytest.mark.parametrize(
    ("preset", "can_stop_thinking"),
    [
        ("claude-haiku-5-5", True),
        ("claude-sonnet-5-5", True),
        ("claude-opus-5-5", False),
        ("gpt-6.1-terra", True),
        ("gpt-6-sol", True),
        ("gemini-4-hydrogen", False),
        ("gemini-4-neon", False),
        ("gemini-4-carbon", False),
    ],
)
def test_a_preset_runs_the_variants_that_its_model_can(preset, can_stop_thinking):
    assert len(planned(preset, ["default", "no_thinking"]).cells) == 1 + can_stop_thinking


def test_a_thinking_switch_that_the_model_refuses_is_refused_at_once():
    model = {"preset": "claude-sonnet-5-5", "thinking_off": {"thinking": {"type": "disabled"}}}
    with pytest.raises(mindread.InputError, match=r"refuses `thinking: \{type: disabled\}`"):
        planned(model, ["no_thinking"])


@pytest.mark.parametrize(
    ("headers", "problem"),
    [
        ({"Authorization": "Basic hunter2"}, "would be kept in the store"),
        ({"Helicone-Auth": "hunter2"}, "would be kept in the store"),
        ({"X-Gateway": "Basic hunter2hunter2"}, "would be kept in the store"),
        ({"X-Config": '{"api_key": "sk-hunter2hunter2hunter2"}'}, "would be kept in the store"),
        ({"X-Team": "a\r\nHost: hunter2"}, "one line of plain ASCII"),
        ({"X-Key: hunter2": "a"}, "only letters, digits and hyphens"),
        ({"X-Key": {"env": "sk-hunter2"}}, "not the key itself"),
        ({"content-length": 1}, "set already"),
    ],
)
def test_a_header_that_would_leak_or_break_a_call_is_refused(headers, problem):
    with pytest.raises(mindread.InputError, match=problem) as raised:
        entry({"preset": "claude-haiku-5-5", "headers": headers})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("model", "sampling", "problem"),
    [
        (
            "claude-haiku-4-5",
            {"max_tokens": 16},
            "thinking budget of 8,192 must be .* under `max_tokens`",
        ),
        (
            "claude-sonnet-4-6",
            {"temperature": 0.5},
            "refuses a changed `temperature` while thinking",
        ),
        ("claude-sonnet-4-6", {"top_k": 5}, "refuses a changed `top_k` while thinking"),
        ("gpt-6-luna", {"temperature": 0.5}, "refuses a changed `temperature` while reasoning"),
    ],
)
def test_a_plan_refuses_what_the_provider_would(model, sampling, problem):
    with pytest.raises(mindread.InputError, match=problem):
        planned(model, **sampling)
    assert planned(model, ["no_thinking"], **sampling).cells


@pytest.mark.parametrize(
    "model",
    [
        {"backend": "anthropic", "model": "claude-opus-4-7"},
        {"backend": "openai", "model": "gpt-6-astra"},
        {"backend": "openai", "model": "o3", "server": "azure", "base_url": "http://127.0.0.1:1"},
    ],
)
def test_some_models_never_take_a_temperature(model):
    with pytest.raises(mindread.InputError, match="refuses a changed `temperature`"):
        planned(model, temperature=0.7)
    assert planned(model).cells


@pytest.mark.parametrize("name", bundled_files("models"))
def test_every_preset_plans_as_shipped_and_dates_its_price(name):
    model = planned(name, ["default", "no_thinking", "immediate"]).cells[0].model
    assert not isinstance(model, HostedModel) or model.price.checked.year >= 2026


def test_the_starter_studys_hosted_model_plans_when_switched_on(tmp_path):
    starter = (bundled_files("studies")["essay"].parents[1] / "starter.yaml").read_text()
    (tmp_path / "s.yaml").write_text(starter.replace("  # - claude", "  - claude"))
    assert [model.name for model in make_plan(load_study(tmp_path / "s.yaml")).hosted_models] == [
        "claude-haiku-4-5"
    ]
