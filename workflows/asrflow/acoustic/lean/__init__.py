"""The usual `.nemo` files on a CPU, run without NeMo, whose import outlasts most commands' work."""
