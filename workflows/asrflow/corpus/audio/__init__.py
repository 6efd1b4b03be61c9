"""Checking, remembering and converting audio files."""
