"""Recording a study that has judges and no models, as one for imported replies does.

A judge is a model that answers a listed question about each reply. A listing is what one study file
had at its last sweep. A cell is a model in a scenario under a variant.
"""

import time

from msgspec.structs import replace

from pipeline.study.file.import_keys import JudgingKeys, contrasts_among
from pipeline.study.file.load import LoadedStudy
from pipeline.study.listings import distinct_contrasts, distinct_judges
from pipeline.study.min_effect_records import updated_min_effect
from pipeline.study.reconcile.listed_cells import update_stored_judges
from storage.catalog import Catalog, Listing


def record_judging_study(catalog: Catalog, source: LoadedStudy, keys: JudgingKeys) -> None:
    """Put the study's judges into the catalog, in place, with all else that an import would take.

    Raise InputError if the store has no replies in any of its scenarios.
    """
    judges = source.written.judge_records()
    catalog.judges = distinct_judges([*catalog.judges, *judges])
    catalog.prices |= source.written.prices()
    if source.stored:
        update_stored_judges(catalog.listings, judges)
        return

    stored = {record.key.scenario for record in catalog.cells}
    if stored.isdisjoint(scenario.name for scenario in keys.scenarios):
        problem = "the store has no replies in any of them; import some, or give another --out"
        raise source.document.error(("scenarios",), problem)
    # Only the study that draws a scenario's samples may change how they are read.
    sampled = {record.key.scenario for record in catalog.cells if not record.imports}
    for scenario in keys.scenarios:
        if scenario.name in stored - sampled:
            catalog.scenarios[scenario.name] = scenario.record

    contrasts = contrasts_among(keys.contrasts, (record.key for record in catalog.cells))
    catalog.contrasts = distinct_contrasts([*catalog.contrasts, *contrasts])
    previous = catalog.listings.get(source.file_name, Listing())
    catalog.listings[source.file_name] = replace(
        previous,
        swept_at=time.time(),
        contrasts=contrasts,
        judges=judges,
        min_effect=updated_min_effect(previous, keys.min_effect),
        budget_usd=keys.budget_usd,
    )
