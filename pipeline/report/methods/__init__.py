"""`methods.md`: what was run and how it was analysed, written from the store alone."""
