"""The events that `mindread.sweep` passes to its `on_event` function."""

from pipeline.events import (
    Event,
    Listener,
    Notice,
    Problem,
    Progress,
    RoundBegan,
    RoundSaved,
    Speed,
)

__all__ = [
    "Event",
    "Listener",
    "Notice",
    "Problem",
    "Progress",
    "RoundBegan",
    "RoundSaved",
    "Speed",
]
