"""Drawing what the store lacks. The only package that imports Ray."""
