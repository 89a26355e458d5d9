"""The study file: its entries, its tables of items, and loading it. See docs/reference/study-file.md."""
