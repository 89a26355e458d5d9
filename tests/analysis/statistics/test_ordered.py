"""Statistics of answers that are numbers."""

import numpy as np
import pytest

from pipeline.analysis.statistics.ordered import mean_interval


@pytest.mark.parametrize("shares", [[0.0, 0.97, 0.03], [0.3, 0.4, 0.3], [0.9, 0.05, 0.05]])
def test_the_interval_covers_the_mean(shares):
    values, draws = np.array([0.0, 50, 100]), np.random.default_rng(0).multinomial(35, shares, 1000)
    bounds = np.array([mean_interval(values, counts, (0, 100)) for counts in draws])
    assert np.mean((bounds[:, 0] <= values @ shares) & (values @ shares <= bounds[:, 1])) >= 0.94
