"""From a raw reply to a label, and the rule that gave it."""
