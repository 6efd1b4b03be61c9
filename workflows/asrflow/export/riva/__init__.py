"""Riva's archive, scripts and lexicon."""
