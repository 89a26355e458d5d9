"""Taking in the results of a batch that is over.

Each line of a batch asks for one sample, and its line number serves as its sequence number (its
place in the order of dispatch). Replies go to the store's journal, but count only once the batch's
record says that it is closed. Until then, collecting can be done again from the start, with nothing
doubled.

If a batch expires, the replies after its first unrun line are censored (kept aside and drawn again),
since the lines that ran out of time may be those with long replies.
"""

import json
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any, NamedTuple

import msgspec
import pyarrow as pa

from pipeline.backends.failure import BAD_REQUEST, Failure, FailureKind
from pipeline.backends.hosted.body import MALFORMED_JSON_ERRORS, ResponseBody
from pipeline.backends.hosted.http import redacted_failure
from pipeline.backends.hosted.invariants import Exchange, check_exchange, ran_another_model
from pipeline.backends.hosted.pricing import Pricing
from pipeline.backends.hosted.responses import RESPONSE_CACHE_PROBLEM, read_completion
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS, Completion, Usage
from pipeline.backends.providers.batch_api import BatchResult
from pipeline.backends.providers.registry import PROVIDERS
from pipeline.sampling.attempts import Attempt, AttemptLog, Bill, may_be_billed
from pipeline.sampling.batch.endpoint import BatchEndpoint
from pipeline.sampling.censoring import (
    PromptTally,
    censor_range,
    count_exempted_losses,
    exempt_prompts,
)
from pipeline.sampling.messages import Outbox, redact_secrets
from storage import schema
from storage.layout import CellKey
from storage.prompts import FullPromptKey, Prompts
from storage.runs import Account, BatchOrder, CensoredRange, RunRecord
from storage.writer import Writer

# Replies are journalled in pieces of at most about this size, to bound the memory used.
_ROWS_AT_ONCE = 1000
_BYTES_AT_ONCE = 8 << 20


@dataclass
class BatchOutcome:
    """What became of a closed batch's lines."""

    kept: int = 0  # replies that count as samples
    censored: int = 0  # replies that do not, since they came after a line that was not run
    failed: int = 0
    not_run: int = 0  # because the batch expired or was cancelled
    # The failures that another try would meet too, by prompt key.
    refusals: dict[FullPromptKey, Failure] = field(default_factory=dict)


class _Line(NamedTuple):
    """The sample that one line of the batch asks for."""

    order: BatchOrder  # the run of one prompt's samples that it belongs to
    sample_index: int


class BatchCollector:
    """Reads one batch's results into the journal, and then closes its record."""

    def __init__(
        self, run: RunRecord, batch_endpoint: BatchEndpoint, writer: Writer, prompts: Prompts
    ) -> None:
        assert run.batch is not None
        self.successes = 0  # the lines that the provider counts as answered
        self.unreadable = 0  # the lines of the results that could not be read
        self._run = run
        self._batch = run.batch
        self._batch_endpoint = batch_endpoint
        self._writer = writer
        self._prompts = prompts
        # Replies are checked against this. It is given each line's `max_tokens` in turn.
        self._request = batch_endpoint.blank_request
        # A batch has its own price, whichever service tier its replies name.
        self._pricing = Pricing(run.batch.price, {}) if run.batch.price else None
        self._lines = [_Line(order, index) for order in run.batch.orders for index in order.indices]
        # These three hold line numbers.
        self._absent = set(range(len(self._lines)))  # not mentioned in the results
        self._not_run: list[int] = []
        self._answered: list[int] = []
        self._attempts: dict[int, Attempt] = {}  # by line number, for each line that ran
        self._reply_hashes: set[int] = set()

    @property
    def absent(self) -> int:
        """How many of the batch's lines the results do not mention."""
        return len(self._absent)

    def read(self, results: IO[bytes], give_up_wrong_model: bool) -> None:
        """Journal the replies in a downloaded file of results.

        Raise Failure if they name another model, since the study may be what is wrong. With
        `give_up_wrong_model`, such replies are failed lines instead.
        """
        self._writer.delete_batch_replies(self._run)
        outbox, rows, size = Outbox(), 0, 0
        for number, result, length in self._parse_results(results):
            if result.status is None:  # it has no HTTP status, so the provider never ran it
                self._not_run.append(number)
                continue
            if result.status == 200:
                self.successes += 1
            completion = self._read_line(number, result, give_up_wrong_model)
            if completion is None:
                continue
            self._answered.append(number)
            # The reply is dated by the batch, not by this moment. If two copies of the store collect
            # the batch, a merge can then tell that they hold the same reply.
            index = self._lines[number].sample_index
            outbox.add(number, [index], completion, took_s=None, created_at=self._run.started_at)
            rows += 1
            size += length
            if rows >= _ROWS_AT_ONCE or size >= _BYTES_AT_ONCE:
                self._journal(outbox)
                outbox, rows, size = Outbox(), 0, 0
        self._journal(outbox)

    def close(self, absent_but_billed: int, ran_to_the_end: bool = False) -> BatchOutcome:
        """Settle the batch and save its record as closed, which makes its replies count.

        `absent_but_billed` is how many of the absent lines may have been paid for. If the batch
        `ran_to_the_end`, an absent line has failed. Otherwise it is taken to have run out of time.
        """
        run = self._run
        self._add_attempts_for_absent_lines(absent_but_billed, ran_to_the_end)
        not_run = self._not_run if ran_to_the_end else [*self._not_run, *self._absent]
        outcome = BatchOutcome(
            failed=sum(attempt.failed_samples for attempt in self._attempts.values()),
            not_run=len(not_run),
            refusals=self._lasting_refusals(),
        )
        if not_run and not self._batch.is_for_judges:  # a judge's reply is never censored
            outcome.censored = self._censor(not_run)
        outcome.kept = len(self._answered) - outcome.censored
        self._record_attempts()

        run.drawn = len(self._answered)
        run.next_sequence_number = len(self._lines)
        run.state = "collected"
        run.updated_at = time.time()
        self._batch.orders = []  # it no longer holds any samples back from being drawn
        self._writer.check_lock()
        self._writer.save_run(run)
        return outcome

    def _parse_results(self, file: IO[bytes]) -> Iterator[tuple[int, BatchResult, int]]:
        """Yield the number, result and length in bytes of each of our lines, once each.

        A line that cannot be read, or that repeats another, is counted as unreadable.
        """
        file.seek(0)
        for text in file:
            if not text.strip():
                continue
            try:
                result = self._batch_endpoint.api.parse_result(_decode_json(text))
                # A line's id is the batch's random nonce, a hyphen and the line's number.
                nonce, _, number = result.id.rpartition("-")
                if nonce != self._batch.nonce:
                    continue
                self._absent.remove(int(number))  # a repeat raises KeyError, which is caught
            except MALFORMED_JSON_ERRORS:
                self.unreadable += 1
                continue
            yield int(number), result, len(text)

    def _read_line(
        self, number: int, result: BatchResult, give_up_wrong_model: bool
    ) -> Completion | None:
        """Note the attempt of a line that ran. Return its reply, or None if it failed."""
        token_cap = self._lines[number].order.max_tokens or DEFAULT_MAX_TOKENS
        if token_cap != self._request.max_tokens:
            self._request = replace(self._request, max_tokens=token_cap)
        request = self._request
        exchange = None
        try:
            body = ResponseBody(PROVIDERS[request.backend])
            body.feed(json.dumps(result.body).encode())
            # `normal_ends` are further finish reasons that the study accepts as normal.
            completion = read_completion(body, result.status or 0, {}, request.normal_ends)
            exchange = Exchange(request, choices=1, completion=completion, headers={}, streamed=())
            completion = check_exchange(exchange)
            self._check_not_replayed(completion)
        except Failure as failure:
            if exchange and ran_another_model(exchange) and not give_up_wrong_model:
                message = f"{failure.message}. Its batch waits for that, or for `mindread cancel`"
                raise redacted_failure(Failure(failure.kind, message), request) from None
            attempt = Attempt(failure=redacted_failure(failure, request), failed_samples=1)
            if may_be_billed(failure, in_a_batch=True):
                attempt.bill = Bill.for_call(self._pricing, failure.tokens, samples=0)
            self._attempts[number] = attempt
            return None
        self._attempts[number] = Attempt(Bill.for_call(self._pricing, completion.billed, samples=1))
        return completion

    def _check_not_replayed(self, completion: Completion) -> None:
        """Raise Failure if an earlier line had the same reply id and text, as from a cache."""
        if not (completion.id and self._batch_endpoint.model.unique_ids):
            return
        reply_hash = hash((str(completion.id), completion.replies[0].text))
        if reply_hash in self._reply_hashes:
            # Empty usage marks it as billed, at its worst case.
            raise Failure(
                FailureKind.MODEL_STOPPED,
                RESPONSE_CACHE_PROBLEM,
                tokens=completion.billed or Usage(0, 0),
            )
        self._reply_hashes.add(reply_hash)

    def _journal(self, outbox: Outbox) -> None:
        """Write these replies to the journal. Their `task` column holds their line numbers."""
        rows = outbox.delivery().rows
        if rows is None:
            return
        rows = redact_secrets(rows, self._batch_endpoint.endpoint.secrets)
        line_numbers = rows["task"]
        orders = [self._lines[number].order for number in line_numbers.to_pylist()]
        prompt_key_parts = zip(*(order.prompt_key for order in orders), strict=True)
        # These are in the order of `schema.JOURNAL`.
        columns = [
            *(list(values) for values in prompt_key_parts),
            *rows.drop_columns("task").columns,
            [order.parent_label for order in orders],
            pa.repeat(self._run.id, len(rows)),
            line_numbers,
        ]
        entry = pa.table(columns, schema.JOURNAL.names).cast(schema.JOURNAL)
        self._writer.journal_batch_replies(self._run, entry)

    def _add_attempts_for_absent_lines(self, billed: int, have_failed: bool) -> None:
        """Note the absent lines' attempts.

        It is not known which of them were billed, so the `billed` dearest are charged.
        """
        dearest_first = sorted(self._absent, key=lambda n: -self._lines[n].order.worst_usd)
        for position, number in enumerate(dearest_first):
            self._attempts[number] = Attempt(
                bill=Bill(unmetered=1) if position < billed else None,
                failed_samples=1 if have_failed else 0,
            )

    def _lasting_refusals(self) -> dict[FullPromptKey, Failure]:
        """Return the failures that stop the model, and the refusals of prompts with no reply."""
        answered_prompts = {self._prompt_key(number) for number in self._answered}
        refusals = {}
        for number, attempt in self._attempts.items():
            failure = attempt.failure
            if failure is None:
                continue
            prompt_key = self._prompt_key(number)
            is_always_refused = failure.kind in BAD_REQUEST and prompt_key not in answered_prompts
            if is_always_refused or failure.kind is FailureKind.MODEL_STOPPED:
                refusals[prompt_key] = failure
        return refusals

    def _censor(self, not_run: list[int]) -> int:
        """Censor the replies after the first line that was not run, and return how many there are.

        The lines that ran out of time may be those with long replies, so keeping the later ones
        would bias the answers. This writes the range into the batch's record, and changes which
        attempts count as failed.
        """
        if not self._answered:
            # `failed_samples` counts losses that may bias the replies kept, and here none is kept.
            for attempt in self._attempts.values():
                attempt.failed_samples = 0
            return 0
        censored = self._range_to_censor(not_run)
        self._run.censored = [censored]
        exempt = exempt_prompts(censored)

        def is_censored(number: int) -> bool:
            return number >= censored.first and self._prompt_key(number) not in exempt

        for number, attempt in self._attempts.items():
            if is_censored(number):
                attempt.failed_samples = 0
        # Censoring still leaves out one slow reply, that of the first line not run. If long replies
        # are what makes batches expire, that adds up, so it counts as an unlabelled attempt: a
        # failure that may have hidden an answer, which analysis holds against the verdict.
        self._attempts.setdefault(censored.first, Attempt()).failed_samples = 1
        return sum(1 for number in self._answered if is_censored(number))

    def _range_to_censor(self, not_run: list[int]) -> CensoredRange:
        """Return the range from the first line not run to the last line, with its exempt prompts.

        A prompt is exempt from censoring if it has so many replies that its losses cannot matter.
        """
        store = self._writer.store
        losses = Counter(self._prompt_key(number) for number in not_run)
        new_replies = Counter(self._prompt_key(number) for number in self._answered)
        earlier_losses = count_exempted_losses(store.runs())
        samples = store.samples()
        stored_replies: Counter[FullPromptKey] = Counter()
        for cell in {CellKey(*prompt_key[:3]) for prompt_key in new_replies}:
            stored = samples.stored_indices(cell, self._prompts[cell])
            for (role, prompt), index_ranges in stored.items():
                stored_replies[*cell, role, prompt] = sum(len(indices) for indices in index_ranges)
        tallies = {
            key: PromptTally(stored_replies[key] + count, losses[key], earlier_losses[key])
            for key, count in new_replies.items()
        }
        return censor_range(self._batch.model, min(not_run), len(self._lines) - 1, tallies)

    def _record_attempts(self) -> None:
        """Replace the batch's reservation by what its lines really cost, and log their failures."""
        run = self._run
        run.spend = {self._batch.model: Account()}
        run.errors = []
        run.failed = []
        log = AttemptLog(run)
        for number, attempt in self._attempts.items():
            order = self._lines[number].order
            is_priced = self._pricing is not None
            log.record(order.prompt_key, attempt, worst_usd=order.worst_usd, is_priced=is_priced)

    def _prompt_key(self, line_number: int) -> FullPromptKey:
        return self._lines[line_number].order.prompt_key


def _decode_json(text: bytes) -> Any:
    """Decode a line of results. One with a lone surrogate or a split character is still a sample."""
    try:
        return msgspec.json.decode(text)
    except ValueError:
        return json.loads(text.decode(errors="replace"), strict=False)
