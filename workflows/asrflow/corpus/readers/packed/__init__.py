"""Corpora whose audio lies inside a few large files."""
