"""A store's budget, which holds until the user gives another."""

import math
from dataclasses import replace

from pipeline.study.load import StudySource
from pipeline.study.plan import Plan
from storage.schema import UNCLAIMED, Catalog


def budget_for(source: StudySource, catalog: Catalog) -> float | None:
    """Return --budget if it was given, else a `budget_usd` that was edited, else the store's."""
    if source.budget_option is not None:
        return None if source.budget_option == math.inf else source.budget_option
    written, held = source.written.budget_usd, catalog.budget_usd
    if written is None or (source.stored and catalog.cells):
        return held
    if last_sweep := catalog.listings.get(source.file_name):
        return held if last_sweep.budget_usd == written else written
    if any(listing.budget_usd == written for listing in catalog.listings.values()):
        return held  # the file was renamed or copied
    if UNCLAIMED in catalog.listings and held is not None:
        return min(written, held)  # an older store does not show whether the file was edited
    return written


def with_budget(plan: Plan, budget: float | None) -> Plan:
    study = plan.study.model_copy(update={"budget_usd": budget})
    return replace(plan, source=replace(plan.source, study=study))
