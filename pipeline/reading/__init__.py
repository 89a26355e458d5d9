"""Turning a raw reply into a label. docs/reference/reading.md describes the rules."""
