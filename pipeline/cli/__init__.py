"""The commands. Only they print, exit or handle signals."""
