"""What a sweep does around its sampling job, with a stand-in for the job's runner."""

import pytest

from pipeline.errors import SweepError
from pipeline.operations.run_study import SweepOptions, sweep_study
from tests.support.small_stores import plant, study


def test_a_sweep_that_stops_short_says_why_and_where_its_results_are(tmp_path):
    plant(tmp_path, count=2)
    options = SweepOptions(study=study(), out=tmp_path, analyze=False)
    outcome = sweep_study(options, lambda job, planned: False)
    assert not outcome.complete
    assert outcome.summary().splitlines() == [
        "Stopped short.",
        "Run the sweep to draw them.",
        f"Results are in {tmp_path}",
    ]


def test_a_sweep_that_fails_notes_where_its_results_are(tmp_path):
    def failing_runner(job, planned):
        raise SweepError("The disk is full.")

    with pytest.raises(SweepError) as failure:
        sweep_study(SweepOptions(study=study(), out=tmp_path), failing_runner)
    assert str(failure.value) == "The disk is full."
    assert failure.value.__notes__ == [f"Results are in {tmp_path}"]
