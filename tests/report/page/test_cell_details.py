"""What the page shows of one cell."""

import polars as pl

from pipeline.report.page.cell_details import top_labels


def test_rounding_error_does_not_decide_between_labels_that_tie():
    shares = pl.DataFrame({"label": ["b", "a"], "actor": [0.1, 0.3], "mentalizer": [0.2, 0.0]})
    assert top_labels(shares, ["actor", "mentalizer"])["label"].to_list() == ["a", "b"]
