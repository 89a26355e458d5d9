"""The actor that holds a local engine. The engine runs in a thread, so polls never wait for it."""

import os
import queue
import subprocess
import threading
import time

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.local import chat, exact
from pipeline.backends.local.engine import Engine, Job
from pipeline.backends.local.errors import describe, is_deterministic
from pipeline.backends.local.lines import line_job, scored_lines
from pipeline.backends.local.variants import check_variant
from pipeline.backends.local.weights import missing_extra
from pipeline.backends.protocol import Completion, Query
from pipeline.sampling.local.messages import Instructions, LineOrder, News, Scoring, Setup
from pipeline.sampling.messages import UNPOLLED_S, Delivery, Outbox
from pipeline.sampling.queue import Order


class LocalWorker:
    def __init__(self, setup: Setup) -> None:
        if setup.home:
            os.environ["HOME"] = setup.home
        # Ray sets these from the CPUs reserved, which may be a fraction.
        os.environ["OMP_NUM_THREADS"] = str(setup.threads)
        self._undertaker = _end_children_with_us()
        self._setup = setup
        self._engine: Engine | None = None
        self._inbox: queue.Queue[Instructions] = queue.Queue()
        self._queries: dict[int, Query] = {}
        self._rendered: dict[int, chat.Rendered] = {}
        self._submitted_at: dict[tuple[int, int], float] = {}
        self._lock = threading.Lock()
        self._outbox, self._news = Outbox(), News()
        self._crash = "its engine's thread ended"  # too short of memory to say why
        self._fatal: Failure | None = None
        self._polled_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def poll(self, instructions: Instructions) -> tuple[Delivery, News]:
        self._polled_at = time.monotonic()
        self._queries |= instructions.queries
        if instructions.scorings or instructions.lines or instructions.orders:
            self._inbox.put(instructions)
        crash = None if self._thread.is_alive() else self._crash
        with self._lock:
            delivery, news = self._outbox.delivery(crash), self._news
            self._outbox, self._news = Outbox(), News()
        news.drew = delivery.rows is not None or bool(news.lines)
        news.fatal = self._fatal
        if self._engine is not None:
            news.loaded, news.undelivered = True, self._engine.unreleased()
            news.served_model, news.warnings = self._engine.served_model, self._engine.warnings
        return delivery, news

    def close(self) -> None:
        if self._engine is not None:
            self._engine.close()

    def _run(self) -> None:
        try:
            engine = self._engine = _load(self._setup)
            while True:
                self._serve(engine)
        except Failure as failure:
            self._crash, self._fatal = failure.message, failure
        except Exception as error:
            cause = describe(error)
            self._crash = f"its engine failed ({cause})"
            if self._engine is None:  # a model that will not load will not load next time either
                self._fatal = Failure(Kind.MODEL_STOPPED, f"it failed to load ({cause})")
            elif is_deterministic(error):
                self._fatal = Failure(Kind.MODEL_STOPPED, self._crash)

    def _serve(self, engine: Engine) -> None:
        while not engine.busy() or not self._inbox.empty():
            work = self._inbox.get()
            while (work.scorings or work.lines) and engine.busy():
                self._step(engine)
            self._score(engine, work.scorings)
            self._draw_lines(engine, work.lines)
            for order in work.orders:
                self._submit(engine, order)
        self._step(engine)

    def _submit(self, engine: Engine, order: Order) -> None:
        task = order.task
        try:
            if task not in self._rendered:
                query, today = self._queries[task], self._setup.today
                check_variant(engine.tokenizer, self._setup.model, query, today)
                rendered = chat.render(engine, query, today)
                self._rendered[task] = rendered
                with self._lock:
                    self._news.sent[task] = {"prompt": rendered.text, **rendered.sampling}
        except Failure as failure:
            with self._lock:
                self._news.failures[task] = failure
                self._outbox.release(*order)
        else:
            rendered = self._rendered[task]
            self._submitted_at |= {(task, index): time.monotonic() for index in order.indices}
            engine.submit(Job(task, order.indices, rendered.tokens, rendered.sampling))

    def _step(self, engine: Engine) -> None:
        while time.monotonic() - self._polled_at > UNPOLLED_S:
            time.sleep(0.1)
        finished = []
        for generated in engine.step():
            task = generated.task
            index = generated.position
            rendered = self._rendered[generated.task]
            reply = chat.read(engine, rendered, generated)
            counts = (len(rendered.tokens), len(generated.tokens))
            took_s = time.monotonic() - self._submitted_at.pop((task, index))
            finished.append(
                (task, [index], Completion([reply], engine.served_model, *counts), took_s)
            )
        with self._lock:
            for sample in finished:
                self._outbox.add(*sample)

    def _score(self, engine: Engine, scorings: list[Scoring]) -> None:
        listings: dict[int, exact.Listing] = {}
        scores, failures = {}, {}
        for task, query, options, kind in scorings:
            try:
                if self._reaches_the_model(engine, task, query):
                    context = chat.render(engine, query, self._setup.today, answer_now=True)
                    listings[task] = exact.listing(engine, context, options, query.prefill, kind)
            except Failure as failure:
                failures[task] = failure
        try:
            logs = engine.log_probabilities(
                [(one.context, one.endings) for one in listings.values()]
            )
            for (task, listed), own in zip(listings.items(), logs, strict=True):
                scores[task] = exact.probabilities(listed, own)
        except Exception as error:  # if the engine itself is broken, sampling will show that
            cause = error if isinstance(error, Failure) else Failure(Kind.BROKEN, describe(error))
            failures |= dict.fromkeys(listings.keys() - scores.keys(), cause)
        with self._lock:
            self._news.scores |= scores
            self._news.score_failures |= failures

    def _draw_lines(self, engine: Engine, orders: list[LineOrder]) -> None:
        jobs, today = [], self._setup.today
        for order, *queries in orders:
            try:
                if all(self._reaches_the_model(engine, order.task, query) for query in queries):
                    contexts = (
                        chat.render(engine, query, today, answer_now=True) for query in queries
                    )
                    jobs.append(line_job(*order, *contexts))
                    continue
            except Failure as failure:
                with self._lock:
                    self._news.score_failures[order.task] = failure
            with self._lock:
                self._outbox.release(*order)
        try:
            lines = scored_lines(engine, jobs) if jobs else []
        except Exception as error:
            if not is_deterministic(error):
                raise
            # As when exact scores fail, the cells still draw their samples.
            with self._lock:
                for job in jobs:
                    self._news.score_failures[job.task] = Failure(Kind.BROKEN, describe(error))
                    self._outbox.release(job.task, job.indices)
        else:
            with self._lock:
                self._news.lines += lines

    def _reaches_the_model(self, engine: Engine, task: int, query: Query) -> bool:
        """Whether the variant does. Only cells that think, and are not pre-filled, are scored."""
        model = self._setup.model
        try:
            as_sampled = query._replace(prefill="", extra=model.thinking_on or {})
            check_variant(engine.tokenizer, model, as_sampled, self._setup.today)
        except Failure as failure:
            with self._lock:
                self._news.failures[task] = failure
            return False
        return True


def _end_children_with_us() -> subprocess.Popen[bytes]:
    """vLLM's own processes would outlive a killed actor, and keep its GPU."""
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    # Its input closes when we die, however we die. It then ends our process group.
    script = "trap '' TERM INT; read _; kill -KILL 0"
    return subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE)


def _load(setup: Setup) -> Engine:
    if advice := missing_extra(setup.model.backend):
        raise Failure(Kind.MODEL_STOPPED, f"on the worker's node, {advice}")
    if setup.model.backend == "vllm":
        from pipeline.backends.local.vllm import VllmEngine

        return VllmEngine(setup.model, setup.source, setup.gpus, setup.longest_reply)
    from pipeline.backends.local.transformers import TransformersEngine

    return TransformersEngine(setup.model, setup.source, setup.gpus, setup.threads)
