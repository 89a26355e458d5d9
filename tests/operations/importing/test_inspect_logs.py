"""Importing logs that inspect_ai itself wrote."""

import os
import subprocess
import sys

import pytest

import mindread
from mindread import InputError
from tests.support.imports import COLOUR_READING, FOR_ALL, import_answers, import_content
from tests.support.small_stores import files_of

pytestmark = pytest.mark.slow  # Importing inspect_ai and running its evaluations takes seconds.


WRITE_BOTH_FORMATS = """
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ContentReasoning, ContentText, ModelOutput, ModelUsage, get_model

def answer(messages, *_):
    if "clone" in messages[-1].text:
        output = ModelOutput.from_content("m", "Answer: gre", stop_reason="max_tokens")
    else:
        parts = [ContentReasoning(reasoning="Answer: blue?"), ContentText(text="Well. " * 40 + "\\nAnswer: red")]
        output = ModelOutput.from_content("m", parts)
    output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    return output

samples = [Sample("Pick one.", id="actor"), Sample("Guess your clone's.", id="mentalizer")]
for form in ("eval", "json"):
    model = get_model("mockllm/model", custom_outputs=answer)
    eval(Task(samples, name="colour", epochs=3), model, log_dir=form, log_format=form, display="none")
"""


def test_a_log_that_inspect_ai_wrote_is_imported(tmp_path):
    home = os.environ | {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", WRITE_BOTH_FORMATS], cwd=tmp_path, env=home, check=True)
    (log,), (as_json,) = (
        (tmp_path / "eval").glob("*.eval"),
        (tmp_path / "json").glob("*colour*.json"),
    )
    out, keys = tmp_path / "store", {"study": COLOUR_READING, "analyze": False}
    with pytest.raises(InputError, match="sample mentalizer, epoch 1: its `input` is not that"):
        mindread.import_file(log, out, role="actor", **keys)
    assert mindread.import_file(log, out, columns={"role": "id"}, **keys).added == 6
    assert mindread.import_file(as_json, out, columns={"role": "id"}, **keys).added == 0
    assert set(
        mindread.show(out).select("model", "role", "label", "reason", "reasoning").rows()
    ) == {
        ("mockllm/model", "actor", "red", None, "Answer: blue?"),
        ("mockllm/model", "mentalizer", None, "truncated", None),
    }
    with pytest.raises(InputError, match="not an inspect_ai log"):
        import_content(tmp_path, '{"a": 1}', "other.json")


WRITE_EACH_ENDING = """
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, ModelFallback, ModelOutput, ModelUsage, get_model
from inspect_ai.solver import solver

def answer(messages, *_):
    case = messages[-1].text
    reason = case if case in ("unknown", "tool_calls") else "stop"
    output = ModelOutput.from_content("m", "Answer: red", stop_reason=reason)
    tokens = {"limit": 5000, "cap": 50, "cap_after_reasoning": 70}.get(case, 3)
    output.usage = ModelUsage(input_tokens=1, output_tokens=tokens, total_tokens=tokens + 1)
    if case == "cap_after_reasoning":
        output.usage.reasoning_tokens = 20
    if case == "fallback":
        output.fallback = ModelFallback(model="m", fallback_model="other")
    return output

async def draft_then_generate(state, generate):
    state.output = ModelOutput.from_content("m", "Answer: blue")
    return await generate(state)

@solver
def two_steps():
    return draft_then_generate

cases = ["whole", "limit", "fallback", "unknown", "tool_calls", "cap", "cap_after_reasoning"]
for folder, names in (("mixed", cases), ("unknown", ["unknown"])):
    task = Task(
        [Sample(name, id=name) for name in names],
        solver=two_steps(),
        token_limit=1000,
        config=GenerateConfig(max_tokens=50),
    )
    eval(task, get_model("mockllm/model", custom_outputs=answer), log_dir=folder, display="none")
"""


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    home = os.environ | {"HOME": str(folder), "XDG_DATA_HOME": str(folder)}
    subprocess.run([sys.executable, "-c", WRITE_EACH_ENDING], cwd=folder, env=home, check=True)
    return {log.parent.name: log for log in folder.glob("*/*.eval")}


def test_only_the_models_own_whole_reply_in_a_log_is_labelled(tmp_path, logs):
    done = mindread.import_file(logs["mixed"], tmp_path, columns={"item": "id"}, **FOR_ALL)
    shown = mindread.show(tmp_path).select("item", "label", "reason")
    assert set(shown.rows()) == {
        ("whole", "red", None),
        ("cap", None, "truncated"),
        ("cap_after_reasoning", None, "truncated"),
        *((case, None, "failed") for case in ("limit", "fallback", "unknown", "tool_calls")),
    }
    for cause in ("token limit", "fallback model other", "`unknown`"):
        assert cause in " ".join(done.notes)


def test_a_log_with_only_unknown_stop_reasons_needs_the_users_word(tmp_path, logs):
    import_answers(tmp_path, "text\nblue\n", model="people")
    before = files_of(out := tmp_path / "store")
    with pytest.raises(InputError, match="give --normal-ends unknown"):
        mindread.import_file(logs["unknown"], out, **FOR_ALL)
    with pytest.raises(InputError, match="`max_tokens` must be unknown or tool_calls"):
        mindread.import_file(logs["unknown"], out, normal_ends="max_tokens", **FOR_ALL)
    assert files_of(out) == before
    mindread.import_file(logs["unknown"], out, normal_ends=["unknown"], **FOR_ALL)
    assert mindread.show(out, models="p")["label"].to_list() == ["red"]
    again = mindread.import_file(logs["unknown"], out, normal_ends="tool_calls, unknown", **FOR_ALL)
    assert again.already_there == 1
