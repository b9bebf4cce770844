"""Reads a driver file into an immutable model. Never loads or runs it."""
