"""The object that `mindread.plan` returns."""

import polars as pl

from pipeline.operations.run_study import PlanOutcome


class Forecast:
    """What a sweep would draw, cost and detect. Print it for the text of `mindread plan`.

    Attributes:
        text: What the command prints.
        problems: What went wrong during a pilot, as sentences.
    """

    def __init__(self, outcome: PlanOutcome, problems: list[str]) -> None:
        self._power = outcome.power
        self.text = outcome.text
        self.problems = problems

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.text

    @property
    def choices(self) -> pl.DataFrame:
        """A row for each size that `detect` offers for each contrast.

        It has the size's `wordings`, `samples` or `lines`, its `power`, and whether it is `planned`,
        `recommended`, `generalises` or `needs_writing`. `usd` and `new_samples` are what the whole
        study would lack, and `usd_compared` is for the contrast's own cells. `rests_on` is the
        source of the power: `store`, `pilot` or `defaults`.
        """
        from pipeline.report.power import CHOICES_SCHEMA

        return self._power.table() if self._power else pl.DataFrame(schema=CHOICES_SCHEMA)
