"""One class for each kind of answer. Each turns a span of text into a label."""
