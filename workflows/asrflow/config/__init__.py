"""From Hydra to typed settings, and the rules behind `auto`."""
