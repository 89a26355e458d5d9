import pytest

from tests.support.hostile_store import analyse_hostile_store


@pytest.fixture(scope="session")
def analysed(tmp_path_factory):
    """A project whose store of hostile replies has been analysed. Tests must not change it."""
    return analyse_hostile_store(tmp_path_factory.mktemp("report"))
