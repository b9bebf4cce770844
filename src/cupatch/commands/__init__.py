"""A module for each command. `run` returns the text to print, if any."""
