"""Rendering Vega-Lite charts as SVG in a second process, while this one makes the page.

A thread would not do, because vl-convert holds the GIL for as long as it works. The process runs
this file as a script, and serves all of its parent's analyses. Each request and each reply is a
line of JSON. It ends when its input closes, so it does not outlive a parent that is killed.
"""

import atexit
import json
import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

ChartSpec = dict[str, Any]  # A chart, or a part of one, in Vega-Lite's JSON.

_TRIVIAL_CHART = {
    "data": {"values": [{"x": 0}]},
    "mark": "text",
    "encoding": {"text": {"field": "x", "type": "quantitative"}},
}


def start_renderer() -> None:
    """Start the renderer ahead of time, since its first chart is slow whatever that shows."""
    _renderer(os.getpid())


def render_svg(chart: ChartSpec) -> Future[str]:
    """Queue a chart to be rendered, and return the future of its SVG."""
    return _renderer(os.getpid()).submit(chart)


@cache
def _renderer(_process_id: int) -> "_Renderer":
    """Return a process's renderer. A forked process must not share its parent's."""
    return _Renderer()


class _Renderer:
    """The second process, and a thread that sends it one chart at a time."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):
            self._process = subprocess.Popen(
                # With -P, this file's neighbours cannot hide a module of the same name.
                [sys.executable, "-P", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            )
        atexit.register(self._stop_process)

    def submit(self, chart: ChartSpec) -> Future[str]:
        return self._thread.submit(self._render, chart)

    def _render(self, chart: ChartSpec) -> str:
        """Return a chart's SVG. If the second process fails, render it and all later ones here.

        An error in the chart itself is thus raised with its own traceback.
        """
        if self._process and self._process.stdin and self._process.stdout:
            try:
                self._process.stdin.write(_json_line(chart))
                self._process.stdin.flush()
                svg: str = json.loads(self._process.stdout.readline())
                return svg
            except (OSError, ValueError):
                self._stop_process()
        return _render_here(chart)

    def _stop_process(self) -> None:
        process, self._process = self._process, None
        if process:
            # Leaving the block closes the pipes and waits for the process.
            with suppress(BrokenPipeError), process:
                process.kill()


def _json_line(value: object) -> bytes:
    return f"{json.dumps(value)}\n".encode()


def _render_here(chart: ChartSpec) -> str:
    """Render a chart in this process, with no access to the network."""
    import vl_convert

    return vl_convert.vegalite_to_svg(chart, allowed_base_urls=[])


def _serve() -> None:
    """Reply to each chart on the standard input with its SVG."""
    _render_here(_TRIVIAL_CHART)
    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(_json_line(_render_here(json.loads(line))))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
