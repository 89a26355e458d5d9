"""The study file, and the plan made from it."""
