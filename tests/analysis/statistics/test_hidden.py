"""The worst-case margins must hold whatever the hidden answers are."""

import numpy as np

from pipeline.analysis.statistics.hidden import guess_margins


def hit_rate_and_overlap(actor, other):
    return actor @ other, 2 * (actor @ other) / (actor @ actor + other @ other)


def test_no_hidden_answers_move_a_hit_rate_or_an_overlap_past_its_margins():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        labels = rng.integers(2, 12)
        known = rng.dirichlet(np.full(labels, rng.choice([0.2, 1, 10])), size=2)
        unknown = rng.dirichlet(np.full(labels, 0.05), size=2)
        hidden = rng.uniform(0, 0.5, size=2) * rng.integers(2, size=2)
        whole = (1 - hidden[:, None]) * known + hidden[:, None] * unknown
        seen = hit_rate_and_overlap(*known)
        margins = guess_margins(seen[0], tuple((known**2).sum(axis=1)), tuple(hidden))
        for value, truth, (down, up) in zip(
            seen, hit_rate_and_overlap(*whole), margins, strict=True
        ):
            assert value - down - 1e-9 <= truth <= value + up + 1e-9


def test_a_tenth_hidden_leaves_a_large_gap_standing():
    _, alike = guess_margins(0.5, (0.5, 0.5), (0.1, 0.1))
    _, apart = guess_margins(0.18, (0.82, 0.82), (0.1, 0.1))
    assert 1 - alike.down > 0.18 / 0.82 + apart.up + 0.3
