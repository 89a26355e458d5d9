"""The Ray actor that holds a local engine.

The engine runs in a thread of its own, so that the driver's polls never wait for it. Orders reach
that thread through an inbox, and its results come back through an outbox, under a lock.
An order is some indices of one task (one prompt): samples to draw, or options or completions to
score. To "release" an order is to give it back to the driver undone.

The driver is the process that runs the sweep. Scoring options computes their probabilities. A
scored completion is a short answer that is drawn from the Actor's prompt, and whose likelihood is
then computed after both roles' prompts. A variant is a way of prompting, such as with a system
prompt. It "reaches the model" unless the chat template drops or ignores it.
"""

import os
import queue
import subprocess
import threading
import time
from dataclasses import replace

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.local import chat, exact
from pipeline.backends.local.chat import check_variant
from pipeline.backends.local.engine import Engine, SampleJob, describe_error, is_deterministic
from pipeline.backends.local.likelihood import draw_scored_completions, make_completion_job
from pipeline.backends.protocol import Completion, Query
from pipeline.sampling.local.messages import (
    EngineSetup,
    LocalPollRequest,
    LocalPollResult,
    TaskSpec,
)
from pipeline.sampling.messages import UNPOLLED_S, Delivery, Outbox
from pipeline.sampling.queue import Order, TaskKind


class LocalWorker:
    """Loads one replica of a model, and carries out the driver's orders on it."""

    def __init__(self, setup: EngineSetup) -> None:
        if setup.home:
            os.environ["HOME"] = setup.home
        # Ray sets this from the CPUs reserved, which may be a fraction.
        os.environ["OMP_NUM_THREADS"] = str(setup.threads)
        self._child_killer = _start_child_killer()
        self._setup = setup
        self._engine: Engine | None = None
        self._inbox: queue.Queue[list[Order]] = queue.Queue()
        self._specs: dict[int, TaskSpec] = {}  # by task
        self._rendered: dict[int, chat.RenderedPrompt] = {}  # by task
        self._submitted_at: dict[tuple[int, int], float] = {}  # by task and index
        self._lock = threading.Lock()  # guards the next two, which each poll replaces
        self._outbox = Outbox()
        self._result = LocalPollResult()
        # This is reported only once the thread has ended. The thread replaces it with the real
        # cause, unless it is too short of memory to do so.
        self._crash = "its engine's thread ended"
        self._fatal: Failure | None = None  # a failure that a new engine would meet too
        self._is_halted = False
        # While completions are being drawn, the engine's count of ended draws from before them.
        self._ended_before_completions: int | None = None
        self._polled_at = time.monotonic()
        self._thread = threading.Thread(target=self._run_engine, daemon=True)
        self._thread.start()

    def poll(self, request: LocalPollRequest) -> tuple[Delivery, LocalPollResult]:
        """Take on the driver's orders, and return all that has happened since the last poll."""
        self._polled_at = time.monotonic()
        self._is_halted = request.is_halted
        self._specs |= request.specs
        if request.orders:
            self._inbox.put(request.orders)
        crash = None if self._thread.is_alive() else self._crash
        with self._lock:
            delivery = self._outbox.delivery(crash)
            result = self._result
            ended_before = self._ended_before_completions
            self._outbox = Outbox()
            self._result = LocalPollResult()
        result.has_drawn = delivery.rows is not None or bool(delivery.scored_completions)
        result.fatal = self._fatal
        if self._engine is not None:
            result.is_loaded = True
            result.counts = replace(self._engine.counts)
            if ended_before is not None:
                result.undelivered = result.counts.ended_draws - ended_before
            result.warnings = self._engine.warnings
        return delivery, result

    def close(self) -> None:
        """Free the engine's devices and shared memory."""
        if self._engine is not None:
            self._engine.close()

    def _run_engine(self) -> None:
        """Load the engine and run it until it fails. Then leave the cause for the next poll."""
        try:
            engine = self._engine = _load_engine(self._setup)
            while True:
                # An idle engine waits for orders. A busy one takes only those that have come.
                while not engine.busy() or not self._inbox.empty():
                    self._start_orders(engine, self._inbox.get())
                self._step(engine)
        except Failure as failure:
            self._crash = failure.message
            self._fatal = failure
        except Exception as error:
            cause = describe_error(error)
            self._crash = f"its engine failed ({cause})"
            if self._engine is None:  # a model that will not load will not load next time either
                self._fatal = Failure(FailureKind.MODEL_STOPPED, f"it failed to load ({cause})")
            elif is_deterministic(error):
                self._fatal = Failure(FailureKind.MODEL_STOPPED, self._crash)

    def _start_orders(self, engine: Engine, orders: list[Order]) -> None:
        """Carry out the scoring orders to their end, and submit the sampling ones to the engine."""
        orders_by_kind: dict[TaskKind, list[Order]] = {kind: [] for kind in TaskKind}
        for order in orders:
            orders_by_kind[self._specs[order.task].kind].append(order)
        option_orders = orders_by_kind[TaskKind.SCORE_OPTIONS]
        completion_orders = orders_by_kind[TaskKind.SCORE_COMPLETIONS]
        if option_orders or completion_orders:
            while engine.busy():  # scoring needs the engine to itself
                self._step(engine)
        if option_orders:
            self._score_options(engine, option_orders)
        if completion_orders:
            self._score_completions(engine, completion_orders)
        for order in orders_by_kind[TaskKind.SAMPLE] + orders_by_kind[TaskKind.JUDGE]:
            self._submit_samples(engine, order)

    def _submit_samples(self, engine: Engine, order: Order) -> None:
        """Give the engine an order's samples to draw, or refuse it if its prompt cannot be used."""
        task_id = order.task
        if task_id not in self._rendered:
            query = self._specs[task_id].query
            try:
                check_variant(engine.tokenizer, self._setup.model, query, self._setup.today)
                rendered = chat.render_prompt(engine, query, self._setup.today)
            except Failure as failure:
                self._refuse(order, failure)
                return
            self._rendered[task_id] = rendered
            with self._lock:
                self._result.sent[task_id] = {"prompt": rendered.text, **rendered.sampling}
        rendered = self._rendered[task_id]
        self._submitted_at |= {(task_id, index): time.monotonic() for index in order.indices}
        engine.submit(SampleJob(task_id, order.indices, rendered.tokens, rendered.sampling))

    def _step(self, engine: Engine) -> None:
        """Run the engine one step, and put the samples that it finishes into the outbox.

        It first waits for as long as the driver has stopped polling.
        """
        while time.monotonic() - self._polled_at > UNPOLLED_S:  # the driver is paused or gone
            time.sleep(0.1)
        if self._is_halted:
            self._give_back_queued(engine)
            if not engine.busy():
                return
        finished = []
        for generated in engine.step():
            rendered = self._rendered[generated.task]
            completion = Completion(
                [chat.read_sample(engine, rendered, generated)],
                engine.served_model,
                input_tokens=len(rendered.tokens),
                output_tokens=len(generated.tokens),
            )
            took_s = time.monotonic() - self._submitted_at.pop(
                (generated.task, generated.sample_index)
            )
            finished.append((generated.task, generated.sample_index, completion, took_s))
        with self._lock:
            for task_id, index, completion, took_s in finished:
                self._outbox.add(task_id, [index], completion, took_s)

    def _give_back_queued(self, engine: Engine) -> None:
        """Release the orders that the engine has not begun. It begins them in order of dispatch."""
        for task_id, indices in engine.withdraw_queued():
            for index in indices:
                del self._submitted_at[task_id, index]
            with self._lock:
                self._outbox.release(task_id, indices)

    def _score_options(self, engine: Engine, orders: list[Order]) -> None:
        """Compute the probability of each option for these prompts, in one pass of the engine."""
        encoded_by_order: dict[Order, exact.OptionContinuations] = {}
        for order in orders:
            spec = self._specs[order.task]
            try:
                if self._check_variant_for_scoring(engine, order, spec.query):
                    context = chat.render_prompt(
                        engine, spec.query, self._setup.today, answer_now=True
                    )
                    encoded_by_order[order] = exact.encode_options(
                        engine, context, spec.options, spec.query.prefill, spec.answer_type
                    )
                    self._report_scored_prompt(engine, order, context)
            except Failure as failure:
                self._give_up_scoring(order, failure)

        scores: dict[Order, list[float]] = {}
        try:
            log_probabilities = engine.log_probabilities(
                [
                    (encoded.prompt_tokens, encoded.continuations)
                    for encoded in encoded_by_order.values()
                ]
            )
            for (order, encoded), logs in zip(
                encoded_by_order.items(), log_probabilities, strict=True
            ):
                scores[order] = exact.sum_by_option(encoded, logs)
        except Exception as error:  # if the engine itself is broken, sampling will show that
            cause = (
                error
                if isinstance(error, Failure)
                else Failure(FailureKind.BROKEN, describe_error(error))
            )
            for order in encoded_by_order:
                if order not in scores:
                    self._give_up_scoring(order, cause)
        with self._lock:
            for order, probabilities in scores.items():
                self._outbox.add_option_scores(order.task, probabilities)

    def _score_completions(self, engine: Engine, orders: list[Order]) -> None:
        """Draw completions of each Actor's prompt, and score each after both roles' prompts."""
        jobs = {}
        for order in orders:
            spec = self._specs[order.task]
            assert spec.mentalizer_query is not None
            queries = (spec.query, spec.mentalizer_query)
            try:
                if all(self._check_variant_for_scoring(engine, order, query) for query in queries):
                    actor_context, mentalizer_context = (
                        chat.render_prompt(engine, query, self._setup.today, answer_now=True)
                        for query in queries
                    )
                    jobs[order] = make_completion_job(
                        order.task, order.indices, actor_context, mentalizer_context
                    )
                    self._report_scored_prompt(engine, order, actor_context)
            except Failure as failure:
                self._give_up_scoring(order, failure)
        if not jobs:
            return

        self._ended_before_completions = engine.counts.ended_draws
        try:
            completions = draw_scored_completions(engine, list(jobs.values()))
        except Exception as error:
            self._ended_before_completions = None
            if not is_deterministic(error):
                raise  # a new engine may do better
            # As when options cannot be scored, the cells still draw their samples.
            for order in jobs:
                self._give_up_scoring(order, Failure(FailureKind.BROKEN, describe_error(error)))
            return
        with self._lock:
            self._ended_before_completions = None
            for completion in completions:
                self._outbox.add_scored_completion(completion, engine.served_model)

    def _report_scored_prompt(
        self, engine: Engine, order: Order, context: chat.RenderedPrompt
    ) -> None:
        with self._lock:
            self._result.sent[order.task] = {
                "prompt": context.text,
                "served_model": engine.served_model,
            }

    def _check_variant_for_scoring(self, engine: Engine, order: Order, query: Query) -> bool:
        """Return whether the cell's variant reaches the model. If it does not, refuse the order."""
        model = self._setup.model
        # The variant is checked as it is sampled, not as it is scored. Only variants with thinking
        # on and no pre-fill are scored, so that query can be rebuilt here.
        as_sampled = query._replace(prefill="", extra=model.thinking_on or {})
        try:
            check_variant(engine.tokenizer, model, as_sampled, self._setup.today)
        except Failure as failure:
            self._refuse(order, failure)
            return False
        return True

    def _refuse(self, order: Order, failure: Failure) -> None:
        """Give an order back, with a failure that stops the sampling of its prompt too."""
        with self._lock:
            self._result.failures[order.task] = failure
            self._outbox.release(order.task, order.indices)

    def _give_up_scoring(self, order: Order, failure: Failure) -> None:
        """Give a scoring order back, with a failure that stops no sampling."""
        with self._lock:
            self._result.scoring_failures[order.task] = failure
            self._outbox.release(order.task, order.indices)


def _start_child_killer() -> subprocess.Popen[bytes]:
    """Start a process that kills all our children when we die.

    vLLM's own processes would otherwise outlive a killed actor, and keep its GPU.
    """
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    # Its input closes when we die, however we die. It then ends our process group.
    script = "trap '' TERM INT; read _; kill -KILL 0"
    return subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE)


def _load_engine(setup: EngineSetup) -> Engine:
    """Load the model. Raise Failure if its engine is not installed on this node."""
    engine_spec = setup.model.engine_spec
    advice = engine_spec.missing_extra_message()
    if advice:
        raise Failure(FailureKind.MODEL_STOPPED, f"on the worker's node, {advice}")
    engine: Engine = engine_spec.load(
        model=setup.model,
        source=setup.source,
        gpus=setup.gpus,
        threads=setup.threads,
        longest_reply=setup.longest_reply,
    )
    return engine
