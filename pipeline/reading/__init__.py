"""Turning a raw reply into a label. docs/reference/reading.md summarises the rules."""
