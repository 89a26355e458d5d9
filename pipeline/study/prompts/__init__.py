"""The messages that models are sent, made from templates, items and earlier replies."""
