"""Estimate a local model's tokens a second and its time left, even before any reply has ended."""

from collections import deque
from collections.abc import Iterable
from dataclasses import astuple
from typing import NamedTuple

from pipeline.backends.local.engine import TokenCounts
from pipeline.events import Speed

_WINDOW_S = 60.0  # speeds are averaged over this long
_USUAL_TOKENS_PER_CHARACTER = 0.25  # assumed until the first scores have arrived


class WorkLeft(NamedTuple):
    """The draws that a model has not ended. It draws all its completions before any sample."""

    draws: int  # of the kind that it is drawing now
    most_tokens: int  # the sum of their token caps
    most_later_tokens: int = 0  # the same for the samples that wait for completions


class ScoringProgress(NamedTuple):
    """How far a model is with scoring options, which it does first, in characters of prompts."""

    done: int = 0
    left: int = 0


class SpeedMeter:
    """Follows the token counts of one model's replicas."""

    def __init__(self) -> None:
        self._totals = TokenCounts()  # over all the replicas that there have been
        self._earlier_totals = TokenCounts()  # as they were at `forget_lengths`
        self._history: deque[tuple[float, int, int]] = deque()  # (time, tokens read, tokens drawn)
        self._scoring = ScoringProgress()
        self._read_for_scores = 0  # the tokens that had been read when scores last arrived

    def add(self, previous: TokenCounts, latest: TokenCounts, now: float) -> None:
        """Take in what one loaded replica has done between two of its reports."""
        columns = zip(astuple(self._totals), astuple(previous), astuple(latest), strict=True)
        totals = TokenCounts(*(total + new - old for total, old, new in columns))
        if totals.drawn and not self._totals.drawn:
            self._history.clear()  # reading the first prompts says little about the rest
        self._totals = totals
        self._history.append((now, totals.read, totals.drawn))
        while now - self._history[0][0] > _WINDOW_S:
            self._history.popleft()

    def follow_scoring(self, scoring: ScoringProgress) -> None:
        """Take in how far the scoring of options has got."""
        if scoring.done != self._scoring.done:
            self._read_for_scores = self._totals.read
        self._scoring = scoring

    def forget_lengths(self) -> None:
        """Leave the draws that have ended out of the expected length, since the next ones differ."""
        self._earlier_totals = self._totals

    def estimate(self, left: WorkLeft, running: Iterable[TokenCounts]) -> Speed | None:
        """Return the model's speed, or None if it has lately done nothing.

        `running` has the latest counts of each replica.
        """
        if not self._history:
            return None
        first, last = self._history[0], self._history[-1]
        elapsed_s, read, drawn = (end - start for start, end in zip(first, last, strict=True))
        if not elapsed_s or not (read or drawn):
            return None
        if not drawn:
            read_per_s = read / elapsed_s
            tokens_to_read = self._estimate_tokens_to_score()
            seconds_left = tokens_to_read / read_per_s if tokens_to_read > 0 else None
            return Speed(read_per_s, seconds_left, is_reading_prompts=True)

        tokens_per_s = drawn / elapsed_s
        tokens_under_way = sum(counts.drawn - counts.ended_tokens for counts in running)
        tokens_left: float = max(0, left.most_tokens - tokens_under_way)
        ended_draws = self._totals.ended_draws - self._earlier_totals.ended_draws
        if ended_draws:
            # Short replies end first, so their mean length is too low. This counts the tokens of
            # the unfinished ones too, as the estimate of a mean lifetime does.
            tokens_per_draw = (self._totals.drawn - self._earlier_totals.ended_tokens) / ended_draws
            tokens_left = min(tokens_left, left.draws * tokens_per_draw)
        return Speed(
            tokens_per_s,
            seconds_left=(tokens_left + left.most_later_tokens) / tokens_per_s,
            assumes_token_cap=not ended_draws or left.most_later_tokens > 0,
        )

    def _estimate_tokens_to_score(self) -> float:
        """Return about how many more tokens must be read before all the options are scored.

        Prompts share prefixes and options add tokens, so the scores so far set the rate.
        """
        tokens_per_character = _USUAL_TOKENS_PER_CHARACTER
        if self._scoring.done:
            tokens_per_character = self._read_for_scores / self._scoring.done
        tokens_under_way = self._totals.read - self._read_for_scores
        return self._scoring.left * tokens_per_character - tokens_under_way
