"""What the first rank tells of a run."""
