"""What is left out of the charts and downloads of a large study."""

import base64
import gzip

import numpy as np
import polars as pl
import pytest

from pipeline.analysis.tables import analyse
from pipeline.report.charts import MAX_MODELS_WITH_TILE_TEXT
from pipeline.report.downloads import table_downloads
from pipeline.report.figures import make_figures
from pipeline.report.opening import make_opening
from pipeline.report.terminal_summary import summary_text
from pipeline.report.wordings import gather_prompts
from tests.support.planted_analyses import answers, with_models
from tests.support.small_stores import study
from tests.support.stores import plant_store


def test_a_download_is_the_whole_table_or_is_not_offered():
    rng = np.random.default_rng(0)
    tables = {str(rows): pl.DataFrame({"x": rng.random(rows)}) for rows in (900_000, 30_000, 10)}
    downloads = table_downloads(tables, max_bytes=1_000_000)
    assert [download.file_name for download in downloads.values()] == ["10.csv", "30000.csv.gz"]
    gzipped = base64.b64decode(downloads["30000"].url.split(",")[1])
    assert pl.read_csv(gzip.decompress(gzipped)).equals(tables["30000"])


@pytest.mark.slow
def test_many_models_get_a_ranking_and_not_a_sentence_for_each_pair(tmp_path):
    def replies(cell, role):
        return answers("red", "blue", 0.5 + (role == "mentalizer") * int(cell.model[1:]) / 50)

    names = [f"m{number}" for number in range(20)]
    analysis = analyse(plant_store(with_models(study(), names), tmp_path, replies))
    opening = make_opening(analysis)
    assert [entry.name for entry in opening.ranking.entries] == names
    assert (opening.findings, opening.model_pairs, opening.unlisted) == ([], [], 190)
    lines = summary_text(analysis).splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert "… 14 more …" in "".join(lines)


def test_every_wording_is_kept_when_the_items_are_too_many(tmp_path):
    scenario = {
        "name": "things",
        "answer": "text",
        "actor": "Name a {thing}.",
        "wordings": [{"actor": "Which {thing}?"}],
        "items": [{"thing": f"thing {number}"} for number in range(30)],
    }
    analysis = analyse(plant_store(study([scenario]), tmp_path, lambda *_: ["red"]))
    (whole,) = gather_prompts(analysis, max_characters=100_000)
    assert (whole.items_shown, len(whole.groups)) == (30, 60)
    (least,) = gather_prompts(analysis, max_characters=0)
    assert (least.items_shown, least.item_count) == (1, 30)
    assert [group.texts[0].text for group in least.groups] == ["Name a thing 0.", "Which thing 0?"]


@pytest.mark.slow
@pytest.mark.parametrize("model_count", [2, 30])
def test_a_large_matrix_has_flagged_names_in_place_of_text(tmp_path, model_count):
    def replies(cell, role):
        return answers("red", "blue", 1 if cell.model == "m0" else 0.5)

    given = with_models(study(), [f"m{number}" for number in range(model_count)])
    figures = make_figures(analyse(plant_store(given, tmp_path, replies)), ranking=None)
    (svg,) = [figure.svg for figure in figures if figure.name == "cross_model"]
    is_large = model_count > MAX_MODELS_WITH_TILE_TEXT
    assert (">100.0% =<" in svg) != is_large
    assert ">hit rate<" in svg and "= one fixed answer" in svg
    assert svg.count(">m0 =<") == (2 if is_large else 0)
    assert svg.count(">m1<") == 2
    assert svg.count('stroke="white"') == model_count**2
