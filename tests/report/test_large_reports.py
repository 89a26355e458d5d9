"""What is left out of the charts and downloads of a large study."""

import base64
import gzip

import numpy as np
import polars as pl
import pytest

from pipeline.analysis.tables import analyse
from pipeline.report.charts import MAX_MODELS_WITH_TILE_TEXT
from pipeline.report.downloads import table_download
from pipeline.report.figures import make_figures
from tests.support.planted_analyses import answers, with_models
from tests.support.small_stores import study
from tests.support.stores import plant_store


@pytest.mark.parametrize(("rows", "is_cut_short"), [(10_000, False), (100_000, True)])
def test_a_download_is_the_whole_table_or_as_many_rows_as_it_says(rows, is_cut_short):
    table = pl.DataFrame({"x": np.random.default_rng(0).random(rows)})
    if is_cut_short:
        table = table.with_columns(y=pl.col("x").sqrt(), z=pl.col("x").exp())
    download = table_download("t", table)
    gzipped = base64.b64decode(download.url.split(",")[1])
    assert 80_000 < len(gzipped) <= 120_000
    assert (download.first_rows is not None) == is_cut_short
    assert pl.read_csv(gzip.decompress(gzipped)).equals(table[: download.first_rows])


@pytest.mark.slow
@pytest.mark.parametrize("model_count", [2, 30])
def test_a_large_matrix_has_a_key_and_flagged_names_in_place_of_text(tmp_path, model_count):
    def replies(cell, role):
        return answers("red", "blue", 1 if cell.model == "m0" else 0.5)

    given = with_models(study(), [f"m{number}" for number in range(model_count)])
    figures = make_figures(analyse(plant_store(given, tmp_path, replies)))
    (svg,) = [figure.svg for figure in figures if figure.name == "cross_model"]
    is_large = model_count > MAX_MODELS_WITH_TILE_TEXT
    assert (">100.0% =<" in svg) != is_large
    assert (">hit rate<" in svg) == is_large
    assert svg.count(">m0 =<") == (2 if is_large else 0)
    assert svg.count(">m1<") == 2
    assert svg.count('stroke="white"') == model_count**2
