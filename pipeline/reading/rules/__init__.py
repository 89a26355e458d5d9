"""The rules that find the span of a reply which holds its answer."""
