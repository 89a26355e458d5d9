"""A study that is swept through the stand-in batch server."""

from pipeline.events import Notice, Problem, Stop
from pipeline.operations.sweep import run_sweep
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from storage.reader import Store
from storage.runs import total_spend
from tests.support.server import numbered
from tests.support.stores import read_back
from tests.support.sweeps import COLOUR

PRICE = {"input": 100, "output": 1000}


class BatchStudy:
    """A study of one batched model. It is swept in this process, since batches start no Ray."""

    def __init__(self, batches, out, backend, samples=20, behaviour=None, model=None, **fields):
        entry = batches.model(
            "m", behaviour or numbered(), backend, price=PRICE, batch=True, batch_poll_s=0.02
        )
        self.fields = {"samples": samples, "models": [entry | (model or {})], "scenarios": [COLOUR]}
        self.fields |= {"sampling": {"max_tokens": 50}} | fields
        self.store, self.said = Store(out), []

    def run(self, job=run_sweep, **options):
        def listen(event):
            if isinstance(event, Notice | Problem):
                self.said.append(event.text)

        return job(make_plan(load_study(self.fields, "out")), self.store, listen, Stop(), **options)

    def spend(self):
        return total_spend(self.store.runs(), self.store.catalog())

    def assert_whole(self, samples=None):
        rows = read_back(self.store)
        wanted = range(samples or self.fields["samples"])
        assert [row[3:6] for row in rows] == [
            (r, 0, n) for r in ("actor", "mentalizer") for n in wanted
        ]
        assert len({row[-1] for row in rows}) == len(rows)
