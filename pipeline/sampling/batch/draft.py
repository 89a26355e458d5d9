"""Making a batch. Its intent is in the store before the provider is asked to create it."""

import random
import tempfile
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO

import msgspec

from pipeline import __version__
from pipeline.backends.batch.protocol import BatchApi
from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.endpoint import Request
from pipeline.backends.hosted.pricing import worst_tokens, worst_usd
from pipeline.sampling.batch.provider import Provider
from pipeline.sampling.queue import Task
from storage.runs import Account, Batch, BatchOrder, RunRecord
from storage.schema import Price
from storage.writer import Writer

MOST_BYTES = 100 << 20  # about half of the lowest that a provider allows
_LINE_OVERHEAD_BYTES = 150
_BYTES_PER_TOKEN = 3  # on the safe side for a provider's queue, which counts prompt tokens
_TOKENS_PER_LINE = 10
_LIVE_ONLY = ("stream", "service_tier")
# After a time-out, a conflict or any 5xx, the batch may exist all the same.
_SURELY_REFUSED = set(range(300, 500)) - {408, 409, 425, 499}


@dataclass(eq=False)
class Draft:
    """A batch that is being filled, and what there is still room for."""

    lines: int
    tokens: float
    usd: float
    price: Price | None
    bytes: int = MOST_BYTES
    orders: list[tuple[Task, range]] = field(default_factory=list)
    requests: dict[Task, Request] = field(default_factory=dict)

    @property
    def filled_lines(self) -> int:
        return sum(len(run) for _, run in self.orders)

    @property
    def filled_tokens(self) -> int:
        return sum(len(run) * queued_tokens(task) for task, run in self.orders)

    def take(self, task: Task, request: Request, most: int) -> int:
        """As many of the task's next samples as fit."""
        size = len(msgspec.json.encode(request.body)) + _LINE_OVERHEAD_BYTES
        worst = self.worst(task)
        limits = (
            self.lines,
            max(self.bytes // size, not self.orders),
            self.tokens / queued_tokens(task),
        )
        count = int(min(most, *limits, self.usd / worst if worst else most))
        if count > 0:
            self.orders.append((task, task.next_run[:count]))
            self.requests[task] = request
            self.lines, self.bytes = self.lines - count, self.bytes - count * size
            self.tokens -= count * queued_tokens(task)
            self.usd -= count * worst
        return max(0, count)

    def worst(self, task: Task) -> float:
        return worst_usd(self.price, *worst_tokens(task.query)) if self.price else 0.0


def queued_tokens(task: Task) -> int:
    return len(task.query.text.encode()) // _BYTES_PER_TOKEN + _TOKENS_PER_LINE


def submit(draft: Draft, provider: Provider, writer: Writer) -> RunRecord:
    """Raises Failure if it was surely not created. One that may have been is given with no id."""
    run, like = _intent(draft, provider), next(iter(draft.requests.values()))
    assert run.batch is not None
    with tempfile.TemporaryFile() as file:
        _write_lines(file, draft, provider.api, run.batch.nonce)
        uploaded = provider.call(provider.api.upload, file, run.batch.nonce, like=like)
        run.started_at = time.time()
        writer.check_lock()
        writer.save_run(run)
        try:
            created = provider.call(
                provider.api.create, uploaded, run.batch.nonce, provider.model.model, like=like
            )
        except Failure as failure:
            if failure.kind is Kind.UNREACHABLE or failure.status in _SURELY_REFUSED:
                writer.delete_run(run)
                raise
            return run
    run.batch.id, run.batch.is_checking = created.id, created.is_checking
    writer.save_run(run)
    return run


def _intent(draft: Draft, provider: Provider) -> RunRecord:
    now, nonce, api = time.time(), uuid.uuid4().hex, provider.api
    orders = [
        BatchOrder(
            task.asked,
            run.start,
            run.stop,
            run.step,
            worst_usd=draft.worst(task),
            parent_label=task.parent_label,
            max_tokens=draft.requests[task].max_tokens,
        )
        for task, run in draft.orders
    ]
    batch = Batch(
        nonce=nonce,
        model=provider.model.name,
        address=provider.endpoint.base_url,
        key_digest=provider.key_digest,
        price=draft.price,
        orders=orders,
        lines=draft.filled_lines,
        tokens=draft.filled_tokens,
        ends_by=now + api.ENDS_WITHIN_S,
        results_until=now + api.RESULTS_KEEP_S,
    )
    account = Account(reserved_usd=sum(len(order.indices) * order.worst_usd for order in orders))
    return RunRecord(
        f"batch-{nonce}", __version__, now, now, spend={batch.model: account}, batch=batch
    )


def _write_lines(file: IO[bytes], draft: Draft, api: BatchApi, nonce: str) -> None:
    before, between, after = api.FRAME
    tasks: Sequence[Task] = [task for task, run in draft.orders for _ in run]
    for turn, task in enumerate(tasks):
        request = draft.requests[task]
        body = {name: value for name, value in request.body.items() if name not in _LIVE_ONLY}
        if request.seeded:
            body["seed"] = random.getrandbits(52)
        file.write(
            (between if turn else before) + msgspec.json.encode(api.line(f"{nonce}-{turn}", body))
        )
    file.write(after)
    file.flush()
