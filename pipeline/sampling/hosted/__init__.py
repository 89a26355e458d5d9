"""Calling hosted APIs from Ray workers, within their limits."""
