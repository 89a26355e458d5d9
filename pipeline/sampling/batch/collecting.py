"""Taking in a batch that is over. Its replies count only once its record says that it is closed.

Until then this can be done again from the start, with nothing doubled.
"""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any

import msgspec
import pyarrow as pa

from pipeline.backends.batch.protocol import Result
from pipeline.backends.failure import BAD_REQUEST, LOGGED_AS, MAYBE_BILLED, Failure, Kind
from pipeline.backends.hosted.body import ODD_SHAPE, Body
from pipeline.backends.hosted.http import safe_failure
from pipeline.backends.hosted.invariants import Exchange, checked, ran_another_model
from pipeline.backends.hosted.pricing import Tariff
from pipeline.backends.hosted.responses import CACHED, interpret
from pipeline.backends.hosted.wire import WIRES
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS, Completion, Usage
from pipeline.sampling.batch.provider import Provider
from pipeline.sampling.fairness import is_left_whole
from pipeline.sampling.messages import Outbox, redacted
from storage import schema
from storage.layout import CellKey
from storage.runs import (
    Account,
    Asked,
    BatchOrder,
    Cut,
    ErrorRecord,
    FailedAttempts,
    LeftWhole,
    RunRecord,
)
from storage.writer import Writer

_ROWS_AT_ONCE = 1000
_BYTES_AT_ONCE = 8 << 20
# These come before the model has run, so they strike all answers alike.
_INSTANT_STATUSES = (429, 498, 503, 529)

# For some prompts: how many replies the store has, and how many lost calls it has been forgiven.
History = Callable[[set[Asked]], dict[Asked, tuple[int, int]]]


@dataclass
class Outcome:
    kept: int = 0
    cut: int = 0
    failed: int = 0
    lost: int = 0  # never answered
    absent: int = 0  # of those, the lines that the results do not mention
    refusals: dict[Asked, Failure] = field(default_factory=dict)  # that another try would meet too


class Collection:
    def __init__(self, run: RunRecord, provider: Provider, writer: Writer) -> None:
        assert run.batch is not None
        self._run = run
        self._batch = run.batch
        self._provider = provider
        self._request = provider.request  # with the cap of the latest line
        self._writer = writer
        self._lines = [(order, index) for order in run.batch.orders for index in order.indices]
        self._unheard = set(range(len(self._lines)))
        self._lost: list[int] = []
        self._answered: list[int] = []
        self._ids: set[int] = set()
        self._at_any_cost = False
        self._account, self.outcome = Account(), Outcome()
        self._errors: dict[tuple[CellKey, str, int | None], ErrorRecord] = {}
        self._unlabelled: list[int] = []
        self.successes = self.unreadable = 0  # lines, as the provider counts them

    def read(self, results: IO[bytes], at_any_cost: bool) -> None:
        """Journal its replies. Raises Failure if they are another model's, unless `at_any_cost`."""
        self._at_any_cost = at_any_cost
        self._writer.delete_entries(self._run)
        outbox, rows, size = Outbox(), 0, 0
        for turn, result, length in self._results(results):
            self.successes += result.status == 200
            if result.status is None:
                self._lost.append(turn)
            elif completion := self._completion(turn, result):
                # At the batch's own time, so that a merge knows it if two copies collect it.
                outbox.add(turn, [self._lines[turn][1]], completion, None, self._run.started_at)
                self._answered.append(turn)
                rows, size = rows + 1, size + length
            if rows >= _ROWS_AT_ONCE or size >= _BYTES_AT_ONCE:
                self._journal(outbox)
                outbox, rows, size = Outbox(), 0, 0
        self._journal(outbox)
        self.outcome.absent = len(self._unheard)

    def close(self, history: History, absent_but_billed: int, was_whole: bool = False) -> Outcome:
        """In a batch that `was_whole`, a line that is absent did not run out of time."""
        run, outcome = self._run, self.outcome
        worsts = sorted((self._lines[turn][0].worst_usd for turn in self._unheard), reverse=True)
        self._account.unconfirmed_usd += sum(worsts[:absent_but_billed])
        (self._unlabelled if was_whole else self._lost).extend(self._unheard)
        outcome.failed += len(self._unheard) * was_whole
        lost = sorted(self._lost)
        unlabelled = self._unlabelled if self._answered or not lost else []
        if lost and self._answered:
            run.cuts = [cut := self._cut(lost, history)]
            spared = {one.asked for one in cut.whole}
            unlabelled = [
                t for t in unlabelled if t < cut.first or self._lines[t][0].asked in spared
            ]
            # The cut leaves out one slow reply. If long replies are the cause, that adds up.
            unlabelled.append(lost[0])
        attempts = Counter(self._lines[turn][0].asked for turn in unlabelled)
        answered = {self._lines[turn][0].asked for turn in self._answered}
        outcome.refusals = {
            asked: failure
            for asked, failure in outcome.refusals.items()
            if asked not in answered or failure.kind is Kind.MODEL_STOPPED
        }
        outcome.lost, outcome.kept = len(lost), len(self._answered) - outcome.cut
        run.failed = [FailedAttempts(asked, False, None, n) for asked, n in attempts.items()]
        run.errors = list(self._errors.values())
        run.spend = {self._batch.model: self._account}
        run.drawn, run.turns = len(self._answered), len(self._lines)
        run.state, run.updated_at, self._batch.orders = "collected", time.time(), []
        self._writer.check_lock()
        self._writer.save_run(run)
        return outcome

    def _results(self, file: IO[bytes]) -> Iterator[tuple[int, Result, int]]:
        """Each line of ours once, with its length. One that cannot be read is as if absent."""
        file.seek(0)
        for line in filter(bytes.strip, file):
            try:
                result = self._provider.api.result(_decoded(line))
                nonce, _, turn = result.id.rpartition("-")
                if nonce != self._batch.nonce:
                    continue
                self._unheard.remove(int(turn))
            except ODD_SHAPE:
                self.unreadable += 1
                continue
            yield int(turn), result, len(line)

    def _completion(self, turn: int, result: Result) -> Completion | None:
        request, order = self._request, self._lines[turn][0]
        if (cap := order.max_tokens or DEFAULT_MAX_TOKENS) != request.max_tokens:
            request = self._request = replace(request, max_tokens=cap)
        exchange = None
        try:
            body = Body(WIRES[request.backend])
            body.feed(json.dumps(result.body).encode())
            completion = interpret(body, result.status or 0, {}, request.normal_ends)
            completion = checked(exchange := Exchange(request, 1, completion, {}, ()))
            if completion.id and self._provider.model.unique_ids:
                if (seen := hash((str(completion.id), completion.replies[0].text))) in self._ids:
                    usage = completion.billed or Usage(0, 0)
                    raise Failure(Kind.MODEL_STOPPED, CACHED, tokens=usage)
                self._ids.add(seen)
        except Failure as failure:
            # The study may be what is wrong.
            if exchange and ran_another_model(exchange) and not self._at_any_cost:
                waits = f"{failure.message}. Its batch waits for that, or for `mindread cancel`"
                raise safe_failure(Failure(failure.kind, waits), request) from None
            self._failed(turn, safe_failure(failure, request))
            return None
        self._charge(order, completion.billed)
        return completion

    def _failed(self, turn: int, failure: Failure) -> None:
        order = self._lines[turn][0]
        self.outcome.failed += 1
        key = (CellKey(*order.asked[:3]), LOGGED_AS[failure.kind], failure.status)
        error = self._errors.setdefault(key, ErrorRecord(*key, failure.message))
        error.count, error.last_at = error.count + 1, time.time()
        # A line that ends in an error is not billed, but one that succeeds with no use is.
        if failure.tokens or (failure.kind in MAYBE_BILLED and failure.status in (None, 200)):
            self._charge(order, failure.tokens)
        if failure.kind in (*BAD_REQUEST, Kind.MODEL_STOPPED):
            self.outcome.refusals[order.asked] = failure
        # A line has no duration, so any other failure may have come late.
        if failure.status not in _INSTANT_STATUSES and failure.kind is not Kind.MODEL_STOPPED:
            self._unlabelled.append(turn)

    def _charge(self, order: BatchOrder, usage: Usage | None) -> None:
        if usage is None or not usage.input_tokens:
            self._account.unconfirmed_usd += order.worst_usd
        elif self._batch.price:
            # A batch has its own price, whichever tier its replies name.
            self._account.confirmed_usd += Tariff(self._batch.price, {}).usd(usage)
        else:
            self._account.unpriced_input_tokens += usage.input_tokens
            self._account.unpriced_output_tokens += usage.output_tokens

    def _journal(self, outbox: Outbox) -> None:
        if (rows := outbox.delivery(None).rows) is None:
            return
        rows, turns = redacted(rows, self._provider.endpoint.secrets), rows["task"]
        orders = [self._lines[turn][0] for turn in turns.to_pylist()]
        asked = zip(*(order.asked for order in orders), strict=True)
        reply = [*rows.columns[:-1], [order.parent_label for order in orders]]
        columns = [*map(list, asked), *reply, pa.repeat(self._run.id, len(rows)), turns]
        self._writer.add_entry(
            self._run, pa.table(columns, schema.JOURNAL.names).cast(schema.JOURNAL)
        )

    def _cut(self, lost: list[int], history: History) -> Cut:
        """As after any interruption, with the order of its lines for that of dispatch."""
        losses = Counter(self._lines[turn][0].asked for turn in lost)
        answers = Counter(self._lines[turn][0].asked for turn in self._answered)
        whole = [
            LeftWhole(asked, losses[asked])
            for asked, (stored, forgiven) in history(set(answers)).items()
            if is_left_whole(stored + answers[asked], forgiven + losses[asked])
        ]
        spared = {one.asked for one in whole}
        after = (turn for turn in self._answered if turn > lost[0])
        self.outcome.cut = sum(self._lines[turn][0].asked not in spared for turn in after)
        return Cut(self._batch.model, lost[0], len(self._lines) - 1, whole)


def _decoded(line: bytes) -> Any:
    try:
        return msgspec.json.decode(line)
    except ValueError:  # a lone surrogate or a split character is still a paid sample
        return json.loads(line.decode(errors="replace"), strict=False)
