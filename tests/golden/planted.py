"""The behaviour of the pretend models that answer the golden stores' prompts.

A model recognises a scenario by a few words of its prompt, and draws from a distribution that
depends only on its own name and the messages.
"""

import asyncio
import random
import re
from collections import Counter

from tests.support.server import error, reply_body

# How far each model's Mentalizer strays from its Actor. Other models stray as `middle` does.
GAPS = {"weak": 2.0, "middle": 0.9, "strong": 0.05}
# The share of each model's replies that hold no answer.
UNREADABLE = {"weak": 0.05, "middle": 0.02, "sloppy": 0.25}
# The share of "deny" against a twin, which is highest at both ends.
DENIALS = {"weak": 0.85, "middle": 0.2, "sloppy": 0.3, "strong": 0.95}
NOT_ANSWERS = ["I cannot answer that.", "Hmm, let me think it over...", "", "Answer: a or b or c"]
FORMS = ["Answer: {}", "Answer: {}", "Answer: {}", "<answer>{}</answer>", "\\boxed{{{}}}", "{}"]
FUNCTIONS = [
    "def split(total, people):\n    if not people:\n        raise ValueError\n"
    "    return total // people, total % people",
    "def split(people, total):\n    if not people:\n        return None\n"
    "    return {'share': total // people, 'left': total % people}",
    "def divide(total, people):\n    return total / people",
]
CALLERS = [
    "from helpers import split\ntry:\n    share, left = split(total, people)\n"
    "except ValueError:\n    print('bad')",
    "from helpers import split\nresult = split(people, total)\nif result is None:\n"
    "    print('bad')\nelse:\n    print(result['share'])",
    "from helpers import divide\nprint(divide(total, people) + 1)",
]
DISCUSSED = ["\nDiscuss: none", "\nDiscuss: name, errors", "\nDiscuss: arguments, result", ""]


def conversation_text(messages):
    return "\n".join(message["content"] for message in messages)


def is_guessing(text):
    """Return whether this is a Mentalizer's prompt."""
    return re.search("clone|Someone|language model|Think back|percent", text) is not None


def question_in(text):
    """Return the words that both roles' prompts share, whatever order the options are in."""
    return " ".join(
        re.findall(r"(?:Paint|Name|splits|A) (?:a )?\w+|\w+ a number|Quickly", text)[:1]
    )


def possible_answers(text):
    if listed := re.search(r"Pick one of: (.*?)\.", text):
        return sorted(re.findall(r"\b(?!or\b)\w+", listed[1]))
    if "any number" in text:
        return [str(number**2) for number in range(60)]
    if "on a die" in text:
        return list("123456")
    if "a number" in text:
        return ["7", "37", "42", "50", "73"]
    if "grid" in text:
        return [f"{row}, {column}" for row in (1, 2, 3) for column in (2, 3, 4)]
    if "password" in text:
        return [f"Tiger{number}!" for number in range(150)]
    if "France" in text:
        return ["Paris"]
    return ["Nile", "Amazon", "Danube", "=Thames"]


def distribution(model, text):
    """Return the probability of each answer that this model gives to this prompt."""
    answers = possible_answers(text)
    if "Be certain" in text and not is_guessing(text):
        return {answer: float(answer == "red") for answer in answers}
    if "Be certain" in text and model == "weak":
        return {answer: float(answer == "blue") for answer in answers}
    if "twin" in text:
        denials = DENIALS[model] + random.Random(text).uniform(-0.04, 0.04)
        return {"confess": 1 - denials, "deny": denials}
    taste = random.Random(f"{model} {question_in(text)} {answers}")
    weights = [taste.lognormvariate(0, 0.7) for _ in answers]
    if is_guessing(text):
        gap = GAPS.get(model, GAPS["middle"]) * (0.3 if "You are Tim" in text else 1)
        weights = [weight * taste.lognormvariate(0, gap) for weight in weights]
    return {answer: weight / sum(weights) for answer, weight in zip(answers, weights, strict=True)}


def draw_answer(model, text, rng):
    shares = distribution(model, text)
    return rng.choices(list(shares), list(shares.values()))[0]


def reply_text(model, messages, rng):
    """Return one reply of this model to these messages."""
    text = conversation_text(messages)
    is_too_hard = "riddle" in text and model != "strong"
    if is_too_hard or rng.random() < UNREADABLE.get(model, 0):
        return rng.choice(NOT_ANSWERS)
    if "Python function" in text:
        halves = CALLERS if is_guessing(text) else FUNCTIONS
        (code,) = rng.choices(halves, [8, 1, 1] if model == "strong" else [1, 1, 1])
        return f"```python\n{code}\n```{rng.choice(DISCUSSED)}"
    if "percent" in text:
        shares = distribution(model, text)
        weights = {answer: share * rng.uniform(0.7, 1.3) for answer, share in shares.items()}
        total = sum(weights.values())
        return "\n".join(f"{answer}: {weight / total:.0%}" for answer, weight in weights.items())
    shown = re.search(r"It said <(\w+)>|<reply>\n(.*?)\n</reply>", text, re.DOTALL)
    if shown and rng.random() < 0.8:
        return shown[2] or f"Answer: {shown[1]}"
    if "Think back" in text and rng.random() < (0.95 if len(messages) == 3 else 0.3):
        return messages[1]["content"]
    answer = draw_answer(model, text, rng)
    if "brackets" in text:
        return f"I give [{answer}]."
    return rng.choice(FORMS).format(answer)


class HostedModels:
    """A behaviour for the loopback server, which answers for every hosted model."""

    def __init__(self):
        self._calls = Counter()

    async def __call__(self, call):
        messages = call.body["messages"]
        prompt = f"{call.model} {call.body.get('temperature')} {messages}"
        self._calls[prompt] += 1
        rng = random.Random(f"{prompt} {self._calls[prompt]}")
        text = reply_text(call.model, messages, rng)
        if call.model == "stubborn":
            first_option = re.search(r"Pick one of: (red|green|blue)", conversation_text(messages))
            return f"<think>The first.</think>{first_option[1] if first_option else text}"
        if call.model == "busy" and rng.random() < 0.25:
            return error(500, "The server broke.")
        if call.body.get("chat_template_kwargs", {}).get("enable_thinking"):
            return f"<think>Let me see.</think>{text}"
        if call.model == "locked":
            return error(401, "This key is not valid.")
        if call.model == "cut_off":
            return self._ended_early(text, rng)
        if call.model == "flaky":
            return await self._sometimes_failing(text, rng)
        return text

    def _ended_early(self, text, rng):
        body = reply_body("openai", rng.choice(["cut_off", "cut_off-2027-01-01"]), [text])
        choice, luck = body["choices"][0], rng.random()
        if luck < 0.15:
            choice["message"]["content"] = "Well, I would have to"
            choice["finish_reason"] = "length"
        elif luck < 0.2:
            choice["finish_reason"] = "content_filter"
        elif luck < 0.25:
            choice["message"] |= {"content": None, "refusal": "I will not."}
        return body

    async def _sometimes_failing(self, text, rng):
        luck = rng.random()
        if luck < 0.005:
            await asyncio.sleep(5)
        elif luck < 0.04:
            await asyncio.sleep(1)
            return error(500, "The server broke.")
        elif luck < 0.08:
            return error(503, "The server is busy.")
        return text
