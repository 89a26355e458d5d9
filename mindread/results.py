"""The object through which a program reads a store's tables and labelled replies.

A label is the answer that was read from a reply. A cell is one model, scenario and variant. A reply
is known by its cell, its role, its prompt's number and its index among that prompt's samples.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
from polars.io.plugins import register_io_source

from pipeline.analysis.labels.encoding import decode_dictionaries
from pipeline.analysis.labels.labelling import LABELS_SCHEMA
from pipeline.analysis.labels.table import LabelsTable
from pipeline.analysis.shortfall import BY_PROMPT, count_shortfall
from pipeline.config.fields import suggestion
from pipeline.errors import InputError, store_faults_as
from pipeline.operations import Location
from storage import layout, schema
from storage.files import Files
from storage.reader import Store
from storage.results import ResultsFolder

if TYPE_CHECKING:
    import altair

# These columns match a label to its reply. The time is among them because a reply whose file was
# moved out may have been drawn again, at the same index, since the labels were written.
_REPLY_KEY = ["role", "prompt", "index", "created_at"]
_REPLY_SCHEMA = pl.DataFrame(schema.SAMPLE.empty_table()).schema
# The label's own columns. Its `excerpt` of the reply is left out, since the whole text is there.
_LABEL_SCHEMA = {
    name: dtype
    for name, dtype in pl.DataFrame(decode_dictionaries(LABELS_SCHEMA.empty_table())).schema.items()
    if name not in [*_REPLY_SCHEMA, "excerpt"]
}


class Results:
    """A store's tables as they were last written. `sweep`, `analyze` and `load` return this.

    Attributes:
        location: The store, or the folder that was given to `analyze` as `out`.
        complete: After a sweep, whether it got every sample and score. Otherwise, whether the
            tables have all that were planned.
        problems: What went wrong during a sweep, as sentences.
    """

    def __init__(
        self, location: Location, complete: bool | None = None, problems: Sequence[str] = ()
    ) -> None:
        with store_faults_as(InputError):
            self._output = ResultsFolder(Files(location))
            # For a folder given as `out`, this is the store that was analysed into it.
            self._store = self._output.store()
            self._store.require()
        self.location = self._output.files.location
        self.problems = list(problems)
        # Only a sweep passes `complete`.
        self.complete = self._tables_are_complete() if complete is None else complete

    def __repr__(self) -> str:
        return f"Results({self.location!r}, complete={self.complete})"

    @property
    def report(self) -> Path | str:
        """The path of report.html, or its address if it is on S3."""
        address = self._output.files.full_path(layout.REPORT)
        return Path(address) if self._output.files.is_local else address

    def table(self, name: str) -> pl.DataFrame:
        """Return a table, such as "findings", as a Polars DataFrame. docs/reference/tables.md lists them."""
        with store_faults_as(InputError):
            names = self._output.table_names()
            if not names:
                raise self._not_analysed_error()
            if name not in names:
                raise InputError(f"There is no table `{name}`; {suggestion(name, names)}")
            return self._output.scan_table(name).collect()

    def chart(self, name: str) -> "altair.TopLevelMixin":
        """Return the Altair chart of this name, such as "ranking" or "scores", to restyle and save.

        The names are those of the files in `charts/`.
        """
        import altair  # It is slow to import, and nothing else needs it.

        with store_faults_as(InputError):
            names = self._output.chart_names()
            if not names:
                raise InputError(
                    f"{self.location} has no charts to restyle. Write them with `analyze`."
                )
            if name not in names:
                raise InputError(f"There is no chart `{name}`; {suggestion(name, names)}")
            chart: altair.TopLevelMixin = altair.Chart.from_dict(
                self._output.chart_specification(name)
            )
        return chart

    def samples(self) -> pl.LazyFrame:
        """Return each reply that the tables count, with its label.

        The frame is lazy, so only the columns that you use are read from the store.
        """
        labels = LabelsTable.last_written(self._output.files)
        if labels is None:
            raise self._not_analysed_error()
        scan = partial(_scan_samples, self._store, labels)
        return register_io_source(scan, schema=_LABEL_SCHEMA | dict(_REPLY_SCHEMA))

    def _tables_are_complete(self) -> bool:
        """Return whether the tables have all the samples and scores that are planned."""
        written = self._output.table_names()
        if not written:
            raise self._not_analysed_error()
        if "games_by_prompt" in written:
            tables = {name: self.table(name) for name in BY_PROMPT if name in written}
        else:
            # Release 0.1.0 had one prompt in each cell, and so no tables by prompt.
            tables = {
                name: self.table(name).with_columns(item=None, wording=0)
                for name in ("kl", "games")
                if name in written
            }
        with store_faults_as(InputError):
            catalog, prompts = self._store.records()
            # A cell is unscored if it lacks planned scores from token probabilities.
            missing_samples, unscored_cells = count_shortfall(tables, catalog, prompts)
        return not (missing_samples or unscored_cells)

    def _not_analysed_error(self) -> InputError:
        return InputError(
            f"{self.location} lacks tables, or their `labels`. Write them with `analyze`."
        )


def _scan_samples(
    store: Store,
    labels: LabelsTable,
    columns: list[str] | None,
    predicate: pl.Expr | None,
    row_limit: int | None,
    _batch_size: int | None,
) -> Iterator[pl.DataFrame]:
    """Yield labelled replies as a Polars IO source. Polars passes the last four arguments."""
    if columns is None:
        columns = [*_LABEL_SCHEMA, *_REPLY_SCHEMA]
    needed = {*columns, *_REPLY_KEY}
    if predicate is not None:
        needed.update(predicate.meta.root_names())
    reply_columns = [name for name in _REPLY_SCHEMA if name in needed]

    for rows in _labelled_replies(store, labels, reply_columns):
        if row_limit is not None:
            rows = rows.head(row_limit)
            row_limit -= len(rows)
        if predicate is not None:
            rows = rows.filter(predicate)
        yield rows.select(columns)
        if row_limit == 0:
            return


def _labelled_replies(
    store: Store, labels: LabelsTable, columns: list[str]
) -> Iterator[pl.DataFrame]:
    """Yield these columns of the stored replies, a batch at a time, joined to their labels."""
    samples = store.samples(columns)
    labelled_cells = dict.fromkeys(group.cell for group in labels.groups)  # Each once, in order.
    for cell in labelled_cells:
        cell_labels = pl.concat(labels.read_cell(cell, [*_LABEL_SCHEMA, *_REPLY_KEY]))
        for batch in samples.read(cell, columns):
            if len(batch) == 0:
                continue
            replies = pl.DataFrame(batch)
            # Keeping only the labels in the batch's range of indices makes the join small.
            in_range = pl.col("index").is_between(replies["index"].min(), replies["index"].max())
            yield cell_labels.filter(in_range).join(
                replies, _REPLY_KEY, nulls_equal=True, maintain_order="right"
            )
