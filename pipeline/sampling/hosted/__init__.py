"""Calling hosted APIs from Ray workers, within their rate limits.

`pool.py` is the driver's side, `worker.py` the workers' side, and `messages.py` what passes between.
"""
