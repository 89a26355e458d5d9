"""Analysing a store, and what a program is given of the outcome."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from pipeline.analysis.distributions import distribution_parts
from pipeline.analysis.labels.coded import plain
from pipeline.analysis.labels.labelling import SCHEMA
from pipeline.analysis.labels.table import Labels
from pipeline.analysis.shortfall import BY_PROMPT, shortfall
from pipeline.analysis.tables import Analysis, analyse
from pipeline.config.fields import suggestion
from pipeline.errors import InputError, store_faults_as
from pipeline.reading.answers import OwnReader
from storage import StoreChanged, layout, schema
from storage.files import Files
from storage.reader import Store
from storage.results import Output

_ANALYSIS_ATTEMPTS = 4
# With its time, as a reply whose file was moved out may have been drawn again since.
_SAME_REPLY = ["role", "prompt", "index", "created_at"]
_REPLY = pl.DataFrame(schema.SAMPLE.empty_table()).schema
_LABEL = {
    name: kind
    for name, kind in pl.DataFrame(plain(SCHEMA.empty_table())).schema.items()
    if name not in [*_REPLY, "excerpt"]
}


def analyze_store(
    store: Store,
    smoothing: float | None = None,
    readers: Mapping[str, OwnReader] | None = None,
    out: str | os.PathLike[str] | None = None,
    include_retired: bool = False,
) -> Analysis:
    """Write the store's tables and its report: there, or in the folder `out`.

    If the store or the tables change meanwhile, it starts again, so it never replaces newer ones.
    """
    store.require()  # before anything is made in it
    if out is not None and not os.fspath(out).strip():
        raise InputError("--out is empty. Give a folder, or leave it out for the store's own.")
    output = Output.for_store(store, None if out is None else os.fspath(out))
    retrying = Retrying(
        retry=retry_if_exception_type(StoreChanged),
        stop=stop_after_attempt(_ANALYSIS_ATTEMPTS),
        reraise=True,
    )
    compute = partial(analyse, store, smoothing, readers, include_retired)
    return retrying(_write_results, store, output, compute)


def _write_results(store: Store, output: Output, compute: Callable[[], Analysis]) -> Analysis:
    basis = output.basis(store)
    # Charts are drawn outside Python, on one core.
    with store.unchanged_since(basis.changes), ThreadPoolExecutor(1) as drawing:
        drawing.submit(_start_drawing)
        analysis = compute()
        from pipeline.report.figures import make_figures
        from pipeline.report.page import render_report

        figures = drawing.submit(lambda: list(make_figures(analysis)))
        with output.replacing(store, basis) as draft:
            draft.write_labels(analysis.labels.file)
            draft.write_table("distributions", distribution_parts(analysis.results))
            for name, table in analysis.tables.items():
                draft.write_table(name, [table])
            draft.write_report(*render_report(analysis, figures.result))
    return analysis


def _start_drawing() -> None:
    from pipeline.report.charts import start_engine  # it takes a second to import, and to start

    start_engine()


class Results:
    """A store's tables as last written."""

    def __init__(
        self,
        location: str | os.PathLike[str],
        complete: bool | None = None,
        problems: Sequence[str] = (),
    ) -> None:
        with store_faults_as(InputError):
            self._output = Output(Files(location))
            self._store = self._output.store()
            self._store.require()
        self.location = self._output.files.location
        self.problems = list(problems)
        self.complete = self._cover() if complete is None else complete

    def __repr__(self) -> str:
        return f"Results({self.location!r}, complete={self.complete})"

    @property
    def report(self) -> Path | str:
        """Where report.html is: a path, or for S3 its address."""
        where = self._output.files.show(layout.REPORT)
        return Path(where) if self._output.files.is_local else where

    def table(self, name: str) -> pl.DataFrame:
        with store_faults_as(InputError):
            if not (names := self._output.table_names()):
                raise self._not_analysed()
            if name not in names:
                raise InputError(f"There is no table `{name}`; {suggestion(name, names)}")
            return self._output.scan_table(name).collect()

    def samples(self) -> pl.LazyFrame:
        """Each reply that the tables count, with its label. Only the columns used are read."""
        if (labels := Labels.last_written(self._output.files)) is None:
            raise self._not_analysed()

        def source(
            columns: list[str] | None, predicate: pl.Expr | None, most: int | None, _: Any
        ) -> Iterator[pl.DataFrame]:
            columns = [*_LABEL, *_REPLY] if columns is None else columns
            needed = {*columns, *(() if predicate is None else predicate.meta.root_names())}
            for rows in self._labelled(
                labels, [name for name in _REPLY if name in {*needed, *_SAME_REPLY}]
            ):
                if most is not None:
                    rows, most = rows.head(most), max(0, most - len(rows))
                yield (rows if predicate is None else rows.filter(predicate)).select(columns)
                if most == 0:
                    return

        return register_io_source(source, schema=_LABEL | dict(_REPLY))

    def _labelled(self, labels: Labels, columns: list[str]) -> Iterator[pl.DataFrame]:
        samples = self._store.samples(columns)
        for cell in dict.fromkeys(group.cell for group in labels.groups):
            its_labels = pl.concat(labels.of_cell(cell, [*_LABEL, *_SAME_REPLY]))
            for rows in filter(len, samples.read(cell, columns)):
                replies = pl.DataFrame(rows)
                near = pl.col("index").is_between(*replies["index"].sort()[[0, -1]])
                yield its_labels.filter(near).join(
                    replies, _SAME_REPLY, nulls_equal=True, maintain_order="right"
                )

    def _cover(self) -> bool:
        """Whether the tables have all the samples and scores that are planned."""
        if not (written := self._output.table_names()):
            raise self._not_analysed()
        if "games_by_prompt" in written:
            tables = {name: self.table(name) for name in BY_PROMPT if name in written}
        else:  # as 0.1.0 wrote them, with one prompt to a cell
            tables = {
                name: self.table(name).with_columns(item=None, wording=0)
                for name in ("kl", "games")
                if name in written
            }
        with store_faults_as(InputError):
            return not any(shortfall(tables, *self._store.records()))

    def _not_analysed(self) -> InputError:
        return InputError(
            f"{self.location} lacks tables, or their `labels`. Write them with `analyze`."
        )
