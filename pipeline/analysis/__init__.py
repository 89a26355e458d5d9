"""Turns a store's replies into tables. It needs only the store: no Ray, network or study file.

Each step feeds the next:

    labels/        reads each reply and counts the labels
    scores/        scores each prompt and each cell, by every method (`scoring.py` runs them)
    estimates.py   puts every prompt's estimate of every measure (`measures.py`) in one table
    contrasts.py   pairs the cells that are compared; `effects.py` averages their differences
    findings.py    gives each comparison a verdict and a sentence
    planning/      says what size of study would settle a question, and what it would cost
    tables.py      runs all of this, and is the place to start reading

`statistics/` holds the mathematics, and knows nothing about stores.
"""
