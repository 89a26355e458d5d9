"""One sweep from start to end: lock, draw what is missing, fold."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime
from typing import TYPE_CHECKING

from pipeline import __version__
from pipeline.analysis.spend import total_spend
from pipeline.backends.endpoint import Endpoint
from pipeline.backends.weights import weights_source
from pipeline.errors import STOPPED_SHORT, InputError, exit_on_error
from pipeline.sampling.books import Books, lacks_scores, stored_scores
from pipeline.sampling.budget import Ledger
from pipeline.sampling.cluster import Cluster, connect
from pipeline.sampling.signals import Interrupts
from pipeline.sampling.streams import Stream, make_streams
from pipeline.study.catalog import catalog_for
from pipeline.study.plan import Plan
from pipeline.terminal import say, usd, warn
from storage.layout import CellKey
from storage.reader import Store
from storage.schema import Catalog, RunRecord
from storage.writer import Writer

if TYPE_CHECKING:
    from pipeline.sampling.pool import Pool


def run_sweep(
    plan: Plan, store: Store, endpoints: Mapping[str, Endpoint], interrupts: Interrupts
) -> bool:
    """True if every sample is stored."""
    with ExitStack() as stack:
        writer = stack.enter_context(Writer(store))
        catalog = catalog_for(plan, store)
        sweep = _Sweep(plan, writer, catalog, endpoints, interrupts, stack)
        if plan.study.precision is None:
            complete = not sweep.draw({cell.key: plan.study.samples for cell in plan.cells})
        else:
            from pipeline.sampling.precision import draw_to_precision

            complete = draw_to_precision(plan, writer, catalog, sweep.draw)
        with exit_on_error(STOPPED_SHORT, interrupts.last_words):
            sweep.end("finished" if complete else "stopped short")
    return complete


class _Sweep:
    """What lasts from one round of drawing to the next. Ray starts only if there is work."""

    def __init__(
        self,
        plan: Plan,
        writer: Writer,
        catalog: Catalog,
        endpoints: Mapping[str, Endpoint],
        interrupts: Interrupts,
        stack: ExitStack,
    ) -> None:
        self._plan, self._writer, self._catalog = plan, writer, catalog
        self._endpoints, self._interrupts, self._stack = endpoints, interrupts, stack
        self._earlier = writer.store.runs()
        self._run = RunRecord(writer.run_id, __version__, time.time())
        self._cluster: Cluster | None = None
        self._failed: set[CellKey] = set()
        self._open_pools = ExitStack()  # closed once a round's samples are safe, as that is slow

    def draw(self, targets: Mapping[CellKey, int]) -> set[CellKey]:
        """Fill these cells to their targets, and give those that fell short."""
        plan, writer = self._plan, self._writer
        self._open_pools.close()
        wanted = targets.keys() - self._failed
        cells = [cell for cell in plan.cells if cell.key in wanted]
        streams = make_streams(cells, writer.store.samples([]), targets)
        scores = stored_scores(writer.store.exact_scores())
        earlier = total_spend(self._earlier, plan.study.models).charged
        ledger = Ledger(self._run, streams, plan.study.budget_usd, earlier)
        wanting = [
            stream
            for stream in streams
            if (stream.missing and not ledger.exhausted_for(stream)) or lacks_scores(scores, stream)
        ]
        if wanting:
            say(f"Drawing {sum(s.missing for s in streams):,} samples in {len(cells):,} cells")
            self._connect()
        books = Books(writer, self._catalog, self._run, streams, ledger)
        pools = self._pools(books, wanting) if wanting else []

        with exit_on_error(STOPPED_SHORT, self._interrupts.last_words):
            writer.save_catalog(self._catalog)
            if pools:
                writer.prepare()
                self._coordinate(books, pools)
            writer.fold()
        if any(stream.is_live and ledger.exhausted_for(stream) for stream in streams):
            warn(
                f"The budget of {usd(plan.study.budget_usd or 0)} cannot cover the worst case of "
                "another call. Raise `budget_usd` or --budget, or lower `max_tokens`."
            )
        self._failed |= {stream.cell.key for stream in streams if stream.failed}
        short = {s.cell.key for s in streams if s.missing or books.lacks_scores(s)}
        return short | (targets.keys() - wanted)

    def _connect(self) -> None:
        if self._cluster is None:
            try:
                self._cluster = self._stack.enter_context(connect())
            except SystemExit:  # Ray's own SIGTERM handler
                self._interrupts.leave()
            self._interrupts.install()
            self._stack.enter_context(self._open_pools)

    def _pools(self, books: Books, wanting: list[Stream]) -> "list[Pool]":
        # Imported once Ray's environment is set.
        from pipeline.sampling.api_pool import ApiPool
        from pipeline.sampling.engine_pool import EnginePool, need_of

        cluster, source = self._cluster, self._plan.source
        assert cluster is not None
        names = {stream.cell.model.name for stream in wanting}
        today = datetime.fromisoformat(self._catalog.created)
        engines: list[EnginePool] = []
        for model in (m for m in self._plan.models if m.is_local and m.name in names):
            need = need_of(model, cluster)
            if cluster.embedded and not any(map(need.fits, cluster.nodes())):
                raise InputError(
                    f"{model.name} needs {need}, which this machine does not have. Change its "
                    "`gpus` or `memory_gb`, leave it out with --models, or use a cluster."
                )
            weights = weights_source(model, source.document.path.parent)
            engines.append(EnginePool(books, cluster, model, weights, today, engines))
        return [ApiPool(books, cluster, self._endpoints, time.monotonic()), *engines]

    def _coordinate(self, books: Books, pools: "list[Pool]") -> None:
        from pipeline.sampling.coordinator import Coordinator

        for pool in pools:
            self._open_pools.callback(pool.close)
        with self._interrupts.deferred():
            Coordinator(books, pools, self._interrupts).run()
            if self._interrupts.received:
                self.end("interrupted")
                self._writer.close()

    def end(self, state: str) -> None:
        self._run.state, self._run.updated_at = state, time.time()
        if self._cluster is not None:
            self._writer.save_run(self._run)
        say(f"Drew {self._run.drawn:,} samples.")
        spend = total_spend([*self._earlier, self._run], self._plan.study.models)
        if spend.charged:
            say(f"Spend in this store: {spend}.")
