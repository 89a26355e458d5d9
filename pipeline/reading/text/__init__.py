"""Searching and normalising the text of replies, and the English that the reader knows."""
