"""Filling one batch, and creating it at the provider.

Its record, with its worst case reserved, is in the store before the provider is asked to create it.
So a sweep that dies at any point leaves no batch that the store does not know of.

A task is the work that one prompt lacks, and its samples are numbered by index. A batch's "nonce"
is a random id of our own, by which it can be found if the provider's id never reaches us.
"""

import random
import tempfile
import time
import uuid
from dataclasses import dataclass, field
from typing import IO

import msgspec

from pipeline import __version__
from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.hosted.endpoint import Request
from pipeline.backends.hosted.http import SEED_BITS
from pipeline.backends.hosted.pricing import worst_tokens, worst_usd
from pipeline.backends.providers.batch_api import BatchApi
from pipeline.sampling.batch.endpoint import BatchEndpoint
from pipeline.sampling.queue import Task, TaskKind
from storage.catalog import Price
from storage.runs import Account, Batch, BatchOrder, RunRecord
from storage.writer import Writer

_MOST_BYTES = 100 << 20  # for a batch's file: about half of the lowest limit of any provider
_LINE_OVERHEAD_BYTES = 150  # allowed for what surrounds a request's body, such as the line's id
_BYTES_PER_TOKEN = 3  # on the safe side for a provider's queue, which counts prompt tokens
_LINE_OVERHEAD_TOKENS = 10  # allowed for each prompt, beyond its text
_LIVE_ONLY_FIELDS = ("stream", "service_tier")  # left out of a batched request
# After a time-out, a conflict or any 5xx, the batch may exist all the same.
_SURELY_REFUSED_STATUSES = set(range(300, 500)) - {408, 409, 425, 499}


def queued_tokens(task: Task) -> int:
    """Return about how much of a provider's batch queue one of the task's samples takes."""
    return len(task.query.text.encode()) // _BYTES_PER_TOKEN + _LINE_OVERHEAD_TOKENS


def worst_line_usd(task: Task, batch_price: Price | None) -> float:
    """Return the most that one of the task's samples can cost in a batch, or 0 with no price."""
    if batch_price is None:
        return 0.0
    return worst_usd(batch_price, *worst_tokens(task.query))


@dataclass(eq=False)
class BatchDraft:
    """A batch that is being filled, and what there is still room for. Each line is one sample."""

    price: Price | None  # the batch price, or None if the model has no price
    free_lines: int
    free_tokens: float  # prompt tokens, in the provider's batch queue
    free_usd: float  # for the lines' worst-case cost
    free_bytes: int = _MOST_BYTES
    orders: list[tuple[Task, range]] = field(default_factory=list)  # each with its indices
    requests: dict[Task, Request] = field(default_factory=dict)  # what each task's lines send

    @property
    def lines(self) -> int:
        return sum(len(indices) for _, indices in self.orders)

    @property
    def tokens(self) -> int:
        return sum(len(indices) * queued_tokens(task) for task, indices in self.orders)

    def add(self, task: Task, request: Request, most: int) -> int:
        """Add as many of the task's next samples as fit, up to `most`, and return how many.

        This does not take them from the task. The caller must lease exactly that many next.
        """
        line_bytes = len(msgspec.json.encode(request.body)) + _LINE_OVERHEAD_BYTES
        line_tokens = queued_tokens(task)
        line_usd = worst_line_usd(task, self.price)
        fit_by_size = self.free_bytes // line_bytes
        if not self.orders:  # a line of any size may go alone, for the provider to judge
            fit_by_size = max(fit_by_size, 1)
        limits = [most, self.free_lines, fit_by_size, self.free_tokens / line_tokens]
        if line_usd:
            limits.append(self.free_usd / line_usd)
        count = int(min(limits))
        if count <= 0:
            return 0
        self.orders.append((task, task.next_indices[:count]))
        self.requests[task] = request
        self.free_lines -= count
        self.free_bytes -= count * line_bytes
        self.free_tokens -= count * line_tokens
        self.free_usd -= count * line_usd
        return count


def create_batch(draft: BatchDraft, batch_endpoint: BatchEndpoint, writer: Writer) -> RunRecord:
    """Upload the draft, save its record, have the provider create it, and return that record.

    Raise Failure if it was surely not created. If that is in doubt, the record's batch has no id.
    """
    api = batch_endpoint.api
    run = _make_run_record(draft, batch_endpoint)
    batch = run.batch
    assert batch is not None
    first_request = next(iter(draft.requests.values()))  # all of them have the same headers
    with tempfile.TemporaryFile() as file:
        _write_lines(file, draft, api, batch.nonce)
        uploaded = batch_endpoint.call(api.upload, file, batch.nonce, like=first_request)
        run.started_at = time.time()
        writer.check_lock()
        writer.save_run(run)
        try:
            created = batch_endpoint.call(
                api.create, uploaded, batch.nonce, batch_endpoint.model.model, like=first_request
            )
        except Failure as failure:
            if (
                failure.kind is FailureKind.UNREACHABLE
                or failure.status in _SURELY_REFUSED_STATUSES
            ):
                writer.delete_run(run)
                raise
            return run
    batch.id = created.id
    batch.is_validating = created.is_validating
    writer.save_run(run)
    return run


def _make_run_record(draft: BatchDraft, batch_endpoint: BatchEndpoint) -> RunRecord:
    """Return the record that holds the draft's samples, and reserves their worst case."""
    now = time.time()
    nonce = uuid.uuid4().hex
    orders = [
        BatchOrder(
            task.prompt_key,
            indices.start,
            indices.stop,
            indices.step,
            worst_usd=worst_line_usd(task, draft.price),
            parent_label=task.derived_from,
            max_tokens=draft.requests[task].max_tokens,
        )
        for task, indices in draft.orders
    ]
    batch = Batch(
        is_for_judges=any(task.kind is TaskKind.JUDGE for task in draft.requests),
        nonce=nonce,
        model=batch_endpoint.model.name,
        address=batch_endpoint.endpoint.base_url,
        key_digest=batch_endpoint.key_digest,
        price=draft.price,
        orders=orders,
        lines=draft.lines,
        tokens=draft.tokens,
        ends_by=now + batch_endpoint.api.completion_window_s,
        results_until=now + batch_endpoint.api.results_retention_s,
    )
    reserved_usd = sum(len(order.indices) * order.worst_usd for order in orders)
    return RunRecord(
        id=f"batch-{nonce}",
        version=__version__,
        started_at=now,
        updated_at=now,
        spend={batch.model: Account(reserved_usd=reserved_usd)},
        batch=batch,
    )


def _write_lines(file: IO[bytes], draft: BatchDraft, api: BatchApi, nonce: str) -> None:
    """Write the batch's input file. Each line's id is the batch's nonce and the line's number."""
    opening, separator, closing = api.file_delimiters
    line_tasks = [task for task, indices in draft.orders for _ in indices]
    file.write(opening)
    for number, task in enumerate(line_tasks):
        request = draft.requests[task]
        body = {key: value for key, value in request.body.items() if key not in _LIVE_ONLY_FIELDS}
        if request.sends_seeds:
            body["seed"] = random.getrandbits(SEED_BITS)
        if number > 0:
            file.write(separator)
        file.write(msgspec.json.encode(api.request_line(f"{nonce}-{number}", body)))
    file.write(closing)
    file.flush()
