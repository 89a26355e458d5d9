"""The status operation, which describes a store and changes nothing in it."""

from pipeline.errors import InputError, store_faults_as
from pipeline.operations import Location
from pipeline.report.status import status_text
from storage.reader import Store


@store_faults_as(InputError)
def store_status(store: Location) -> str:
    """Return the store's progress, spend and errors as text for a terminal."""
    return status_text(Store(store))
