"""A sweep's events as lines in a log."""

from pipeline.events import Notice, Problem, Progress, RoundBegan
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
