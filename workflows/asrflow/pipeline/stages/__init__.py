"""One module a stage, each with its `STAGE` record."""
