"""Training one model, on one rank or many."""
