"""Scores each prompt of a cell, and then the cell as a whole.

Two things decide how. The method is where the data come from: `sampled`, `stated`, `exact` and
`likelihood` are each one module, listed in `registry`. The kind of scenario is what is being
scored: `guesses`, `games` and `programs` each have one scorer. `interface` defines both.
"""
