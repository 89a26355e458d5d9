"""The merge operation, which combines stores. Import and restore are built on it.

`merger.py` runs a merge and copies the samples. `contents.py` combines everything else in memory,
once `conflicts.py` has found that the stores fit together.
"""
