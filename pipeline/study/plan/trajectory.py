"""Which of a plan's cells get trajectories: the options' probabilities at points along each reply.

A cell is a model in a scenario under a variant. One that cannot have trajectories is still sampled,
so that adding `trajectory` to a variant never takes its samples out of the tables.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property

from pipeline.study.plan.cell import Cell
from pipeline.study.plan.methods import trajectory_skip_reason


@dataclass(frozen=True)
class TrajectoryCell(Cell):
    """A cell while points along its stored replies are being scored."""

    @classmethod
    def of(cls, cell: Cell) -> "TrajectoryCell":
        return cls(**{field.name: getattr(cell, field.name) for field in fields(cell)})

    @cached_property
    def method(self) -> str:
        """What messages call the scores that are being made."""
        return "trajectory"


def describe_cells_without_trajectories(cells: Iterable[Cell]) -> list[str]:
    """Return a line for each reason why cells whose variant asks for trajectories have none."""
    cells_by_reason: dict[str, list[Cell]] = {}
    for cell in cells:
        reason = trajectory_skip_reason(cell.model, cell.scenario)
        if cell.variant.trajectory and reason:
            cells_by_reason.setdefault(reason, []).append(cell)
    lines = []
    for reason, skipped in cells_by_reason.items():
        models = ", ".join(dict.fromkeys(cell.key.model for cell in skipped))
        scenarios = ", ".join(dict.fromkeys(cell.key.scenario for cell in skipped))
        lines.append(f"Samples but no trajectories for {models} in {scenarios}: {reason}")
    return lines
