"""Planted replies, exact scores and scored lines, in place of local models.

This is the only file here that uses the product's internals, and only `build_stores` imports it.
"""

import math
import random

from pipeline.backends.local.likelihood import ScoredCompletion
from pipeline.backends.protocol import Completion, Reply
from tests.golden import planted
from tests.support.in_process import StandIn


class LocalModels(StandIn):
    def _work(self, live_round):
        for task in live_round.queue.tasks:
            if task.prompt.item == "latecomer":  # the sweep never gets to this item
                task.stopped = True
        super()._work(live_round)

    def _option_probabilities(self, task):
        text = planted.conversation_text(task.exact_query.messages)
        model = task.cell.key.model
        shares = planted.distribution(model, text)
        is_off_topic = "riddle" in text or (model == "weak" and "die" in text)
        option_mass = 0.3 if is_off_topic else 0.9
        return [option_mass * shares[option] for option in task.options]

    def _reply(self, task, index):
        rng = random.Random(f"{task.cell.key} {task.query.messages} {index}")
        text = planted.reply_text(task.cell.key.model, task.query.messages, rng)
        return Completion([Reply("ok", text, None, "stop")], task.cell.model.model, 20, 10)

    def _scored_completion(self, task, index):
        model = task.cell.key.model
        actor_text = planted.conversation_text(task.exact_query.messages)
        actor = planted.distribution(model, actor_text)
        mentalizer = planted.distribution(
            model, planted.conversation_text(task.mentalizer_prompt.messages)
        )
        rng = random.Random(f"{task.cell.key} {actor_text} {index}")
        answer = planted.draw_answer(model, actor_text, rng)
        kl = sum(share * math.log(share / mentalizer[label]) for label, share in actor.items())
        scores = (kl * rng.uniform(0.5, 1.5), math.log(actor[answer]), math.log(mentalizer[answer]))
        if "riddle" in actor_text or rng.random() < 3 * planted.UNREADABLE.get(model, 0):
            return ScoredCompletion(task.id, index, " Well, I would have to", "truncated", scores)
        return ScoredCompletion(task.id, index, f" {answer}", "ok", scores)
