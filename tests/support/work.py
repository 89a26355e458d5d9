"""Work queues of real plans, for tests that need no Ray."""

from pipeline.sampling.queue import WorkQueue
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from tests.support.sweeps import COLOUR


def queue_of(samples, models=("m",), variant="default", max_tokens=1000):
    """Return a queue with a sampling task for each prompt of one scenario, for each model name."""
    study = {
        "samples": samples,
        "models": [{"backend": "openai", "model": name} for name in models],
        "scenarios": [COLOUR],
        "variants": [variant],
        "sampling": {"max_tokens": max_tokens},
    }
    queue = WorkQueue()
    for cell in make_plan(load_study(study)).cells:
        for prompt in cell.prompts:
            queue.add(cell, prompt, cell.record().indices(prompt))
    return queue


def one_at_a_time(task, room):
    """Size every order at one sample, for `WorkQueue.lease_in_order`."""
    return 1, 1
