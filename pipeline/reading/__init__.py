"""Turning a raw reply into a label. docs/reading.md describes the rules."""
