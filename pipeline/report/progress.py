"""Showing a sweep's events: live bars in a terminal, or a plain line now and then in a log.

A sweep draws its samples in one or more rounds, and each round gets its own bars.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from rich import progress
from rich.console import Console
from rich.text import Text

from pipeline import events
from pipeline.text import duration, printable, usd

_LOG_EVERY_S = 15.0  # The pause between plain lines while samples are arriving.
_MAX_LOG_PAUSE_S = 900.0  # The longest pause between them while none are.
_SPEED_WINDOW_S = 60  # Speeds are averaged over this long.

WriteLine = Callable[[str], None]


class ProgressDisplay(AbstractContextManager["ProgressDisplay"]):
    """A listener to a sweep: call it with each event. Leaving its context stops any live bars.

    Args:
        say: Writes a notice, or a line of progress.
        warn: Writes a problem.
        live_console: The terminal on which to draw bars, or None to write lines with `say` instead.
    """

    def __init__(self, *, say: WriteLine, warn: WriteLine, live_console: Console | None) -> None:
        self._say = say
        self._warn = warn
        self._live_console = live_console
        self._round: _RoundProgress | None = None

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Notice(text):
                self._say(text)
            case events.Problem(text):
                self._warn(text)
            case events.RoundBegan(missing):
                self._round = _RoundProgress(missing, self._say, self._live_console)
            case events.Progress(drawn, spent_usd, speeds) if self._round:
                self._round.update(drawn, spent_usd, speeds)
            case events.RoundSaved():
                self._end_round()

    def __exit__(self, *error: object) -> None:
        self._end_round()

    def _end_round(self) -> None:
        if self._round is not None:
            self._round.stop()
            self._round = None


class _TimeLeftColumn(progress.TimeRemainingColumn):
    """A bar's time left: a local model's own estimate, or else one from the rate of samples."""

    def render(self, task: progress.Task) -> Text:
        if task.fields["speed"] is None or task.finished:
            return super().render(task)
        return Text(_describe_time_left(task), style="progress.remaining")


class _RoundProgress:
    """The progress of one round of sampling, with a bar for each model.

    Without a live console the bars are not drawn, but still estimate each model's speed.
    """

    def __init__(
        self, missing_by_model: Mapping[str, int], say: WriteLine, live_console: Console | None
    ) -> None:
        self._say = say
        self._is_live = live_console is not None
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[rate]}", markup=False),
            _TimeLeftColumn(),
            progress.TextColumn("{task.fields[spent]}", markup=False),
            console=live_console or Console(quiet=True),
            speed_estimate_period=_SPEED_WINDOW_S,
            disable=not self._is_live,
        )
        self._models: list[str] = []  # in the order of the bars
        for model, missing in missing_by_model.items():
            self._add_bar(model, missing)
        self._next_log_at = time.monotonic() + _LOG_EVERY_S / 3  # The first line comes early.
        self._last_logged: Mapping[str, int] | None = None
        # A local model gets a line as soon as it reads prompts, and as soon as it draws replies.
        self._logged_kinds_of_speed: set[tuple[str, bool]] = set()
        self._log_pause_s = _LOG_EVERY_S
        self._bars.start()

    def stop(self) -> None:
        """Stop redrawing the bars, and leave them on the screen."""
        if self._is_live:
            self._bars.stop()

    def update(
        self,
        drawn_by_model: Mapping[str, int],
        spent_usd: float,
        speeds: Mapping[str, events.Speed],
    ) -> None:
        """Show how many samples each model has drawn in this round, and the store's total spend."""
        spend = f"{usd(spent_usd)} spent" if spent_usd else ""
        for model in speeds:
            if model not in self._models:  # it only scores options in this round
                self._add_bar(model, None)
        for position, (model, bar) in enumerate(zip(self._models, self._bars.tasks, strict=True)):
            speed = speeds.get(model)
            sample_rate = f"{bar.speed:,.1f}/s" if bar.speed else ""
            self._bars.update(
                bar.id,
                completed=drawn_by_model.get(model, 0),
                rate=_describe_token_rate(speed) if speed else sample_rate,
                speed=speed,
                visible=bar.total is not None or speed is not None,
                spent=spend if position == 0 else "",  # It is the total, so it is shown once.
            )
        kinds_of_speed = {(model, speed.is_reading_prompts) for model, speed in speeds.items()}
        has_first_speed = not kinds_of_speed <= self._logged_kinds_of_speed
        if not self._is_live and (has_first_speed or time.monotonic() >= self._next_log_at):
            self._logged_kinds_of_speed |= kinds_of_speed
            self._log(drawn_by_model, spend, speeds)

    def _add_bar(self, model: str, missing: int | None) -> None:
        self._models.append(model)
        self._bars.add_task(printable(model), total=missing, rate="", spent="", speed=None)

    def _log(
        self, drawn_by_model: Mapping[str, int], spend: str, speeds: Mapping[str, events.Speed]
    ) -> None:
        """Write one line about the unfinished models, and decide when the next is due."""
        # A wait for batches may show nothing new for hours, so the pause then keeps doubling.
        if drawn_by_model == self._last_logged and not speeds:
            self._log_pause_s = min(2 * self._log_pause_s, _MAX_LOG_PAUSE_S)
        else:
            self._log_pause_s = _LOG_EVERY_S
        self._last_logged = dict(drawn_by_model)
        self._next_log_at = time.monotonic() + self._log_pause_s

        parts = [_describe_bar(bar) for bar in self._bars.tasks if bar.visible and not bar.finished]
        if not parts:
            return
        if spend:
            parts.append(spend)
        self._say("; ".join(parts))


def _describe_bar(bar: progress.Task) -> str:
    """Return a bar in words, such as "haiku: 50/200, 4.0/s, 38 s left"."""
    parts = []
    if bar.total is not None:
        parts.append(f"{bar.completed:,.0f}/{bar.total:,.0f}")
    speed = bar.fields["speed"]
    if speed is not None:
        parts += [_describe_token_rate(speed), _describe_time_left(bar)]
    elif bar.speed and bar.time_remaining is not None:
        parts += [f"{bar.speed:,.1f}/s", f"{duration(bar.time_remaining)} left"]
    return f"{bar.description}: {', '.join(filter(None, parts))}"


def _describe_token_rate(speed: events.Speed) -> str:
    unit = "prompt tokens" if speed.is_reading_prompts else "tokens"
    return f"{speed.tokens_per_s:,.1f} {unit}/s"


def _describe_time_left(bar: progress.Task) -> str:
    """Return a local model's time left, or nothing if there is no estimate yet."""
    speed = bar.fields["speed"]
    if speed.seconds_left is None:
        return ""
    time_left = duration(speed.seconds_left)
    if speed.is_reading_prompts:
        return f"{time_left} of scoring left"
    return f"up to {time_left} left" if speed.assumes_token_cap else f"{time_left} left"
