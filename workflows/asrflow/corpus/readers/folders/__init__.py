"""Corpora that are folders of audio, with transcripts in files of their own."""
