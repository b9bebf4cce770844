"""The first run: a small program, seen by symbol redirection and by cupatch."""
