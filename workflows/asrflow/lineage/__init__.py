"""Runs looked at before and afterwards."""
