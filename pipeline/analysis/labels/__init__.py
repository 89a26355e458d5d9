"""Labelling a store's replies, and counting the labels for each prompt.

A label is the answer that was read from a reply. A reply with no label has a reason instead.
"""
