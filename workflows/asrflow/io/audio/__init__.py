"""Decoding audio files, in one way for every stage."""
