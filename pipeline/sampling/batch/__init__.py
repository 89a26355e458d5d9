"""Drawing through providers' batch APIs, from the driver alone. It needs no Ray.

`scheduler.py` has the loop. docs/batches.md describes what the user sees.
"""
