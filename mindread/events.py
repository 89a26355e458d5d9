"""What `sweep` gives to `on_event`."""

from pipeline.events import Event, Listener, Notice, Problem, Progress, RoundBegan, RoundSaved

__all__ = ["Event", "Listener", "Notice", "Problem", "Progress", "RoundBegan", "RoundSaved"]
