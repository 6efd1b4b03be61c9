"""Runs every GPU path on this machine, and writes one page with the verdicts and the speeds."""
