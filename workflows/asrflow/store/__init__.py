"""Immutable, keyed artifacts in plain folders. Knows nothing of speech."""
