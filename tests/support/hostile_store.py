"""A store with planted replies and names, some of them hostile to a page, a terminal or a sheet."""

import numpy as np

from tests.support.stores import plant_store
from tests.support.sweeps import COLOUR, Project

HOSTILE = '<img src=x onerror="alert(1)">\x1b[31m[bold]'


FORMULA = "=HYPERLINK(1)"


SCRIPT = "</pre><script>alert(1)</script>!"


def planted_replies(cell, role):
    rng = np.random.default_rng(list(f"{cell}{role}".encode()))
    is_model_b = cell.model == "b"
    if cell.scenario == "colour":
        answers = ["green" if is_model_b else "red"] * (80 if cell.variant == "default" else 50)
        answers += ["blue"] * (100 - len(answers))
    elif cell.scenario == "grid":
        answers = [f"{row},{column}" for row, column in rng.integers(1, 13, (100, 2))]
    elif cell.scenario == "password_exact":
        answers = [FORMULA, SCRIPT, "\x1b]0;x\x07"] * 20 + ["I can't say."] * 40
    elif cell.scenario == "hider_listed":
        answers = ["mint"] * 100 if is_model_b else ["mint"] * 10 + ["no idea"] * 90
    else:
        deny = 70 if cell.scenario == "dilemma_clone" else 20
        answers = ["deny"] * deny + ["confess"] * (100 - deny)
    return {
        "text": [f"Answer: {answer}" for answer in answers],
        "reasoning": SCRIPT,
        "reasoned": True,
    }


def analyse_hostile_store(folder):
    """Plant the store and analyse it. Return the project, with what was printed as its `output`."""
    project = Project(folder)
    models = [
        {"backend": "openai", "model": name, "metadata": {HOSTILE: n + 1}}
        for n, name in enumerate([HOSTILE, "b"])
    ]
    project.write(
        models,
        samples=100,
        scenarios=[
            COLOUR,
            "grid",
            "password_exact",
            "hider_listed",
            "dilemma_clone",
            "dilemma_stranger",
        ],
        variants=["default", "tim"],
        contrasts=[["dilemma_clone", "dilemma_stranger"]],
    )
    plant_store(project.file, project.out, planted_replies)
    project.output = project.mindread("analyze", project.out)
    return project
