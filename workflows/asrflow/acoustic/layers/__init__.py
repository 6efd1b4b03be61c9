"""Forms of a Conformer's layers that are faster on a CPU, for training and for inference."""
