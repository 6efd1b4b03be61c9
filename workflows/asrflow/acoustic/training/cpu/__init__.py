"""Faster stand-ins for NeMo's layers, for training on a CPU."""
