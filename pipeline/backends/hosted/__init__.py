"""Hosted APIs: pure wire formats, and the one HTTP call that uses them."""
