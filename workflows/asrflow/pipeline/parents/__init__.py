"""Runs that start from the weights of another model: `init_from` and `continue_from`."""
