"""Estimators, tests and intervals on NumPy arrays. They know nothing of stores or tables.

Intervals come in three families:

    draws from a design   `draws.py` draws both roles' shares, and `kl_bounds.py` takes quantiles
    the padded mean       `intervals.py`; `agreement.py` applies it to counts of agreeing answers
    the clustered mean    `clustered_mean.py`, for every mean or difference over several prompts

docs/appendix/formulas.md names each statistic, and these modules have the details.
benchmarks/calibration.py measures how often each misleads.
"""
