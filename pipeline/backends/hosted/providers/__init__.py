"""One module or package for each provider. `hosted/registry.py` lists them."""
