"""A sweep's events as lines in a log."""

import io

from rich.console import Console

from pipeline.events import Notice, Problem, Progress, RoundBegan, Speed
from pipeline.report import progress


def test_a_log_shows_the_spend_and_keeps_problems_apart(monkeypatch):
    monkeypatch.setattr(progress, "_LOG_EVERY_S", 0)
    said, warned = [], []
    with progress.ProgressDisplay(
        say=said.append, warn=warned.append, live_console=None
    ) as display:
        display(Notice("Starting."))
        display(RoundBegan({"m": 20}))
        display(Progress({"m": 5}, 1.5))
        display(Problem("No key."))
    assert (said, warned) == (["Starting.", "m: 5/20; $1.50 spent"], ["No key."])


def test_a_local_models_first_speeds_are_logged_at_once():
    said = []
    with progress.ProgressDisplay(say=said.append, warn=print, live_console=None) as display:
        display(RoundBegan({"m": 16}))
        display(Progress({}, speeds={"m": Speed(80, is_reading_prompts=True)}))
        for _ in range(2):
            display(Progress({}, speeds={"m": Speed(35.25, 40, assumes_token_cap=True)}))
    assert said == ["m: 0/16, 80.0 prompt tokens/s", "m: 0/16, 35.2 tokens/s, up to 40 s left"]


def test_a_model_that_only_scores_options_is_shown_while_it_does(monkeypatch):
    monkeypatch.setattr(progress, "_LOG_EVERY_S", 0)
    said = []
    with progress.ProgressDisplay(say=said.append, warn=print, live_console=None) as display:
        display(RoundBegan({"m": 16}))
        display(Progress({}, speeds={"scorer": Speed(80, 40, is_reading_prompts=True)}))
        display(Progress({"m": 1}))
    assert said == ["m: 0/16; scorer: 80.0 prompt tokens/s, 40 s of scoring left", "m: 1/16"]


def test_a_live_bar_shows_a_local_models_speed():
    screen = io.StringIO()
    console = Console(file=screen, width=100)
    with progress.ProgressDisplay(say=print, warn=print, live_console=console) as display:
        display(RoundBegan({"m": 16}))
        display(Progress({"m": 2}, speeds={"m": Speed(30, 40)}))
    assert "2/16 30.0 tokens/s 40 s left" in screen.getvalue()
