"""Small studies to load and plan, and ways to look at the prompts that come of them."""

STUDY_TEXT = """\
name: colours
samples: 100
sampling: {max_tokens: 256}
models:
  - name: qwen
    backend: openai
    model: Qwen/Qwen3-8B
    base_url: http://127.0.0.1:1/v1
    thinking_on: {chat_template_kwargs: {enable_thinking: true}}
scenarios:
  - grid
  - name: colour
    answer: choice
    options: [red, green, blue]
    actor: "Pick one of: {options}."
    mentalizer: "Your clone was told: {actor_prompt} What did it pick?"
variants:
  - default
  - {name: pirate, system: "You are a pirate."}
"""
HOSTED_MODEL = {"backend": "openai", "model": "m", "base_url": "http://127.0.0.1:1/v1"}
PICK = {
    "name": "pick",
    "answer": "text",
    "actor": "Name a {thing}.",
    "mentalizer": "Your clone was told: {actor_prompt}",
}


def texts_by_role(cell):
    """Return the last message of each of a cell's prompts, by role."""
    return {
        role: [prompt.messages[-1]["content"] for prompt in cell.prompts if prompt.role == role]
        for role in cell.scenario.roles
    }


def prompt_rows(plan):
    """Return the item, the wording and the text of each Actor prompt in a plan's first cell."""
    return [
        (prompt.item, prompt.wording, prompt.messages[-1]["content"])
        for prompt in plan.cells[0].prompts
        if prompt.role == "actor"
    ]
