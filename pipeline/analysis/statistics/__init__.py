"""Estimators, tests and intervals, on NumPy arrays. They know nothing of stores or tables."""
