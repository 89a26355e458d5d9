"""What each hosted provider declares: its wire format, its batch API and its capabilities.

There is one module or package for each provider. `registry.py` lists them.
"""
