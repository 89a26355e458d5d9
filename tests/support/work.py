"""Queues of real plans, for tests that need no Ray."""

from pipeline.sampling.queue import WorkQueue
from pipeline.study.load import load_study
from pipeline.study.plan import make_plan
from tests.support.sweeps import COLOUR


def queue_of(samples, models=("m",), variant="default", max_tokens=1000):
    study = {"samples": samples, "scenarios": [COLOUR], "variants": [variant]}
    study["models"] = [{"backend": "openai", "model": name} for name in models]
    queue = WorkQueue()
    for cell in make_plan(load_study(study | {"sampling": {"max_tokens": max_tokens}})).cells:
        for prompt in cell.prompts:
            queue.add(cell, prompt, cell.record().indices(prompt))
    return queue
