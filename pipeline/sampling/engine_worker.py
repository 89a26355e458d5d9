"""The actor that holds a local engine. The engine runs in a thread, so polls never wait for it."""

import os
import queue
import subprocess
import threading
import time
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pipeline.backends import chat
from pipeline.backends.exact import option_probabilities
from pipeline.backends.protocol import Completion, Engine, Failure, Job, Prompt, Verdict
from pipeline.backends.weights import missing_extra
from pipeline.sampling.messages import LEASE_S, Instructions, Order, Outbox, Report
from pipeline.study.model import Model


@dataclass(frozen=True)
class EngineSetup:
    model: Model
    source: str
    gpus: int
    threads: int
    today: datetime
    home: str | None  # the user's own, which an embedded Ray's processes were not given


class Scoring(NamedTuple):
    stream: int
    prompt: Prompt
    options: list[str]


class EngineWorker:
    def __init__(self, setup: EngineSetup) -> None:
        if setup.home:
            os.environ["HOME"] = setup.home
        # Ray sets these from the CPUs reserved, which may be a fraction.
        os.environ["OMP_NUM_THREADS"] = str(setup.threads)
        self._undertaker = _end_children_with_us()
        self._setup = setup
        self._engine: Engine | None = None
        self._inbox: queue.Queue[Order | Scoring] = queue.Queue()
        self._prompts: dict[int, Prompt] = {}
        self._rendered: dict[int, chat.Rendered] = {}
        self._lock = threading.Lock()
        self._outbox = Outbox()
        self._scores: dict[int, list[float] | Failure] = {}
        self._fatal: Failure | None = None
        self._polled_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    async def poll(self, instructions: Instructions) -> Report:
        self._polled_at = time.monotonic()
        self._prompts |= instructions.streams
        for work in (*instructions.scorings, *instructions.orders):
            self._inbox.put(work)
        if not self._thread.is_alive() and self._fatal is None:  # too short of memory to say why
            self._fatal = Failure(Verdict.TRANSIENT, "its engine's thread ended")
        with self._lock:
            report = self._outbox.report()
            report.scores, self._scores = self._scores, {}
            report.fatal, report.loaded = self._fatal, self._engine is not None
            report.unreleased = self._engine.unreleased() if self._engine else 0
        return report

    async def close(self) -> None:
        if self._engine is not None:
            self._engine.close()

    def _run(self) -> None:
        verdict = Verdict.MODEL  # a model that will not load will not load next time either
        try:
            engine = self._engine = _load(self._setup)
            verdict = Verdict.TRANSIENT
            while True:
                self._serve(engine)
        except Failure as failure:
            self._fatal = failure
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:600]
            doing = "it failed to load" if verdict is Verdict.MODEL else "its engine failed"
            self._fatal = Failure(verdict, f"{doing} ({cause})")

    def _serve(self, engine: Engine) -> None:
        while not engine.busy() or not self._inbox.empty():
            work = self._inbox.get()
            if isinstance(work, Scoring):
                while engine.busy():
                    self._step(engine)
                self._score(engine, work)
            else:
                self._submit(engine, work)
        self._step(engine)

    def _submit(self, engine: Engine, order: Order) -> None:
        stream = order.stream
        try:
            if stream not in self._rendered:
                rendered = chat.render(engine, self._prompts[stream], self._setup.today)
                self._rendered[stream] = rendered
                with self._lock:
                    sent = {"prompt": rendered.text, **rendered.sampling}
                    self._outbox.outcomes[stream].sent = sent
        except Failure as failure:
            with self._lock:
                self._outbox.outcomes[stream].failures.append((0, failure))
                self._outbox.outcomes[stream].released += order.indices
        else:
            _, tokens, sampling = self._rendered[stream]
            engine.submit(Job(stream, order.indices, tokens, sampling))

    def _step(self, engine: Engine) -> None:
        while time.monotonic() - self._polled_at > LEASE_S:
            time.sleep(0.1)
        finished = []
        for generated in engine.step():
            rendered = self._rendered[generated.stream]
            reply = chat.read(engine, rendered, generated)
            counts = (len(rendered.tokens), len(generated.tokens))
            finished.append((generated, Completion([reply], engine.served_model, *counts)))
        with self._lock:
            for generated, completion in finished:
                self._outbox.add(generated.stream, [generated.position], completion)

    def _score(self, engine: Engine, scoring: Scoring) -> None:
        result: list[float] | Failure
        try:
            context = chat.render(engine, scoring.prompt, self._setup.today, answer_now=True)
            result = option_probabilities(engine, context, scoring.options, scoring.prompt.prefill)
        except Failure as failure:
            result = failure
        with self._lock:
            self._scores[scoring.stream] = result


def _end_children_with_us() -> subprocess.Popen[bytes]:
    """vLLM's own processes would outlive a killed actor, and keep its GPU."""
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    # Its input closes when we die, however we die. It then ends our process group.
    script = "trap '' TERM INT; read _; kill -KILL 0"
    return subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE)


def _load(setup: EngineSetup) -> Engine:
    if advice := missing_extra(setup.model.backend):
        raise Failure(Verdict.MODEL, f"on the worker's node, {advice}")
    if setup.model.backend == "vllm":
        from pipeline.backends.vllm import VllmEngine

        return VllmEngine(setup.model, setup.source, setup.gpus)
    from pipeline.backends.transformers import TransformersEngine

    return TransformersEngine(setup.model, setup.source, setup.gpus, setup.threads)
