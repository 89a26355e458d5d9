"""Rendering charts in a second process."""

import subprocess
import sys

import psutil
import pytest

from pipeline.report import svg
from tests.support.sweeps import survivors

CHART = {
    "data": {"values": [{"name": "naïve\u2028選択"}]},
    "mark": "text",
    "encoding": {"text": {"field": "name", "type": "nominal"}},
}

pytestmark = pytest.mark.slow


@pytest.fixture
def renderer():
    renderer = svg._Renderer()
    yield renderer
    renderer._stop_process()


def test_a_chart_is_the_same_after_the_process_is_killed(renderer):
    drawn = renderer.submit(CHART).result()
    assert "naïve\u2028選択" in drawn
    assert renderer._process.poll() is None
    renderer._process.kill()
    assert renderer.submit(CHART).result() == drawn


def test_a_faulty_chart_raises_its_own_error_and_spoils_no_other(renderer):
    faulty, good = renderer.submit({"mark": "text", "layer": 1}), renderer.submit(CHART)
    with pytest.raises(ValueError, match="Vega-Lite to SVG conversion failed"):
        faulty.result()
    assert "naïve" in good.result()


def test_the_process_ends_when_its_parent_is_killed():
    code = "from pipeline.report import svg; svg.start_renderer(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        parent.kill()
    assert len(children) == 1
    assert survivors(children) == []
