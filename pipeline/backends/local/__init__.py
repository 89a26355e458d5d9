"""Local engines, which run a model's weights in this process, and the code that they share."""
