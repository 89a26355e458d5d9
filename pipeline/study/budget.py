"""A store's budget, which holds until the user gives another."""

import math
from dataclasses import replace

from pipeline.study.load import StudySource
from pipeline.study.plan import Plan
from storage.schema import Catalog


def budget_for(source: StudySource, catalog: Catalog) -> float | None:
    """Return --budget if it was given, else a `budget_usd` that was edited, else the store's."""
    if source.budget_option is not None:
        return None if source.budget_option == math.inf else source.budget_option
    written = None if source.stored else source.written.budget_usd
    last_sweep = catalog.listings.get(source.file_name)
    if written is not None and (last_sweep is None or last_sweep.budget_usd != written):
        return written
    return catalog.budget_usd


def with_budget(plan: Plan, budget: float | None) -> Plan:
    study = plan.study.model_copy(update={"budget_usd": budget})
    return replace(plan, source=replace(plan.source, study=study))
