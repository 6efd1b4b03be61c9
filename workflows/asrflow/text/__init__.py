"""Normalisation: the one copy that training, the language model and scoring share."""
