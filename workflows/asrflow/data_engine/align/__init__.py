"""Cutting a long recording into rows, by its text."""
