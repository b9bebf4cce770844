"""Turns the model of a driver into a bundle: a rewritten copy, the client and a manifest."""
