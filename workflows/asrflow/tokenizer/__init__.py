"""Building tokenizers, loading them without NeMo, and judging how they fit a corpus."""
