"""Models that are called over HTTP. What differs between providers is in `../providers/`."""
