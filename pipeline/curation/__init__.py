"""Bringing replies into a store, combining stores, and taking cells out. Each is all or nothing."""
