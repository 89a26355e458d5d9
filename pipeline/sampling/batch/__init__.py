"""Drawing through providers' batch APIs, from the driver alone. It needs no Ray.

`scheduler.py` has the loop. docs/reference/providers.md describes what the user sees.
"""
