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
        """A row for each choice of each contrast. It is empty unless `detect` was given."""
        from pipeline.report.power import CHOICES_SCHEMA

        return self._power.table() if self._power else pl.DataFrame(schema=CHOICES_SCHEMA)
