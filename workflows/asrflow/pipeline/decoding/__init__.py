"""What a run decodes with, beside its model."""
