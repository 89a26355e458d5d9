"""Fitting a plan into a store that may already hold results. See docs/reference/store.md.

Start with `phases`, which does so for a sweep. A merge of two stores uses the same `matching`
and `positions`. `view` reads the outcome: the part of a store that the tables describe.
"""
