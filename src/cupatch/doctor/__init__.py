"""Finds out why CUDA, interception or a server does not work here."""
