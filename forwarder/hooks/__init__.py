"""Hooks in Python, and tracing or hooking a block of the current process."""
