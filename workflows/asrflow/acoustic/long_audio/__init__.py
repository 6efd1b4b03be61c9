"""Recordings that are too long for one forward pass."""
