"""The study file: its entries, its tables of items, and loading it. See docs/study-file.md."""
