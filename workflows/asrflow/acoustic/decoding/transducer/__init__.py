"""Decoding an RNNT or a TDT."""
