"""Estimators, tests and intervals on NumPy arrays. They know nothing of stores or tables.

docs/method.md defines each statistic, and benchmarks/calibration.py measures how often each misleads.
"""
