"""Arguments in, tables and JSON out."""
