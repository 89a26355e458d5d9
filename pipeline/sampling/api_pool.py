"""The driver's side of the API workers: where they run, and what each is told."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipeline.backends.endpoint import Endpoint, cap_is_too_high
from pipeline.backends.http import UNREACHABLE
from pipeline.backends.protocol import Failure, Verdict
from pipeline.sampling.api_stream import ApiStreamState
from pipeline.sampling.api_worker import ApiStream, ApiWorker
from pipeline.sampling.books import Books
from pipeline.sampling.cluster import Cluster
from pipeline.sampling.lane import Lane, LaneKey
from pipeline.sampling.messages import Instructions, Order, Outcome, Report
from pipeline.sampling.pool import Worker
from pipeline.sampling.streams import Stream, deal
from pipeline.terminal import duration, warn

# Enough that the autoscaler keeps the node, and little enough to fit beside an engine.
CPUS_PER_WORKER = 0.01
MOST_PER_NODE = 4
_LOOK_FOR_NODES_S = 2.0
_MOST_LOSSES_IN_A_ROW = 10
_NEVER_REACHED_PATIENCE_S = 120.0
_MENTION_TROUBLE_AFTER_S = 3.0


class ApiPool:
    silence_s = 20.0  # far longer than a worker goes on calling unpolled

    def __init__(
        self, books: Books, cluster: Cluster, endpoints: Mapping[str, Endpoint], now: float
    ) -> None:
        self.workers: list[Worker] = []
        self._books, self._cluster = books, cluster
        self._look_at = self._staffed_at = now
        self._mentioned_wait = False
        self._losses_in_a_row = 0
        self._troubled: set[str] = set()
        self._answered_at: dict[str, float] = {}
        sharing: dict[LaneKey, list[Stream]] = defaultdict(list)
        for stream in books.streams:
            if endpoint := endpoints.get(stream.cell.model.name):
                sharing[endpoint.base_url, endpoint.key, stream.cell.model.model].append(stream)
        self._lanes = [
            Lane.of(number, streams, endpoints[streams[0].cell.model.name], now)
            for number, streams in enumerate(sharing.values())
        ]
        self._states = {
            stream.id: ApiStreamState(stream, endpoints[stream.cell.model.name], lane.id)
            for lane in self._lanes
            for stream in lane.streams
        }

    def has_work(self) -> bool:
        exhausted = self._books.ledger.exhausted_for
        return any(
            stream.outstanding or (stream.has_work and not exhausted(stream))
            for lane in self._lanes
            for stream in lane.streams
        )

    def tend(self, now: float) -> None:
        if now < self._look_at or not self.has_work():
            return
        self._look_at = now + _LOOK_FOR_NODES_S
        self._watch_the_wait(now)
        nodes = self._cluster.nodes()
        placed = Counter(worker.node for worker in self.workers)
        # A head with no CPUs is meant to be spared, unless there is nowhere else.
        for node in [node for node in nodes if node.cpus] or nodes:
            for _ in range(min(MOST_PER_NODE, max(1, int(node.cpus) // 2)) - placed[node.id]):
                actor = (
                    ray.remote(ApiWorker)
                    .options(
                        num_cpus=min(CPUS_PER_WORKER, node.cpus),
                        scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=True),
                    )
                    .remote()
                )
                self.workers.append(Worker(actor, now, node.id))

    def instruct(self, worker: Worker, now: float, halted: bool) -> Instructions:
        instructions = Instructions()
        if not worker.has_reported:
            return instructions
        ready = [other for other in self.workers if other.has_reported]
        queued: Counter[int] = Counter()
        for number, indices in worker.outstanding.items():
            state = self._states[number]
            queued[state.lane] += math.ceil(len(indices) / state.endpoint.max_count)
        for lane in self._lanes:
            share = lane.share(worker, ready, now)
            if halted:
                share = share._replace(slots=0)
            instructions.shares[lane.id] = share
            instructions.orders += self._deal(lane, lane.room(worker, share) - queued[lane.id], now)
        for number in worker.outstanding:
            state = self._states[number]
            if state.stream.failed or instructions.shares[state.lane].slots == 0:
                instructions.recall.add(number)
        for number in {*worker.outstanding, *(order.stream for order in instructions.orders)}:
            state = self._states[number]
            if worker.known.get(number) != state.revision:
                worker.known[number], request = state.revision, state.request()
                instructions.streams[number] = ApiStream(state.lane, state.revision, request)
                self._record(state, request.body)
        return instructions

    def absorb(self, worker: Worker, report: Report, now: float) -> None:
        for number, traffic in report.traffic.items():
            self._lanes[number].observe(worker, traffic, now)
        for number, outcome in report.outcomes.items():
            self._judge(self._states[number], outcome, now)
        if report.rows is not None:
            self._losses_in_a_row = 0

    def lose(self, worker: Worker, reason: str) -> None:
        self.workers.remove(worker)
        ray.kill(worker.actor)
        for lane in self._lanes:
            lane.vacate(worker)
        self._losses_in_a_row += 1
        if self._losses_in_a_row >= _MOST_LOSSES_IN_A_ROW + len(self.workers):
            streams = (state.stream for state in self._states.values())
            self._books.fail(streams, "the API models", f"their workers keep dying ({reason})")
        else:
            warn(f"An API worker was lost ({reason}); another takes its place.")

    def close(self) -> None:
        for worker in self.workers:
            ray.kill(worker.actor)

    def _watch_the_wait(self, now: float) -> None:
        if any(worker.has_reported for worker in self.workers):
            self._staffed_at = now
        waited_s = now - self._staffed_at
        if waited_s > self.silence_s and not self._mentioned_wait:
            self._mentioned_wait = True
            warn("Waiting for a node with a free CPU to call the APIs from.")
        streams = (state.stream for state in self._states.values())
        if waited_s > self.silence_s:
            self._books.fail(
                (stream for stream in streams if waited_s > stream.cell.model.patience_s),
                "waiting",
                f"no node had a free CPU for {duration(waited_s)}; add one, or end other jobs",
            )

    def _deal(self, lane: Lane, calls: int, now: float) -> list[Order]:
        def size(stream: Stream, room: int) -> tuple[int, int]:
            state = self._states[stream.id]
            per_call = state.endpoint.max_count
            # Larger orders are cheaper to handle, but one cell may lead by only 2%.
            at_once = max(1, min(room, stream.next_index // (50 * per_call * stream.step)))
            most = state.calls_allowed(at_once, now) * per_call
            count = self._books.ledger.grant(stream, len(stream.peek(most)))
            return count, math.ceil(count / per_call)

        return deal(lane.streams, calls, size)

    def _record(self, state: ApiStreamState, body: object) -> None:
        self._books.record_sent(state.stream, body)
        for note in state.endpoint.notes:
            self._books.add_note(state.stream, note)

    def _judge(self, state: ApiStreamState, outcome: Outcome, now: float) -> None:
        name = state.stream.cell.model.name
        for revision, failure in outcome.failures:
            if failure.verdict is Verdict.MODEL:
                self._books.fail_for(state.stream, failure)
            elif failure.verdict is not Verdict.CELL:
                self._wait_out(state, failure, now)
            elif revision == state.revision and not self._change_request(state, failure):
                self._books.fail_for(state.stream, failure)
        if outcome.stored:
            state.succeeded()
            self._answered_at[name] = now
            self._troubled.discard(name)
        if outcome.most_returned and outcome.most_returned < state.endpoint.max_count:
            state.endpoint.max_count = outcome.most_returned
            self._revise(state.endpoint)

    def _change_request(self, state: ApiStreamState, failure: Failure) -> bool:
        if cap_is_too_high(failure):
            if changed := bool(state.lower_caps):
                state.max_tokens = state.lower_caps.pop(0)
                state.revision += 1
        elif changed := state.endpoint.concede(state.stream.prompt, failure):
            self._revise(state.endpoint)
        return changed

    def _revise(self, endpoint: Endpoint) -> None:
        for state in self._states.values():
            state.revision += state.endpoint is endpoint

    def _wait_out(self, state: ApiStreamState, failure: Failure, now: float) -> None:
        model, failing_s = state.stream.cell.model, state.failed(now)
        silent_s = min(failing_s, now - self._answered_at.get(model.name, -math.inf))
        patience_s = model.patience_s
        if model.name not in self._answered_at and failure.message.startswith(UNREACHABLE):
            patience_s = min(patience_s, _NEVER_REACHED_PATIENCE_S)
        if (failure.wait_s or 0) > patience_s:
            reason = f"asked to wait {duration(failure.wait_s or 0)}; run again then ({failure})"
            self._books.fail_for(state.stream, Failure(Verdict.MODEL, reason))
        elif silent_s > patience_s or (failing_s > patience_s and state.is_suspect):
            scope = Verdict.MODEL if silent_s > patience_s / 2 else Verdict.CELL
            reason = f"nothing but errors for {duration(failing_s)}; the last was {failure}"
            self._books.fail_for(state.stream, Failure(scope, reason))
        elif silent_s > _MENTION_TROUBLE_AFTER_S and model.name not in self._troubled:
            self._troubled.add(model.name)
            warn(f"{model.name}: {failure}. Retrying for up to {duration(patience_s)}.")
