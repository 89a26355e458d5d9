"""Labelling a store's replies, and counting the labels for each prompt."""
