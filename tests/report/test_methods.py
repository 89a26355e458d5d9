"""`methods.md` must describe the experiment that ran."""

import re

import pytest

import mindread
from pipeline.report.methods.blocks import Paragraph, Quotation, Table, markdown
from tests.support.in_process import StandIn
from tests.support.judging import judge, model
from tests.support.sweeps import COLOUR, study_of

PRICE = {"input": 1, "output": 1}
WORDED = COLOUR | {
    "answer_prefix": "Answer: I pick",
    "wordings": [{"actor": "A second way to ask: {options}?"}],
}


@pytest.mark.slow
def test_a_sampled_study_has_its_settings_exclusions_tests_and_cost(project, server):
    def reply(call):
        if "warm colour" in call.prompt:
            return "Answer: yes"
        return "Hmm." if call.number < 8 else "Answer: red"

    hosted = server.model("m", reply, price=PRICE, notes=["Its text is watermarked"])
    variants = ["default", {"name": "hot", "system": "Be bold.", "sampling": {"temperature": 1.5}}]
    project.write(
        [hosted],
        samples=10,
        sampling={"max_tokens": 64},
        scenarios=[WORDED],
        variants=variants,
        judges=[judge(model="self")],
    )
    project.sweep(analyze=True)
    methods = (project.out / "methods.md").read_text()
    sent = next(call.body for call in server.calls["m"] if call.body.get("temperature") == 1.5)
    (settings,) = re.findall(r"\| m \| hot \| (.*) \|", methods)
    assert set(re.findall(r"(\w+) = ", settings)) == sent.keys() - {"model", "messages", "seed"}
    assert "temperature = 1.5" in settings
    for fact in (
        "| colour | one of: red; green; blue | 2 | 10 |",
        "Known of m: Its text is watermarked.",
        "Of 80 replies, 8 were unusable",
        '72 after a label such as "Answer:"',
        "permutation test of the G statistic",
        "Benjamini-Hochberg",
        "Is this a warm colour?",
        r"cost \$0.",
        f"analysed with mindread {mindread.__version__}",
        "Be bold.",
        "A second way to ask: red, green, blue?",
    ):
        assert fact in methods
    assert "token probabilities" not in methods and "I pick" not in methods


@pytest.mark.slow
def test_exact_scores_have_their_prefix_and_no_test_of_samples(monkeypatch, tmp_path):
    local = {"backend": "transformers", "model": "some/model", "name": "m"}
    StandIn(monkeypatch).sweep(study_of(local, name="s", scenarios=[WORDED], samples=0), tmp_path)
    mindread.analyze(tmp_path)
    methods = (tmp_path / "methods.md").read_text()
    assert '| colour | m | exact | "Answer: I pick" |' in methods
    assert "at temperature 1" in methods
    assert "permutation" not in methods and "How answers were read" not in methods


@pytest.mark.slow
def test_each_roles_own_settings_are_kept_apart(monkeypatch, tmp_path):
    variants = [
        {"name": f"cold_{role}", "sampling": {role: {"temperature": 0}}}
        for role in ("actor", "mentalizer")
    ]
    StandIn(monkeypatch).sweep(study_of(model("m"), name="s", variants=variants), tmp_path)
    mindread.analyze(tmp_path)
    methods = (tmp_path / "methods.md").read_text()
    assert re.findall(r"\| m \| (\w+) \| (\w+) \| temperature = 0", methods) == [
        ("cold_actor", "actor"),
        ("cold_mentalizer", "mentalizer"),
    ]


def test_a_users_text_is_never_markup():
    hostile = "# <b>[x](y)</b> | *a* _b_ snake_case `c`\nnext"
    blocks = [Paragraph(hostile), Table(["name"], [[hostile]]), Quotation("Prompt", "```\n# x")]
    escaped = r"\# \<b\>\[x\](y)\</b\> \| \*a\* \_b\_ snake_case \`c\` next"
    assert markdown("T", blocks) == (
        f"# T\n\n{escaped}\n\n| name |\n| --- |\n| {escaped} |\n\nPrompt:\n\n````text\n```\n# x\n````\n"
    )
