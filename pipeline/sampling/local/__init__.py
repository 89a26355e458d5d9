"""Running local engines in Ray workers."""
