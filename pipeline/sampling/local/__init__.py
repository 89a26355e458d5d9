"""Running local engines in Ray workers.

`pool.py` is the driver's side, `worker.py` the workers' side, and `messages.py` what passes between.
"""
