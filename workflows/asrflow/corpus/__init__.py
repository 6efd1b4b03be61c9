"""Readers, audio checks, filters, merging and shards."""
