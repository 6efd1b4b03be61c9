"""Error rates, their uncertainty, and where the errors are. Needs no model."""
