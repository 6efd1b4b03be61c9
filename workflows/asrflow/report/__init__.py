"""One self-contained HTML page about a model or a sweep. Knows nothing of the store."""
